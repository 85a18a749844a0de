import type { Fetch, OpenSocket, Platform } from '../../platform/platform.ts';
import type { RecentKeys } from './recent-keys.ts';

/** One client's way to one deployment. */
export interface Route {
  platform: Platform;
  /** With no trailing slash. */
  url: string;
  token: string;
  transport: 'auto' | 'websocket' | 'http';
  timeoutMs: number;
  fetch: Fetch;
  openSocket: OpenSocket;
  /** When each key last said anything, on any connection. */
  heard: RecentKeys;
}

export function keyUrl(route: Route, path: string, key: string): string {
  return `${route.url}/v1/${path}?key=${encodeURIComponent(key)}`;
}
