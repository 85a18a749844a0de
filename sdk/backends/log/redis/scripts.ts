/**
 * A log is one sorted set, so that Redis keeps or evicts all of it together. An entry's score is its position, and
 * the snapshot's is 0. A score holds a position exactly, but Lua's own `tostring` would round it.
 */
import { createHash } from 'node:crypto';
import { MAX_NOTIFY_BYTES } from '../store.ts';
import { ENTER_IN_INDEX, FIND_QUIET, INFO, SHORTEN_IN_INDEX } from './forgetting.ts';

export interface Script {
  source: string;
  sha: string;
}

function script(body: string): Script {
  const source = `local key = KEYS[1]
local function positionOf(row) return row and string.match(row, '^%[(%d+)') or '0' end
local function hasEntry(position) return position ~= '0' and redis.call('ZCOUNT', key, position, position) > 0 end
local function snapshot() return redis.call('ZRANGEBYSCORE', key, 0, 0)[1] end
${body}`;
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/** A replica may be set to take writes, which it keeps to itself. */
const REFUSE_REPLICA = `${INFO}
if info('replication', 'role') == 'slave' then return { err = 'READONLY This server is a replica.' } end`;

/** The first arguments of an exchange are the log, `since`, and then `ask` and `notify` as JSON or nothing. */
const EXCHANGE = `
local log, since = ARGV[1], ARGV[2]
local function entriesAfter(position)
  return table.concat(redis.call('ZRANGEBYSCORE', key, '(' .. position, '+inf'), '\\n')
end
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A user who may not use pub/sub still gets locks, so its errors are let pass.
local function isClosed(wakeUp) return redis.pcall('PUBSUB', 'NUMSUB', wakeUp)[2] == 0 end
local dead = '[]'
if ARGV[3] ~= '' then
  local closed = {}
  for _, wakeUp in ipairs(cjson.decode(ARGV[3])) do
    if isClosed(wakeUp) then closed[#closed + 1] = '"' .. wakeUp .. '"' end
  end
  dead = '[' .. table.concat(closed, ',') .. ']'
end

local function notify()
  if ARGV[4] == '' then return end
  for _, each in ipairs(cjson.decode(ARGV[4])) do
    local entries = hasEntry(each[2]) and entriesAfter(each[2]) or ''
    redis.pcall('PUBLISH', each[1], #entries <= ${MAX_NOTIFY_BYTES} and log .. entries or log)
  end
end

local function page(isWhole, newEntries, keptUntil)
  local head = string.format('[%.0f,%s,%s,%.0f]\\n', now, tostring(isWhole), dead, keptUntil or 0)
  if not isWhole then return head .. (newEntries or entriesAfter(since)) end
  local first = snapshot()
  return head .. (first or '') .. '\\n' .. entriesAfter(positionOf(first))
end`;

/** Reads have a script of their own, so that it is a write that finds out when a server is new to its script. */
export const READ: Script = script(`${EXCHANGE}
notify()
return page(not hasEntry(since))`);

/** The messages that may be in a write's flags. */
export const FLAGS = { acquires: 'a', isFirstWrite: 'f', isNewScript: 'n' };

/** The page, how long the entry is postponed for, and 1 if the client's wake-up connection is on some other server. */
export type UnusualReply = [page: unknown, quietMs: number, isWakeUpElsewhere: number];

/**
 * Its second key is the index, if there can be one. Its further arguments are the entry, `keepMs`, the client's own
 * wake-up connection or nothing, `keepLeasesMs`, and the flags. It returns a page, or an `UnusualReply`.
 */
export const WRITE: Script = script(`${EXCHANGE}
local index, entry, keepMs, ownWakeUp = KEYS[2], ARGV[5], tonumber(ARGV[6]), ARGV[7]
local keepLeasesMs = tonumber(ARGV[8])
local acquires = string.find(ARGV[9], '${FLAGS.acquires}')
local isFirstWrite = string.find(ARGV[9], '${FLAGS.isFirstWrite}')
local isNewScript = string.find(ARGV[9], '${FLAGS.isNewScript}')
local nowMs = math.floor(now / 1000)

if isFirstWrite then ${REFUSE_REPLICA} end
local last = redis.call('ZRANGE', key, -1, -1)[1]
local previous = positionOf(last)
local isUpToDate = last and since == previous
local isWhole = not isUpToDate and not hasEntry(since)
local isWakeUpElsewhere = index and ownWakeUp ~= '' and isClosed(ownWakeUp) and 1 or 0
${FIND_QUIET}
if quiet > 0 then return { page(isWhole), quiet, isWakeUpElsewhere } end

-- A log that is ahead of the clock goes on at the clock's pace, and for that its entries record the clock.
local position = now
if previous + 0 >= now then
  position = previous + math.max(1, now - (string.match(string.sub(last, -24), '},(%d+)%]$') or now))
end
local score = string.format('%.0f', position)
local stamp = position - now > 1000000 and string.format(',%.0f', now) or ''
local row = '[' .. score .. ',' .. previous .. ',' .. dead .. ',' .. entry .. stamp .. ']'
redis.call('ZADD', key, score, row)
-- The extra second spares most writes the update.
local ttl = keepMs + math.ceil((position - now) / 1000)
local keptFor = redis.call('PTTL', key)
if keptFor < ttl then
  keptFor = ttl + 1000
  redis.call('PEXPIRE', key, keptFor)
end
if index then ${ENTER_IN_INDEX} end
notify()
local reply = page(isWhole, isUpToDate and row, nowMs + keptFor)
return isWakeUpElsewhere == 0 and reply or { reply, 0, 1 }`);

/** Its second key is the index, if there can be one. Its arguments are the log, the position and `untilMs`. */
export const SHORTEN: Script = script(`
local index, log, untilMs = KEYS[2], ARGV[1], tonumber(ARGV[3])
if positionOf(redis.call('ZRANGE', key, -1, -1)[1]) ~= ARGV[2] then return 0 end
if index then ${SHORTEN_IN_INDEX} end
-- A narrow ACL that allows writes has PEXPIRE, and perhaps not PEXPIREAT.
return redis.call('PEXPIRE', key, string.format('%.0f', untilMs - redis.call('TIME')[1] * 1000))`);

/** Its write is refused wherever an entry would be, and changes nothing. */
export const PROBE: Script = script(`${REFUSE_REPLICA}
return redis.call('ZADD', key, 'XX', 0, 'nothing')`);

/** Its arguments are the position, the snapshot and `dropBefore`. */
export const COMPACT: Script = script(`
local old = snapshot()
if not hasEntry(ARGV[1]) or tonumber(positionOf(old)) >= tonumber(ARGV[1]) then return 0 end
-- The addition comes first because a full server refuses only a script's first write.
redis.call('ZADD', key, 0, ARGV[2])
if old then redis.call('ZREM', key, old) end
return redis.call('ZREMRANGEBYSCORE', key, '(0', '(' .. ARGV[3])`);
