import type { Fetch, OpenSocket, Platform } from '../../platform/platform.ts';
import type { RecentKeys } from './recent-keys.ts';

/** Stands for the service as a whole. No real key is empty. */
export const ANY_KEY = '';

/** Where one deployment is, and how one client reaches it. */
export interface Endpoint {
  host: Platform;
  /** With no trailing slash. */
  url: string;
  /** The token to send now. It changes if the user gave a function. */
  token: string;
  transport: 'auto' | 'websocket' | 'http';
  timeoutMs: number;
  fetch: Fetch;
  openSocket: OpenSocket;
  /** When each key last said anything, on any connection. */
  heard: Pick<RecentKeys, 'lastAtMs' | 'touch'>;
}

export function keyUrl(endpoint: Endpoint, path: string, key: string): string {
  return `${endpoint.url}/v1/${path}?key=${encodeURIComponent(key)}`;
}

export function heardFrom({ heard }: Endpoint, key: string): void {
  heard.touch(key);
  heard.touch(ANY_KEY);
}
