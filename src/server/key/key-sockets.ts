import type { Waiter } from '../../core/key-state.ts';
import type { Change, Send } from '../../core/moves.ts';
import { MAX_SILENCE_MS } from '../../protocol/limits.ts';
import { type Failure, type Message, withKey } from '../../protocol/messages.ts';
import type { SocketRights } from '../token.ts';
import { type Admission, admit, standingOf } from './admission.ts';
import { FORMAT_WITH_NEW_MODES, hasNewMode, packWaiter, unpackWaiter } from './stored-attachment.ts';

/** The part of a hibernatable WebSocket that the object uses. */
export interface ServerSocket {
  readonly readyState: number;
  /** How much was sent and has not left yet, where the platform shows it. */
  readonly bufferedAmount?: number;
  send(text: string): void;
  close(code: number, reason: string): void;
  serializeAttachment(attachment: unknown): void;
  deserializeAttachment(): unknown;
}

export interface SocketHost {
  list(): Iterable<ServerSocket>;
  /** When the runtime last answered this socket's `ping`, which it does without waking the object. */
  lastPingAtMs(socket: ServerSocket): number | undefined;
}

export const ATTACHMENT_FORMAT = 2;

/**
 * Survives hibernation and costs no write. It survives a deploy and a rollback too, so it is a stored format.
 */
export interface Attachment extends Admission, SocketRights {
  /** Format 1 had neither this nor the fields of `Admission`. */
  format?: number;
  name: string;
  key: string;
  heardAtMs: number;
  waiters: Waiter[];
  /** Set if the socket is sent the key's status. */
  isWatch?: true;
}

/** How much may wait to be sent on a key's socket. A client that lets more pile up is not reading. */
export const MAX_UNREAD_BYTES = 4 * 1_048_576;

export const OPEN = 1;
export const NORMAL_CLOSURE = 1000;
const POLICY_VIOLATION = 1008;
/** The close code that asks a client to connect again. */
export const SERVICE_RESTART = 1012;

/** A key's open sockets, and the waiters that are kept in their attachments. */
export class KeySockets {
  /** The names of the sockets that watch the key. */
  readonly watches = new Set<string>();
  readonly #host: SocketHost;
  readonly #attachments = new Map<ServerSocket, Attachment>();
  readonly #byName = new Map<string, ServerSocket>();
  readonly #secretIds: string[];

  constructor(host: SocketHost, secretIds: string[], nowMs: number) {
    this.#host = host;
    this.#secretIds = secretIds;
    for (const socket of host.list()) if (socket.readyState === OPEN) this.#adopt(socket, nowMs);
  }

  /** Takes over a socket that an earlier instance accepted, which may have run another release. */
  #adopt(socket: ServerSocket, nowMs: number): void {
    const attachment = this.attachmentOf(socket);
    const { format = 1 } = attachment;
    if (format === 1) {
      Object.assign(attachment, { format: ATTACHMENT_FORMAT }, admit(undefined, this.#secretIds, nowMs));
      socket.serializeAttachment(attachment);
    } else if (format !== ATTACHMENT_FORMAT) {
      this.remove(socket);
      socket.close(
        SERVICE_RESTART,
        `This socket is in format ${format}, of a newer Herdlock. Connect again.`,
      );
    }
  }

  get waiters(): Waiter[] {
    return [...this.#attachments.values()].flatMap((attachment) => attachment.waiters);
  }

  get hasWaitersOrWatches(): boolean {
    if (this.watches.size > 0) return true;
    for (const { waiters } of this.#attachments.values()) if (waiters.length > 0) return true;
    return false;
  }

  attachmentOf(socket: ServerSocket): Attachment {
    let attachment = this.#attachments.get(socket);
    if (!attachment) {
      attachment = socket.deserializeAttachment() as Attachment;
      if (attachment.format === FORMAT_WITH_NEW_MODES)
        attachment = {
          ...attachment,
          format: ATTACHMENT_FORMAT,
          waiters: attachment.waiters.map(unpackWaiter),
        };
      this.#attachments.set(socket, attachment);
      this.#byName.set(attachment.name, socket);
      if (attachment.isWatch) this.watches.add(attachment.name);
    }
    return attachment;
  }

  /** Returns the name that the socket had. */
  remove(socket: ServerSocket): string {
    const { name } = this.attachmentOf(socket);
    this.#attachments.delete(socket);
    this.#byName.delete(name);
    this.watches.delete(name);
    return name;
  }

  /** Notes that a frame came. Returns false if we have closed the socket, and the frame is to be ignored. */
  heard(socket: ServerSocket, nowMs: number): boolean {
    const attachment = this.attachmentOf(socket);
    if (attachment.format !== ATTACHMENT_FORMAT) {
      this.remove(socket);
      return false;
    }
    if (this.closeIfUnchecked(attachment.name, nowMs)) return false;
    attachment.heardAtMs = nowMs;
    if (attachment.waiters.length > 0) this.#save(socket);
    return true;
  }

  /** Returns whether it closed the socket, whose token must pass the router again. */
  closeIfUnchecked(name: string, nowMs: number): boolean {
    const socket = this.#byName.get(name);
    if (!socket || standingOf(this.attachmentOf(socket), this.#secretIds, nowMs) !== 'recheck') return false;
    this.watches.delete(name);
    socket.close(SERVICE_RESTART, 'The token must be checked anew. Connect again.');
    return true;
  }

  startWatch(name: string): void {
    const socket = this.#byName.get(name) as ServerSocket;
    this.attachmentOf(socket).isWatch = true;
    this.#save(socket);
    this.watches.add(name);
  }

  endWatch(name: string, why: Failure): void {
    this.watches.delete(name);
    closeWith(this.#byName.get(name) as ServerSocket, why);
  }

  hasLostSecret(name: string, nowMs: number): boolean {
    const socket = this.#byName.get(name);
    return !!socket && standingOf(this.attachmentOf(socket), this.#secretIds, nowMs) === 'removed';
  }

  isLive(name: string, nowMs: number): boolean {
    const socket = this.#byName.get(name);
    if (socket?.readyState !== OPEN || this.hasLostSecret(name, nowMs)) return false;
    const isRecent = (atMs = -Infinity) => nowMs - atMs < MAX_SILENCE_MS;
    return isRecent(this.attachmentOf(socket).heardAtMs) || isRecent(this.#host.lastPingAtMs(socket));
  }

  untilMsOf(name: string): number | undefined {
    const socket = this.#byName.get(name);
    return socket && this.attachmentOf(socket).untilMs;
  }

  keep(changes: Change<Waiter>[]): void {
    const dirty = new Set<ServerSocket>();
    for (const { kind, item } of changes) {
      const socket = item.to.socket === null ? undefined : this.#byName.get(item.to.socket);
      if (!socket) continue;
      const attachment = this.attachmentOf(socket);
      attachment.waiters = attachment.waiters.filter((waiter) => waiter.id !== item.id);
      if (kind === 'put') attachment.waiters.push(item);
      dirty.add(socket);
    }
    for (const socket of dirty) this.#save(socket);
  }

  #save(socket: ServerSocket): void {
    const attachment = this.attachmentOf(socket);
    const { waiters } = attachment;
    // A table's link is its own attachment, and is never stored.
    if (Object.is(attachment, socket)) return;
    socket.serializeAttachment(
      waiters.some(hasNewMode)
        ? { ...attachment, format: FORMAT_WITH_NEW_MODES, waiters: waiters.map(packWaiter) }
        : attachment,
    );
  }

  send({ socket: name, ref, message }: Send): void {
    const socket = this.#byName.get(name as string);
    if (socket) sendFrame(socket, { ref, ...withKey(message, this.attachmentOf(socket).key) });
  }

  /** Writes the frame once, however many get it. */
  sendToAll(names: string[], message: Message): void {
    let text: string | undefined;
    for (const name of names) {
      const socket = this.#byName.get(name) as ServerSocket;
      text ??= JSON.stringify(withKey(message, this.attachmentOf(socket).key));
      sendFrame(socket, text);
    }
  }
}

/** A browser cannot read a refused handshake, so the reason goes in a last frame. */
export function closeWith(socket: ServerSocket, why: Failure): void {
  if (socket.readyState !== OPEN) return;
  sendFrame(socket, why);
  socket.close(NORMAL_CLOSURE, why.status);
}

export function sendFrame(socket: ServerSocket, frame: object | string): void {
  try {
    if ((socket.bufferedAmount ?? 0) > MAX_UNREAD_BYTES)
      socket.close(POLICY_VIOLATION, 'This socket does not read.');
    else socket.send(typeof frame === 'string' ? frame : JSON.stringify(frame));
  } catch {
    // The socket broke this instant. Its close event follows, and the others must still get their replies.
  }
}
