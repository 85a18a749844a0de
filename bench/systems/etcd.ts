// etcd's own lock service, which queues waiters in the server. The etcd3 package keeps the lease
// alive, but its `lock()` only tries once, so the service's two gRPC calls are made here.
import { once } from 'node:events';
import { type ClientHttp2Session, connect } from 'node:http2';
import { Etcd3 } from 'etcd3';
import { urlOf } from '../rig/address.ts';
import { keyByKey, type System, TTL_MS } from './system.ts';

const FIRST_FIELD_AS_BYTES = 0x0a;
const SECOND_FIELD_AS_INTEGER = 0x10;

function varint(value: bigint): number[] {
  return value < 128n ? [Number(value)] : [Number(value & 127n) | 128, ...varint(value >> 7n)];
}

function nameField(name: string): number[] {
  const bytes = Buffer.from(name);
  return [FIRST_FIELD_AS_BYTES, ...varint(BigInt(bytes.length)), ...bytes];
}

function call(session: ClientHttp2Session, method: 'Lock' | 'Unlock', message: number[]): Promise<void> {
  const frame = Buffer.from([0, 0, 0, 0, 0, ...message]);
  frame.writeUInt32BE(message.length, 1);
  const path = `/v3lockpb.Lock/${method}`;
  return new Promise((resolve, reject) => {
    let succeeded = false;
    session
      .request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc', te: 'trailers' })
      .on('trailers', (trailers) => {
        succeeded = trailers['grpc-status'] === '0';
        if (succeeded) resolve();
      })
      .on('error', reject)
      .on('close', () => succeeded || reject(new Error(`etcd refused ${method}.`)))
      .resume()
      .end(frame);
  });
}

export const etcd: System = {
  name: 'etcd',
  server: 'etcd',
  async connect(endpoint, { ttlMs = TTL_MS }) {
    const session = connect(urlOf(endpoint));
    await once(session, 'connect');
    // Each call in flight hears of the error too.
    session.on('error', () => {});
    // One lease serves all of a client's locks, as in etcd's own sessions.
    const leases = new Etcd3({ hosts: urlOf(endpoint) });
    const lease = leases.lease(ttlMs / 1000);
    const leaseId = BigInt(await lease.grant());
    return {
      acquire: keyByKey(async (key) => {
        await call(session, 'Lock', [...nameField(key), SECOND_FIELD_AS_INTEGER, ...varint(leaseId)]);
        return () => call(session, 'Unlock', nameField(`${key}/${leaseId.toString(16)}`));
      }),
      async close() {
        session.destroy();
        await lease.revoke();
        leases.close();
      },
    };
  },
};
