/** The driver ignores the parameters that hosts and ORMs print, even those that ask for TLS. So they are read here. */
import { connect } from 'node:net';
import { unescape as decoded } from 'node:querystring';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { MYSQL } from '../database-url.ts';
import { hostOf, parametersOf, portOf, tlsIn } from '../url-parameters.ts';

const SOCKET_PARAMETERS = ['socket', 'socketpath', 'unixsocket', 'localsocket'];
/** These of the driver's options bear on how it connects. Its others shape the application's own queries. */
const SWITCHES = ['allowPublicKeyRetrieval', 'enableCleartextPlugin', 'compress'];
const TEXTS = ['user', 'password', 'password2', 'password3', 'serverPublicKey'];

function socketOf(url: URL): string | undefined {
  const given = parametersOf(url).find(({ key }) => SOCKET_PARAMETERS.includes(key))?.value;
  // Prisma puts the path in brackets.
  return given?.replace(/^\((.*)\)$/, '$1') ?? (hostOf(url).startsWith('/') ? hostOf(url) : undefined);
}

/** Returns the URL with its socket, if it has one, spelled in the one way that its address knows. */
export function withSocket(url: URL): URL {
  const socket = socketOf(url);
  return socket ? Object.assign(new URL(url), { search: `${new URLSearchParams({ socket })}` }) : url;
}

/** Returns the options for the driver. */
export function settingsIn(url: URL): { database: string } {
  if (url.pathname.length < 2) throw new LockError('invalid', 'A MySQL URL must end with /DATABASE.');
  const given = url.searchParams;
  const host = hostOf(url) || 'localhost';
  const port = portOf(url, MYSQL);
  if (host.includes(','))
    throw new LockError('invalid', 'A MySQL URL names one server, which is the primary.');
  const socketPath = socketOf(url);
  // This is the driver's name for Amazon's authorities, which it has built in.
  const isAmazon = given.get('ssl') === 'Amazon RDS' && !tlsIn(url, ['ssl']);
  const ssl = isAmazon ? 'Amazon RDS' : tlsIn(url, SOCKET_PARAMETERS);
  const settings = {
    host: host.startsWith('/') ? 'localhost' : host,
    port,
    socketPath,
    ssl,
    user: decoded(url.username),
    password: decoded(url.password),
    database: decoded(url.pathname.slice(1)),
    ...Object.fromEntries(TEXTS.filter((name) => given.has(name)).map((name) => [name, given.get(name)])),
    ...Object.fromEntries(SWITCHES.filter((name) => given.get(name) === 'true').map((name) => [name, true])),
  };
  if (!ssl || socketPath) return settings;
  // Given an IP address, the driver has Node check the certificate against "localhost", unless the socket names its host.
  const stream = () =>
    Object.assign(connect({ host, port, noDelay: true, keepAlive: true }), { _host: host });
  return Object.assign(settings, { stream });
}
