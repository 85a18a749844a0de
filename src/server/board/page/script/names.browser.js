/** The one way in which users' text enters the page: as text, spelled out, and set apart from the page's own. */
import { spell } from './spelling.browser.js';

function span(className, ...children) {
  const element = Object.assign(document.createElement('span'), { className });
  element.append(...children);
  return element;
}

function nodeOf(part) {
  if (typeof part !== 'object') return String(part);
  if (part.name === null) return span('absent', '(no owner)');
  if (part.name === '') return span('absent', '(empty owner)');
  const pieces = spell(part.name).split(/((?:\\u[0-9a-f]{4})+)/);
  return span('name', ...pieces.map((piece, at) => (at % 2 === 1 ? span('escape', piece) : piece)));
}

/** Marks a key, a prefix or an owner among the parts that `show` takes. */
export const named = (name) => ({ name });

/** Fills an element with the page's own words and with `named` parts, unless it shows just those already. */
export function show(element, ...parts) {
  const shown = JSON.stringify(parts);
  if (element.shown === shown) return;
  element.shown = shown;
  element.replaceChildren(...parts.map(nodeOf));
}
