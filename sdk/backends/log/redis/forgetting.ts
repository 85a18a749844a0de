/**
 * When Redis forgets a lease, its holder must hear before the key is granted again.
 *
 * One sorted set, the index, has the logs that may have a holder, each scored with the time until which it may. The
 * index has no TTL, so only a loss of data removes it. A write that finds the index missing, or finds a log missing
 * that the index has, tells the clients, and then acquires wait for a quiet time.
 */
import { KEEP_IDLE_KEY_MS, MAX_SILENCE_MS } from '../../../../src/protocol/limits.ts';

export const INDEX = 'index';
/** Every wake-up connection also listens here. A message is the name of a lost log, or empty for all of them. */
export const EVERYONE = 'herdlock-everyone';

/** How soon a client whose wake-up connection has closed tries again. */
export const RECONNECT_MS = 250;
/** The time that a connected holder gets to read its log, and the time for one that must reconnect first. */
const HEAR_MS = 250;
const RECONNECT_AND_HEAR_MS = 600;
/** A server may run for this long before its address leads to it, so that its clients come back. */
const JUST_STARTED_S = 60;
/** Each new log removes up to this many that have been idle for too long from the index. */
const PRUNED_AT_ONCE = 16;

/** Lua that reads one field of INFO, and gives false where that is hidden. */
export const INFO = `local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, name .. ':(%w+)')
end`;

/**
 * Lua that sets `quiet`, which is how long a write must be postponed. Its times are in ms. The usual write only looks
 * up one time, since even to define a function costs something on every run.
 */
export const FIND_QUIET = `
local quiet = 0
local quietUntil = index and tonumber(redis.call('ZSCORE', index, 'quiet'))
if index and (not last or isNewScript or not quietUntil or quietUntil > nowMs) then
  ${INFO}
  local function timeOf(member) return tonumber(redis.call('ZSCORE', index, member)) end

  -- A time further off than any quiet was set by a clock that has since been put back.
  local function msUntil(time)
    local ms = (time or 0) - nowMs
    return ms > 0 and ms <= ${RECONNECT_AND_HEAR_MS} and ms or 0
  end

  -- A client that has not written yet holds nothing, so it does not wait for itself.
  local function msToHear()
    local listening = redis.pcall('PUBSUB', 'NUMSUB', '${EVERYONE}')[2] or 1
    return listening > ((isFirstWrite and ownWakeUp ~= '') and 1 or 0) and ${HEAR_MS} or 0
  end

  if isNewScript or not quietUntil then
    -- A server that knows the index but not this script has restarted, or has taken over from another.
    local isNewServer = quietUntil or tonumber(info('server', 'uptime_in_seconds') or 0) < ${JUST_STARTED_S}
    if msUntil(quietUntil) == 0 then redis.pcall('PUBLISH', '${EVERYONE}', '') end
    quietUntil = nowMs + (isNewServer and ${RECONNECT_AND_HEAR_MS} or msToHear())
    redis.call('ZADD', index, quietUntil, 'quiet')
  end
  if acquires then quiet = msUntil(quietUntil) end

  -- A lost log's own quiet is looked up only while it is missing, so until then no write of any kind may make it anew.
  if not last then
    if (timeOf(log) or 0) > nowMs then
      redis.call('ZADD', index, nowMs + msToHear(), 'quiet ' .. log)
      redis.call('ZREM', index, log)
      redis.pcall('PUBLISH', '${EVERYONE}', log)
    end
    quiet = math.max(quiet, msUntil(timeOf('quiet ' .. log)))
  end
end`;

/** A log outlasts its leases by this much, given that a waiter's lease may begin some time after its last entry. */
const IDLE_MS = KEEP_IDLE_KEY_MS - MAX_SILENCE_MS;

/** A log that expired while the index had it would be taken for lost. */
export const SHORTEN_IN_INDEX = `
local heldUntil = untilMs - ${IDLE_MS}
if (tonumber(redis.call('ZSCORE', index, log)) or 0) > heldUntil then redis.call('ZADD', index, heldUntil, log) end`;

/** The extra second spares most writes the update. */
export const ENTER_IN_INDEX = `
local heldUntil = nowMs + keepLeasesMs - ${IDLE_MS}
if not last or (tonumber(redis.call('ZSCORE', index, log)) or 0) < heldUntil then
  redis.call('ZADD', index, heldUntil + 1000, log)
end
if not last then
  for _, old in ipairs(redis.call('ZRANGEBYSCORE', index, 0, nowMs, 'LIMIT', 0, ${PRUNED_AT_ONCE})) do
    if old ~= 'quiet' then redis.call('ZREM', index, old) end
  end
end`;
