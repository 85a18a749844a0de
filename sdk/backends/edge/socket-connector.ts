import type { Connector, Link, LinkEvents } from '../../../src/leasing/connector.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { OpenSocket } from '../../platform/platform.ts';
import type { Endpoint } from './http-api.ts';
import { TokenSocket } from './token-socket.ts';

class SocketLink extends TokenSocket implements Link {
  send(ref: number, request: KeyRequest): void {
    this.write(JSON.stringify({ ...request, ref }));
  }
}

/** Reaches each key over a WebSocket of its own. */
export function socketConnector({ url, tokens }: Endpoint, open: OpenSocket): Connector {
  const linkTo = (route: string) => (key: string, events: LinkEvents) =>
    new SocketLink(tokens, open, `${url}/v1/${route}?key=${encodeURIComponent(key)}`, {
      onText(text) {
        const message = readMessage(text);
        if (message) events.onMessage(message, message.ref);
        // Whatever sent that is not the service. A request over HTTP will find out what it is.
        else events.onClose();
      },
      onPong: () => events.onPong(),
      onClose: () => events.onClose(),
    });
  return { connect: linkTo('socket'), watch: linkTo('watch') };
}
