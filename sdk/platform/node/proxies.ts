/** Whether `fetch` has been set up to connect in some special way, which connections of our own would go round. */
import { undiciField } from './undici-field.ts';

/** Where undici keeps the global dispatcher, from its release 8 on. */
export const DISPATCHER = Symbol.for('undici.globalDispatcher.2');

const isNode = !process.versions.bun && !process.versions.deno;

/** The `fetch` of Bun and Deno follows these variables unasked. */
function hasProxyVariable(url: string): boolean {
  if (isNode) return false;
  const names = [`${new URL(url).protocol.slice(0, -1)}_proxy`, 'all_proxy'];
  return names.some((name) => process.env[name] || process.env[name.toUpperCase()]);
}

/**
 * In Node, a proxy or an extra certificate for `fetch` alone is a global dispatcher of undici, other than a plain agent.
 * `--use-env-proxy` sets one too.
 */
export function hasOwnDispatcher(): boolean {
  const dispatcher: object | undefined =
    Reflect.get(globalThis, DISPATCHER) ?? Reflect.get(globalThis, Symbol.for('undici.globalDispatcher.1'));
  if (!isNode || !dispatcher) return false;
  const options = undiciField<{ connect?: unknown }>(dispatcher, 'options');
  return dispatcher.constructor.name !== 'Agent' || !options || !!options.connect;
}

export function ownsConnections(url: string): boolean {
  return !hasOwnDispatcher() && !hasProxyVariable(url);
}
