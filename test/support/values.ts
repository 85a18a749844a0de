const cycle: Record<string, unknown> = {};
cycle.self = cycle;

/** Values that reach another caller whole. */
export const COPIED = {
  undefined: undefined,
  null: null,
  JSON: { list: [1, false, { a: null }], text: 'é😀\u2028\0\ud800' },
  numbers: [Number.NaN, -0, Infinity, -Infinity, 2n ** 70n],
  'a Date': new Date(5),
  'a Map': new Map<unknown, unknown>([[{ id: 1 }, new Set([undefined, '\0\ud800'])]]),
  'an undefined field': { a: undefined, list: [undefined] },
  'a sparse array': Object.assign(Array(5), { 2: 'x' }),
  'a null prototype': Object.assign(Object.create(null), { n: 1 }),
  bytes: [Buffer.from('pooled'), new Uint8Array([0, 255]), new Float64Array([0.5]), new ArrayBuffer(2)],
  'a URL and a RegExp': [new URL('https://example.com/?a=1'), /a+/giu],
  'a cycle': cycle,
  'what looks like an envelope': { $herdlock: [['Date', '2020-01-01']] },
};
