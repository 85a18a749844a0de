import type { Host } from '../../platform/host.ts';
import type { Fetch, OpenSocket } from '../../platform/platform.ts';
import type { RecentKeys } from './recent-keys.ts';

/** Where one deployment is, and how one client reaches it. */
export interface Endpoint {
  host: Host;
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

export function keyUrl(endpoint: Endpoint, path: string, key: string): string {
  return `${endpoint.url}/v1/${path}?key=${encodeURIComponent(key)}`;
}
