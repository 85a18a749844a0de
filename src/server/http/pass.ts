/**
 * A pass stands in for a token in the handshake of one key's socket, where it reaches the logs. It is a JWT with
 * an audience of its own, so that a pass is no token and a token is no pass.
 */
import { LockError } from '../../protocol/lock-error.ts';
import { isRecord } from '../../protocol/schema.ts';
import { type Rights, signClaims, signedPayload } from '../token.ts';

const AUDIENCE = 'herdlock-pass';
const PASS_TTL_MS = 10_000;

interface PassReply {
  status: 'ok';
  pass: string;
  validForMs: number;
}

/** The caller must have checked that the rights cover the key. */
export async function issuePass(
  key: string,
  { untilMs, noHeadStart, secret }: Rights,
  nowMs: number,
): Promise<PassReply> {
  const validForMs = Math.max(0, Math.min(PASS_TTL_MS, Math.floor((untilMs ?? Infinity) - nowMs)));
  const pass = await signClaims(
    { aud: AUDIENCE, exp: (nowMs + validForMs) / 1000, key, untilMs, noHeadStart },
    secret,
  );
  return { status: 'ok', pass, validForMs };
}

/** The socket outlives the pass. It lasts as long as the token and the secret behind the pass do. */
export async function readPass(pass: string, secrets: string[], nowMs: number): Promise<Rights> {
  const signed = await signedPayload(pass, secrets);
  const { aud, exp, key, untilMs, noHeadStart } = isRecord(signed?.payload)
    ? signed.payload
    : ({} as Record<string, unknown>);
  if (!signed || aud !== AUDIENCE || typeof key !== 'string' || typeof exp !== 'number')
    throw new LockError('unauthorized', 'The pass is wrong. Get one from POST /v1/pass.');
  if (nowMs >= exp * 1000)
    throw new LockError('unauthorized', 'The pass has expired. Get a new one for each handshake.');
  return {
    prefix: key,
    onlyKey: key,
    admin: false,
    untilMs: untilMs as number | undefined,
    noHeadStart: noHeadStart as true | undefined,
    secret: signed.secret,
  };
}
