import type { Clock } from '../../../src/leasing/clock.ts';
import type { Meta } from './format.ts';
import type { Host } from './host.ts';
import { isOtherBoot } from './threads.ts';

/** Processes agree on the host's clock far better than this. A longer step back means that it restarted. */
const RESTART_MS = 1000;

/**
 * Moves `meta` to the present. The file's time is the host's monotonic clock plus a stored offset, so every
 * process reads the same time and none sees the wall clock jump. The offset is set once per boot: to the
 * wall clock, unless that would turn the file's time back. Fences come from this time, and so keep rising.
 */
export function advance(meta: Meta, host: Host, clock: Clock): void {
  const uptimeMs = host.uptimeMs();
  const { boot } = host.self;
  if (
    meta.offset_ms === null ||
    isOtherBoot(meta.boot, boot) ||
    meta.offset_ms + uptimeMs < meta.now_ms - RESTART_MS
  ) {
    meta.offset_ms = Math.max(meta.now_ms, clock.wallMs()) - uptimeMs;
    meta.boot = boot;
  }
  meta.now_ms = Math.max(meta.now_ms, meta.offset_ms + uptimeMs);
}
