import { execFileSync } from 'node:child_process';
import { chmodSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/**
 * Makes a certificate that is its own authority, so a client trusts it only if it is given `certFile`.
 * Every user can read the files. Postgres wants a key that only its own user can, so give it a copy.
 */
export function makeCertificate(names = 'DNS:localhost,IP:127.0.0.1') {
  const folder = mkdtempSync(join(tmpdir(), 'herdlock-certificate-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  const [keyFile, certFile] = [join(folder, 'key.pem'), join(folder, 'cert.pem')];
  execFileSync(
    'openssl',
    [
      ...['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '2', '-subj', '/CN=Herdlock test'],
      ...['-addext', `subjectAltName=${names}`, '-keyout', keyFile, '-out', certFile],
    ],
    { stdio: 'pipe' },
  );
  chmodSync(folder, 0o755);
  chmodSync(keyFile, 0o644);
  return { keyFile, certFile, key: readFileSync(keyFile, 'utf8'), cert: readFileSync(certFile, 'utf8') };
}
