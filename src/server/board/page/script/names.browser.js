/** The one way in which users' text enters the page: as text, spelled out, and set apart from the page's own. */
import { graphemes, spell } from './spelling.browser.js';

/** A longer name is shortened to its two ends, since keys often differ only in their last part. */
const LONGEST_NAME = 80;
const END_LENGTH = 32;
const ESCAPES = /((?:\\u[0-9a-f]{4})+)/;

function span(className, ...children) {
  const element = Object.assign(document.createElement('span'), { className });
  element.append(...children);
  return element;
}

const marked = (text) =>
  text.split(ESCAPES).map((piece, at) => (at % 2 === 1 ? span('escape', piece) : piece));

/** Returns the start and the end of a spelled name, and cuts through no escape and no character. */
function endsOf(text) {
  const cutNear = (at) => {
    const escapeAt = text.lastIndexOf('\\u', at);
    return escapeAt >= 0 && at - escapeAt < 6 ? escapeAt : graphemes.segment(text).containing(at).index;
  };
  return [
    text.slice(0, cutNear(END_LENGTH)),
    text.slice(cutNear(text.length - END_LENGTH)).slice(-LONGEST_NAME),
  ];
}

function nodeOf(part) {
  if (typeof part !== 'object') return String(part);
  if (part.name === null) return span('absent', '(no owner)');
  if (part.name === '') return span('absent', '(empty owner)');
  const text = spell(part.name);
  if (!part.isBrief || text.length <= LONGEST_NAME) return span('name', ...marked(text));
  const [start, end] = endsOf(text);
  return span('name', ...marked(start), span('absent', ' … '), ...marked(end));
}

/** Marks a key, a prefix or an owner among the parts that `show` takes. */
export const named = (name) => ({ name });

/** Like `named`, but a long name is shortened. */
export const brief = (name) => ({ name, isBrief: true });

/** Fills an element with the page's own words and with `named` parts, unless it shows just those already. */
export function show(element, ...parts) {
  const shown = JSON.stringify(parts);
  if (element.shown === shown) return;
  element.shown = shown;
  element.replaceChildren(...parts.map(nodeOf));
}

/** Fills a `details` element with the whole of a name that `brief` shortens, and otherwise hides it. */
export function showWhole(details, name = '') {
  if (details.wholeName === name) return;
  details.wholeName = name;
  details.open = false;
  details.hidden = spell(name).length <= LONGEST_NAME;
  show(details.lastElementChild, ...(details.hidden ? [] : [named(name)]));
}
