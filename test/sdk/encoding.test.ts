import { isDeepStrictEqual } from 'node:util';
import { runInNewContext } from 'node:vm';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { decode, encode } from '../../sdk/client/encoding.ts';
import { COPIED } from '../support/values.ts';

const copy = (value) => decode(JSON.parse(encode(value)));

test.each(Object.entries(COPIED))('%s is copied whole', (_, value) => {
  expect(isDeepStrictEqual(copy(value), value)).toBe(true);
});

test('plain JSON is written as itself', () => {
  for (const json of [
    '0',
    '"é"',
    '[null]',
    '{"a":[{}]}',
    '{"__proto__":{"a":1}}',
    '{"$herdlock":-1,"b":2}',
  ]) {
    expect(encode(JSON.parse(json))).toBe(json);
    expect(JSON.stringify(decode(JSON.parse(json)))).toBe(json);
  }
});

test('a random value is copied whole', () => {
  const values = fc.anything({
    key: fc.constantFrom('a', 'b', '0', '$herdlock', 'constructor', 'toJSON', 'then', 'length'),
    maxDepth: 3,
    withBigInt: true,
    withMap: true,
    withSet: true,
    withNullPrototype: true,
    withSparseArray: true,
    withTypedArray: true,
  });
  fc.assert(
    fc.property(values, (value) => isDeepStrictEqual(copy(value), value)),
    { seed: 1, numRuns: 1000 },
  );
});

test('an object that occurs twice is still one object', () => {
  const author = {};
  const [first, second] = copy([author, author]);
  expect(first).toBe(second);
});

test('objects of another realm are copied, and its subclasses are not', () => {
  expect(encode(runInNewContext('({ list: [1] })'))).toBe('{"list":[1]}');
  expect(copy(runInNewContext('new Map([[1, new Date(5)]])'))).toStrictEqual(new Map([[1, new Date(5)]]));
  expect(() => encode(runInNewContext('new (class Rows extends Array {})()'))).toThrow('Rows');
});

test('a view carries its own bytes, and no others of its buffer', () => {
  const { buffer } = new Uint8Array([9, 9, 1, 2, 9, 9]);
  for (const View of [Buffer, Uint8Array, DataView, Uint16Array]) {
    const view =
      View === Buffer ? Buffer.from(buffer, 2, 2) : new View(buffer, 2, View === Uint16Array ? 1 : 2);
    const copied = copy(view);
    expect([copied.constructor, [...new Uint8Array(copied.buffer)]]).toEqual([View, [1, 2]]);
  }
});

const BuiltInMap = Map;

test.each(
  Object.entries({
    'an instance': new (class Page {})(),
    'an error': new Error('x'),
    'a Response': new Response(),
    'a promise': Promise.resolve(),
    'an inherited field': Object.create({ a: 1 }),
    'a field inherited from a bare object': Object.create(Object.assign(Object.create(null), { a: 1 })),
    'a subclass of Array': new (class Rows extends Array {})(),
    'a subclass of Date': new (class Day extends Date {})(),
    'a subclass of Uint8Array': new (class Hash extends Uint8Array {})(1),
    // biome-ignore lint/suspicious/noShadowRestrictedNames: the name is what is tested.
    "a subclass with its base's name": new (class Map extends BuiltInMap {})(),
    'a function': () => {},
    'a symbol': Symbol('tag'),
    toJSON: { toJSON: () => 1 },
    'a getter': Object.defineProperty({}, 'now', { get: () => 1, enumerable: true }),
    'a symbol key': { [Symbol('tag')]: 1 },
    'a hidden field': Object.defineProperty({}, 'secret', { value: 1 }),
    'a field on an array': Object.assign([1], { count: 1 }),
    'a field in place of a hole': Object.assign(Array(1), { 4294967295: 1 }),
    'a hidden field on an array': Object.defineProperty([1], 'meta', { value: 1 }),
    'a field on a Map': Object.assign(new Map(), { count: 1 }),
    'a field on a Buffer': Object.assign(Buffer.from('x'), { type: 'text' }),
    'a RegExp in use': Object.assign(/a/g, { lastIndex: 1 }),
  }),
)('%s is refused, wherever it is', (_, value) => {
  for (const whole of [value, { list: [value] }, new Set([value]), [1n, value]])
    expect(() => encode(whole)).toThrow();
});

test.each([
  '"text"',
  '[]',
  '[[7]]',
  '[["Function","return 1"]]',
  '[{"__proto__":1},{"isAdmin":2},true]',
  '[["Buffer",1],{"length":2},1000000000]',
  '[["Uint8Array",1],1000000000]',
  '[["Buffer",0]]',
])('the envelope %s is refused', (inside) => {
  expect(() => decode(JSON.parse(`{"$herdlock":${inside}}`))).toThrow();
});
