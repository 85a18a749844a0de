import { readFileSync } from 'node:fs';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { quote } from '../../../../src/protocol/text.ts';
import { codeOf } from '../driver.ts';

/** The parameters that the driver reads by itself. */
const PASSED_ON = [
  ...['host', 'port', 'user', 'password', 'options', 'application_name', 'fallback_application_name'],
  ...['statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout'],
  ...['sslrootcert', 'sslcert', 'sslkey', 'sslnegotiation', 'uselibpqcompat'],
];

/** These protect a connection or say where it leads, so none may be ignored. The rest tune some other library. */
const WEIGHTY =
  /ssl|tls|cert|crypt|secur|auth|gss|krb|binding|factory|^(db|dbname|database|host.*|service|schema|.*sock(et)?)$/i;

/** The `sslmode` that each parameter's values stand for, as libpq, JDBC, asyncpg and Prisma spell them. */
const MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'];
const SAME_MODES = Object.fromEntries(MODES.map((mode) => [mode, mode]));
const CHANNEL_BINDING = { disable: undefined, prefer: undefined, require: 'require' };
const TLS_PARAMETERS: Record<string, Record<string, string | undefined>> = {
  sslmode: SAME_MODES,
  ssl: { ...SAME_MODES, true: 'require', 1: 'require', '': 'require', false: 'disable', 0: 'disable' },
  sslaccept: { strict: 'verify-full', accept_invalid_certs: 'no-verify' },
  sslnegotiation: { postgres: undefined, direct: 'require' },
  channel_binding: CHANNEL_BINDING,
  channelBinding: CHANNEL_BINDING,
  gssencmode: { disable: undefined, prefer: undefined },
  sslsni: { 1: undefined },
};

function refusal(parameter: string, problem: string): LockError {
  return new LockError('invalid', `The Postgres URL's parameter ${quote(parameter)} ${problem}.`);
}

/** Returns the strictest mode that the parameters ask for. One that turns TLS or its checks off must have no rival. */
function modeOf(parameters: URLSearchParams): string | undefined {
  const asked = new Map<string, string>();
  for (const [name, value] of parameters) {
    if (!Object.hasOwn(TLS_PARAMETERS, name)) continue;
    const modes = TLS_PARAMETERS[name] as Record<string, string | undefined>;
    if (!Object.hasOwn(modes, value)) {
      throw refusal(name, `must be one of: ${Object.keys(modes).filter(Boolean).join(', ')}`);
    }
    if (modes[value]) asked.set(modes[value], name);
  }
  if (parameters.get('sslrootcert') === 'system') asked.set('verify-full', 'sslrootcert');
  const conflicts = { disable: MODES.slice(1), 'no-verify': ['verify-ca', 'verify-full'] };
  for (const [weak, rivals] of Object.entries(conflicts)) {
    const rival = rivals.map((mode) => asked.get(mode)).find(Boolean);
    if (rival && asked.has(weak)) throw refusal(rival, `contradicts ${quote(asked.get(weak) as string)}`);
  }
  return MODES.findLast((mode) => asked.has(mode));
}

/** Returns the driver's settings for a URL as a provider or another library prints it, or refuses a parameter by name. */
export function settingsOf(url: URL): { connectionString: string; enableChannelBinding: boolean } {
  const given = url.searchParams;
  const hosts = given.has('host') ? given.getAll('host').join() : url.hostname;
  if (hosts.includes(',')) {
    throw refusal('host', 'lists several servers. Name only the primary');
  }
  const passed = new URLSearchParams();
  for (const [name, value] of given) {
    if (PASSED_ON.includes(name)) passed.set(name, value);
    else if (WEIGHTY.test(name) && name !== 'schema' && !Object.hasOwn(TLS_PARAMETERS, name)) {
      throw refusal(name, 'is not supported. Remove it, or pass a pool that does what it asks');
    }
  }
  // Node has authorities of its own, which it uses when no file is named.
  if (passed.get('sslrootcert') === 'system') passed.delete('sslrootcert');
  for (const name of ['sslrootcert', 'sslcert', 'sslkey'].filter((name) => passed.get(name))) {
    try {
      readFileSync(passed.get(name) as string);
    } catch (error) {
      throw refusal(name, `names a file that cannot be read (${codeOf(error)})`);
    }
  }
  // Prisma calls the authority's file `sslcert`. A client's own certificate would have a key.
  if (passed.has('sslcert') && !passed.has('sslkey') && !passed.has('sslrootcert')) {
    passed.set('sslrootcert', passed.get('sslcert') as string);
    passed.delete('sslcert');
  }

  let mode = modeOf(given);
  const isLikeLibpq = passed.get('uselibpqcompat') === 'true' && mode !== 'no-verify';
  if (!isLikeLibpq) passed.delete('uselibpqcompat');
  // Any mode that has TLS checks the certificate and the host name, unless the URL says otherwise in so many words.
  if (mode && !isLikeLibpq && mode !== 'disable' && mode !== 'no-verify') mode = 'verify-full';
  if (mode) passed.set('sslmode', mode);
  if (mode === 'verify-ca' && !passed.has('sslrootcert')) throw refusal('sslmode', 'needs "sslrootcert"');

  // The driver binds the channel if the server offers to, and cannot insist. A checked certificate gives the same proof.
  const binding = ['channel_binding', 'channelBinding'].find((name) => given.get(name) === 'require');
  if (binding && mode !== 'verify-full') throw refusal(binding, 'needs sslmode=verify-full');
  const connectionString = Object.assign(new URL(url), { search: `${passed}` }).href;
  return { connectionString, enableChannelBinding: binding !== undefined };
}
