/**
 * A log is one sorted set, so that Redis keeps or evicts all of it together. A line's score is its position, and
 * the snapshot's is 0. A score holds a position exactly, but Lua's own `tostring` would round it.
 */
import { createHash } from 'node:crypto';
import { MAX_RING_BYTES } from '../store.ts';

export interface Script {
  source: string;
  sha: string;
}

function script(body: string): Script {
  const source = `local key = KEYS[1]
local function positionOf(row) return row and string.match(row, '^%[(%d+)') or '0' end
local function hasLine(position) return position ~= '0' and redis.call('ZCOUNT', key, position, position) > 0 end
local function snapshot() return redis.call('ZRANGEBYSCORE', key, 0, 0)[1] end
${body}`;
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/** Its arguments are the log, `since`, the entry or nothing, `keepMs`, and then `ask` and `ring` as JSON. */
export const EXCHANGE: Script = script(`
local log, since, entry, keepMs = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local function linesAfter(position)
  return table.concat(redis.call('ZRANGEBYSCORE', key, '(' .. position, '+inf'), '\\n')
end
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A user who may not use pub/sub still gets locks, so its errors are let pass.
local dead = {}
for _, bell in ipairs(cjson.decode(ARGV[5])) do
  if redis.pcall('PUBSUB', 'NUMSUB', bell)[2] == 0 then dead[#dead + 1] = '"' .. bell .. '"' end
end
dead = '[' .. table.concat(dead, ',') .. ']'

local isWhole = not hasLine(since)
if entry ~= '' then
  local previous = positionOf(redis.call('ZRANGE', key, -1, -1)[1])
  local position = string.format('%.0f', math.max(previous + 1, now))
  redis.call('ZADD', key, position, '[' .. position .. ',' .. previous .. ',' .. dead .. ',' .. entry .. ']')
  if redis.call('PTTL', key) < tonumber(keepMs) then redis.call('PEXPIRE', key, keepMs) end
end

for _, ring in ipairs(cjson.decode(ARGV[6])) do
  local lines = hasLine(ring[2]) and linesAfter(ring[2]) or ''
  redis.pcall('PUBLISH', ring[1], #lines <= ${MAX_RING_BYTES} and log .. lines or log)
end

local head = string.format('[%.0f,%s,%s]\\n', now, tostring(isWhole), dead)
if not isWhole then return head .. linesAfter(since) end
local first = snapshot()
return head .. (first or '') .. '\\n' .. linesAfter(positionOf(first))`);

/** Its arguments are the position, the snapshot and `dropBefore`. */
export const COMPACT: Script = script(`
local old = snapshot()
if not hasLine(ARGV[1]) or tonumber(positionOf(old)) >= tonumber(ARGV[1]) then return 0 end
-- The addition comes first because a full server refuses only a script's first write.
redis.call('ZADD', key, 0, ARGV[2])
if old then redis.call('ZREM', key, old) end
return redis.call('ZREMRANGEBYSCORE', key, '(0', '(' .. ARGV[3])`);
