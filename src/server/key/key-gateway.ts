import type { Connector } from '../../leasing/connector.ts';
import type { Failure, KeyRequest, Reply } from '../../protocol/messages.ts';

/** The router's way to the keys, with one caller's rights. */
export abstract class KeyGateway {
  abstract call(key: string, request: KeyRequest, signal?: AbortSignal): Promise<Reply>;

  abstract openSocket(
    key: string,
    protocol: string | undefined,
    isWatch?: boolean,
  ): Promise<Response | Failure>;

  /** Lets the router hold leases for a while, as a client would. */
  asConnector(): Connector {
    return {
      connect: (key, events) => ({
        longestWaitMs: Infinity,
        onlyReplies: true,
        send: (ref, request) => void this.call(key, request).then((reply) => events.onMessage(reply, ref)),
        close() {},
      }),
    };
  }
}

/** Whether the request is served after its token has expired. An acquire-all must still give its keys back. */
export function outlivesToken(request: KeyRequest): boolean {
  return request.op === 'release' && !request.done;
}
