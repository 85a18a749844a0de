/**
 * The rules of one key, written the slow and obvious way: two arrays, searched afresh each time.
 * It shares no code with the core. Its fences count 1, 2, 3, and its failures carry no message.
 */
export class NaiveKey {
  holders = [];
  queue = [];
  ended = new Map();
  said = [];
  grants = 0;
  now = 0;

  constructor(isLive, idsPerSocket) {
    this.isLive = isLive;
    this.idsPerSocket = idsPerSocket;
  }

  /** Gives what the key says, as `{ socket, ref, message }`. */
  step(command, now) {
    this.now = now;
    this.said = [];
    this.catchUp();
    if (command.type === 'request') this[command.request.op](command.request, command.from);
    if (command.type === 'socket-closed') this.close(command.socket);
    if (command.type === 'hung-up') this.queue = this.queue.filter(({ to }) => to.ref !== command.ref);
    this.catchUp();
    return this.said;
  }

  get wakeAtMs() {
    const times = [
      ...this.queue.map((waiter) => waiter.deadline),
      ...this.holders.map((holder) => (holder.over ? holder.keptUntil : holder.expires)),
    ];
    return times.length > 0 ? Math.min(...times) : null;
  }

  /** Ended ids are remembered only as best the key can. */
  loseMemory() {
    this.ended = new Map(this.holders.filter(({ over }) => over).map(({ id, over }) => [id, over]));
  }

  say(to, message) {
    this.said.push({ ...to, message });
  }

  sayHeld(to, status, { id, fence, ttlMs, expires }) {
    this.say(to, { status, id, fence, ttlMs, validForMs: Math.min(ttlMs, expires - this.now) });
  }

  sayNotHeld(to, id) {
    const reason = this.ended.get(id);
    this.say(to, { status: 'not_held', ...(reason && reason !== 'released' && { reason }) });
  }

  catchUp() {
    for (const holder of this.holders) if (holder.expires <= this.now) this.end(holder, 'expired');
    this.holders = this.holders.filter((holder) => !holder.over || holder.keptUntil > this.now);
    for (const waiter of this.queue)
      if (waiter.deadline <= this.now) this.dismiss(waiter, { status: 'timeout' });
    while (this.queue.length > 0 && this.admits(this.queue[0])) {
      const waiter = this.queue.shift();
      if (this.isLive(waiter.to)) this.grant(waiter, waiter.to);
      else this.say(waiter.to, { status: 'timeout' });
    }
  }

  admits(request) {
    const all = [...this.holders, request];
    const limits = all.map(({ shared, limit = 1 }) => (shared ? Infinity : limit));
    return all.reduce((sum, { weight = 1 }) => sum + weight, 0) <= Math.min(...limits);
  }

  grant(request, to) {
    const { ttlMs = 10_000, minHoldMs = 0 } = request;
    const times = { ttlMs, granted: this.now, expires: this.now + ttlMs, keptUntil: this.now + minHoldMs };
    const holder = { ...request, ...times, fence: ++this.grants, socket: to.socket, to: null };
    this.holders.push(holder);
    this.sayHeld(to, 'locked', holder);
  }

  end(holder, reason) {
    if (holder.over) return;
    if (holder.socket && reason !== 'released') {
      this.say({ socket: holder.socket }, { status: 'lost', id: holder.id, reason });
    }
    Object.assign(holder, { over: reason, socket: null });
    this.ended.set(holder.id, reason);
  }

  dismiss(waiter, message) {
    this.queue = this.queue.filter((each) => each !== waiter);
    this.say(waiter.to, message);
  }

  isFull({ socket }, id) {
    const carried = [...this.holders, ...this.queue].filter((each) => (each.to ?? each).socket === socket);
    return socket !== null && carried.filter((each) => each.id !== id).length >= this.idsPerSocket;
  }

  'acquire-for-any'(request, from) {
    this['acquire-for-me'](request, from);
  }

  'acquire-for-me'(request, from) {
    const { id, waitMs = 30_000, maxQueue = 10_000 } = request;
    const holder = this.holders.find((each) => each.id === id);
    let waiter = this.queue.find((each) => each.id === id);
    if (this.ended.has(id)) return this.sayNotHeld(from, id);
    if (this.isFull(from, id)) return this.say(from, { status: 'invalid' });
    if (holder) {
      holder.socket = from.socket ?? holder.socket;
      return this.sayHeld(from, 'locked', holder);
    }
    if (waiter) {
      if (waiter.op !== request.op) return this.say(from, { status: 'invalid' });
      this.say(waiter.to, { status: 'timeout' });
    } else {
      if (this.queue.length === 0 && this.admits(request)) return this.grant(request, from);
      if (this.queue.length >= maxQueue) return this.say(from, { status: 'queue_full' });
      waiter = { ...request, since: this.now };
      this.queue.push(waiter);
    }
    Object.assign(waiter, { to: from, deadline: this.now + waitMs });
    if (waitMs === 0) this.dismiss(waiter, { status: 'timeout' });
    else if (from.socket) this.say(from, { status: 'queued', position: this.queue.indexOf(waiter) + 1 });
  }

  renew({ id, ttlMs, forMs }, from) {
    const holder = this.holders.find((each) => each.id === id && !each.over);
    if (!holder) return this.sayNotHeld(from, id);
    if (this.isFull(from, id)) return this.say(from, { status: 'invalid' });
    holder.ttlMs = ttlMs ?? holder.ttlMs;
    holder.expires = Math.max(holder.expires, this.now + (forMs ?? holder.ttlMs));
    holder.socket = from.socket;
    this.sayHeld(from, 'renewed', holder);
  }

  release({ id, done, value, unused }, from) {
    const holder = this.holders.find((each) => each.id === id);
    const waiter = this.queue.find((each) => each.id === id);
    if (unused && holder && holder.over !== 'released') holder.keptUntil = 0;
    if (holder && !holder.over) {
      this.end(holder, 'released');
      for (const each of this.queue) {
        if (done && each.op === 'acquire-for-any') this.dismiss(each, { status: 'done', value });
      }
      return this.say(from, { status: 'released' });
    }
    if (!this.ended.has(id)) this.ended.set(id, 'released');
    if (!waiter) return this.sayNotHeld(from, id);
    this.dismiss(waiter, { status: 'not_held' });
    this.say(from, { status: 'released' });
  }

  'force-release'({ fence }, from) {
    const hit = this.holders.filter((holder) => fence === undefined || holder.fence === fence);
    for (const holder of hit) {
      this.end(holder, 'forced');
      holder.keptUntil = 0;
    }
    this.say(from, { status: 'released', count: hit.length });
  }

  status(_request, from) {
    this.say(from, {
      status: 'ok',
      holders: this.holders.map(({ owner = null, fence, weight = 1, limit = 1, ...holder }) => ({
        owner,
        fence,
        weight,
        limit: holder.shared ? null : limit,
        heldMs: this.now - holder.granted,
        expiresInMs: Math.max(holder.over ? 0 : holder.expires, holder.keptUntil) - this.now,
      })),
      waiting: this.queue.length,
      waiters: this.queue.slice(0, 100).map(({ owner = null, op, weight = 1, limit = 1, shared, since }) => ({
        owner,
        mode: op === 'acquire-for-any' ? 'any' : 'me',
        weight,
        ...(shared ? { limit: null } : limit > 1 && { limit }),
        waitedMs: this.now - since,
      })),
    });
  }

  close(socket) {
    this.queue = this.queue.filter(({ to }) => to.socket !== socket);
    for (const holder of this.holders.filter((each) => each.socket === socket)) {
      holder.socket = null;
      holder.expires = Math.min(holder.expires, this.now + (holder.graceMs ?? Infinity));
    }
  }
}
