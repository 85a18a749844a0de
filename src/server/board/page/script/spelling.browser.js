/** How a key or an owner is written, so that what cannot be seen in it shows, and how that is read back. */

const ESCAPE = /\\u([0-9a-f]{4})/gi;

/** The joiners and selectors inside a standard emoji do show: they choose its picture. */
const EMOJI = /\p{RGI_Emoji}/v;
const ONE_EMOJI = new RegExp(`^${EMOJI.source}$`, 'v');

const EMOJI_OR_UNSEEN = new RegExp(
  [
    EMOJI,
    // Characters that draw nothing, or that break or reorder the line. U+2800 is the blank Braille cell.
    /[\p{C}\p{Default_Ignorable_Code_Point}\u2800]/u,
    // Every space but a single plain one between other characters.
    /(?! )\p{Z}|^ | $|(?<= ) | (?= )/u,
    // Combining marks, except for one that belongs to its letter's script, such as a vowel sign in Hindi.
    /\p{Script=Inherited}|(?<=^|[\p{Script=Latin}\p{Script=Common}])\p{M}+|(\p{M})\1+/u,
    // A backslash that would be read as the start of an escape.
    /\\(?=[uU]\p{ASCII_Hex_Digit}{4})/u,
  ]
    .map(({ source }) => source)
    .join('|'),
  'gv',
);

export const graphemes = new Intl.Segmenter();

const escaped = (text) =>
  text.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** Returns the name with JSON's escapes in place of whatever could make it look like another name. */
export function spell(name) {
  const visible = name.replace(EMOJI_OR_UNSEEN, (found) => (ONE_EMOJI.test(found) ? found : escaped(found)));
  if (visible === visible.normalize()) return visible;
  // A character that is not in Unicode's normal form is drawn just like the one that is.
  return [...graphemes.segment(visible)]
    .map(({ segment }) => (segment === segment.normalize() ? segment : segment.replace(/[^ -~]+/g, escaped)))
    .join('');
}

/** Returns the name that `spell` writes as `text`. */
export function unspell(text) {
  return text.replace(ESCAPE, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}
