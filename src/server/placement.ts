/** Where on Cloudflare the objects are made. */
import { LockError } from '../protocol/lock-error.ts';
import { quote } from '../protocol/text.ts';

/** The part of a Durable Object namespace that the service uses. */
export interface KeyNamespace {
  getByName(
    name: string,
    options?: { locationHint?: string; retry?: { maxRetries?: number } },
  ): { fetch(url: string, init: RequestInit): Promise<Response> };
  jurisdiction?(jurisdiction: string): KeyNamespace;
}

export interface Placement {
  /** The region in which new objects are made, such as `weur`. Default: near each one's first caller. */
  HERDLOCK_LOCATION?: string;
  /** The jurisdiction that the objects never leave, such as `eu`. Changing it makes every key a new lock. */
  HERDLOCK_JURISDICTION?: string;
}

const CHOICES: Record<keyof Placement, string[]> = {
  HERDLOCK_LOCATION: ['wnam', 'enam', 'sam', 'weur', 'eeur', 'apac', 'apac-ne', 'apac-se', 'oc', 'afr', 'me'],
  HERDLOCK_JURISDICTION: ['eu', 'us', 'fedramp', 'fedramp-high'],
};

function choiceOf(placement: Placement, name: keyof Placement): string | undefined {
  // A variable in wrangler's configuration may be any JSON value.
  const given = String(placement[name] ?? '').trim();
  const choice = given.toLowerCase();
  if (choice === '' || CHOICES[name].includes(choice)) return choice || undefined;
  throw new LockError(
    'unavailable',
    `The service's ${name} is ${quote(given)}. Leave it out, or use one of: ${CHOICES[name].join(', ')}.`,
  );
}

function within(namespace: KeyNamespace, jurisdiction: string): KeyNamespace {
  try {
    if (namespace.jurisdiction) return namespace.jurisdiction(jurisdiction);
    throw new Error('The binding has no method "jurisdiction".');
  } catch (error) {
    throw new LockError(
      'unavailable',
      `The service cannot use HERDLOCK_JURISDICTION here. For wrangler dev, add the line "HERDLOCK_JURISDICTION=" to .dev.vars. ${error}`,
    );
  }
}

/** Throws `unavailable` if a variable cannot be obeyed. */
export function checkPlacement(
  namespace: KeyNamespace,
  placement: Placement,
): { scoped: KeyNamespace; locationHint?: string } {
  const locationHint = choiceOf(placement, 'HERDLOCK_LOCATION');
  const jurisdiction = choiceOf(placement, 'HERDLOCK_JURISDICTION');
  return { scoped: jurisdiction ? within(namespace, jurisdiction) : namespace, locationHint };
}

/** Every namespace is used through this. A wrong placement fails each call, and not the caller's constructor. */
export function placed(namespace: KeyNamespace, placement: Placement): KeyNamespace {
  return {
    getByName(name, options) {
      const { scoped, locationHint } = checkPlacement(namespace, placement);
      return scoped.getByName(name, { ...options, locationHint });
    },
  };
}
