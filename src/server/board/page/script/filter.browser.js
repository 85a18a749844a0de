/** What the text in the filter means. It may be a name as the page writes it, or as a program has it. */
import { bytesIn, counted } from './format.browser.js';
import { brief } from './names.browser.js';
import { spell, unspell } from './spelling.browser.js';

const MAX_KEY_BYTES = 1024;

/** `keys` are the listed keys, and `allowed` is the token's prefix. */
export function readFilter(text, keys, allowed) {
  const meant = unspell(text);
  const matches = (key) =>
    key.startsWith(meant) || key.startsWith(text) || (text.includes('\\') && spell(key).startsWith(text));
  const found = keys.filter(({ key }) => matches(key));
  const exact = [meant, text].find((name) => found.some(({ key }) => key === name));
  const name = exact ?? meant;
  return {
    text,
    name,
    matches,
    found,
    isListed: exact !== undefined,
    isOutside: !name.startsWith(allowed) && !matches(allowed),
    // Half of a surrogate pair would reach the service as another character, and so name another key.
    canOpen: name !== '' && name.startsWith(allowed) && name.isWellFormed() && bytesIn(name) <= MAX_KEY_BYTES,
  };
}

/** Returns the parts of one sentence on what the list holds. It claims no more than the feed knows. */
export function describeFilter({ text, name, found, isListed, isOutside }, list, allowed) {
  if (isOutside) return ['This token sees only keys that start with ', brief(allowed), '.'];
  if (bytesIn(name) > MAX_KEY_BYTES && found.length === 0)
    return [`No key can have this name: it has ${bytesIn(name)} bytes, and the most is ${MAX_KEY_BYTES}.`];
  if (!list.data)
    return [list.problem ? 'The busy keys are not known. Type a key’s name to open it.' : 'Loading…'];
  const { keys, full } = list.data;
  const isSure = list.isLive && !full;
  if (text === '') {
    if (keys.length > 0) return [];
    if (!isSure) return ['No key was listed at the last answer, which does not mean that none is busy.'];
    const among = allowed === '' ? [] : [' that starts with ', brief(allowed)];
    return ['No key', ...among, ' has waiters, a cap, or a lease held for ten seconds.'];
  }
  const kind = isSure ? 'busy' : 'listed';
  if (found.length === 0) {
    const others = keys.length > 0 ? ` The filter hides ${counted(keys.length, 'key', 'keys')}.` : '';
    return [`No ${kind} key starts with `, brief(name), `.${others}`];
  }
  const share = `${found.length} of ${counted(keys.length, `${kind} key`, `${kind} keys`)}`;
  const verb = found.length === 1 ? 'starts' : 'start';
  return [`${share} ${verb} with `, brief(name), isListed ? '.' : ', but none has just that name.'];
}
