/** What the errors of the server and the driver mean. */
import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf } from '../driver.ts';
import type { LastingFault } from '../store.ts';

const FAULTS: Record<string, LastingFault> = {
  ER_ACCESS_DENIED_ERROR: 'unauthorized',
  ER_ACCESS_DENIED_NO_PASSWORD_ERROR: 'unauthorized',
  ER_HOST_NOT_PRIVILEGED: 'unauthorized',
  ER_MUST_CHANGE_PASSWORD: 'unauthorized',
  ER_MUST_CHANGE_PASSWORD_LOGIN: 'unauthorized',
  ER_DBACCESS_DENIED_ERROR: 'forbidden',
  ER_TABLEACCESS_DENIED_ERROR: 'forbidden',
  ER_COLUMNACCESS_DENIED_ERROR: 'forbidden',
  ER_PROCACCESS_DENIED_ERROR: 'forbidden',
  ER_OPTION_PREVENTS_STATEMENT: 'read_only',
  ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION: 'read_only',
  ER_READ_ONLY_MODE: 'read_only',
  ER_CON_COUNT_ERROR: 'queue_full',
  ER_TOO_MANY_USER_CONNECTIONS: 'queue_full',
  ER_USER_LIMIT_REACHED: 'queue_full',
  POOL_CONNLIMIT: 'queue_full',
  POOL_ENQUEUELIMIT: 'queue_full',
  AUTH_SWITCH_PLUGIN_ERROR: 'invalid',
  PUBLIC_KEY_RETRIEVAL_NOT_ALLOWED: 'invalid',
  MYSQL_CLEAR_PASSWORD_NOT_ENABLED: 'invalid',
  ER_NOT_SUPPORTED_AUTH_MODE: 'invalid',
  ER_SECURE_TRANSPORT_REQUIRED: 'invalid',
  HANDSHAKE_NO_SSL_SUPPORT: 'invalid',
  ER_BAD_DB_ERROR: 'invalid',
  ER_NO_SUCH_TABLE: 'invalid',
  ER_PARSE_ERROR: 'invalid',
  ER_NOT_SUPPORTED_YET: 'invalid',
  ER_SIGNAL_EXCEPTION: 'invalid',
  ER_BINLOG_STMT_MODE_AND_ROW_ENGINE: 'invalid',
};

export function faultOf(error: unknown): LastingFault | undefined {
  return FAULTS[codeOf(error)];
}

export function isMissing(error: unknown): boolean {
  return ['ER_SP_DOES_NOT_EXIST', 'ER_NO_SUCH_TABLE', 'ER_BAD_DB_ERROR'].includes(codeOf(error));
}

/** Returns an error that tells the user what to do, where the given one does not. */
export function explained(error: unknown): unknown {
  const [code, message] = [codeOf(error), messageOf(error)];
  if (code === 'ER_CANT_CHANGE_TX_CHARACTERISTICS') {
    return new LockError(
      'invalid',
      'A connection went back to the pool with a transaction open, which Herdlock has left as it was. Commit or roll back before you release a connection, also when autocommit is off.',
    );
  }
  // The driver puts this code in place of Node's, even on a connection that was only cut.
  if (
    code === 'HANDSHAKE_SSL_ERROR' &&
    !(error as { syscall?: string }).syscall &&
    !/socket disconnected/.test(message)
  ) {
    return new LockError(
      'invalid',
      `The TLS handshake failed: ${message}. Check the host name, and which authorities are trusted.`,
    );
  }
  if (code === 'ER_TABLEACCESS_DENIED_ERROR') {
    const advice =
      'Grant SELECT, INSERT, UPDATE and DELETE on the herdlock_ tables, in this database or in the one whose name adds "_herdlock".';
    return Object.assign(new Error(`${message}. ${advice}`), { code });
  }
  return error;
}
