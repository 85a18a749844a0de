/**
 * Checks input, and describes it for OpenAPI. A schema library would take an eighth of the SDK's size,
 * which every Worker that uses it would carry.
 */
import { LockError } from './lock-error.ts';
import { quote } from './text.ts';

/** What a field accepts, in brief. The service spells it out as JSON Schema, which the SDK need not carry. */
type Shape =
  | ['integer' | 'number' | 'string', min: number, max: number]
  | ['boolean']
  | ['match', RegExp]
  | ['one of', readonly string[]]
  | ['or', Field<unknown>, Field<unknown>]
  | ['list', item: Field<unknown>, max: number]
  | ['object', Entries];

type Entries = Record<string, Field<unknown>>;

export interface Field<T> {
  /** Returns the checked input or throws `invalid`. The fields of a record are named `prefix` plus their own name. */
  read(input: unknown, name: string, prefix?: string): T;
  shape?: Shape;
  optional?: true;
}

export type Output<F> = F extends Field<infer T> ? T : never;
type OptionalIn<T> = { [K in keyof T]: T[K] extends { optional: true } ? K : never }[keyof T];
type RecordOf<T> = { [K in Exclude<keyof T, OptionalIn<T>>]: Output<T[K]> } & {
  [K in OptionalIn<T>]?: Output<T[K]>;
};

export function isRecord(input: unknown): input is Record<string, unknown> {
  return typeof input === 'object' && input !== null && !Array.isArray(input);
}

export function parse<T>(field: Field<T>, input: unknown, name: string): T {
  return field.read(input, name, '');
}

/** The message never repeats a string, which may be a secret. */
function refuse(name: string, problem: string, input?: unknown): never {
  throw new LockError('invalid', `${name} ${problem}${typeof input === 'number' ? `, not ${input}` : ''}.`);
}

/** `what` completes "must be". `tidy` turns other spellings of a value into the value. */
export function field<T>(
  what: string,
  accepts: (input: unknown) => boolean,
  shape?: Shape,
  tidy?: (input: unknown) => unknown,
): Field<T> {
  return {
    shape,
    read(given, name) {
      const input = tidy ? tidy(given) : given;
      return accepts(input) ? (input as T) : refuse(name, `must be ${what}`, input);
    },
  };
}

export function optional<T>(inner: Field<T>): Field<T> & { optional: true } {
  return { ...inner, optional: true };
}

export function oneOf<const T extends readonly string[]>(choices: T): Field<T[number]> {
  return field(`one of: ${choices.join(', ')}`, (input) => choices.includes(input as string), [
    'one of',
    choices,
  ]);
}

export function list<T>(item: Field<T>, max: number, noun: string): Field<T[]> {
  return {
    shape: ['list', item, max],
    read(input, name) {
      if (!Array.isArray(input) || input.length < 1 || input.length > max) {
        refuse(name, `must be a list of 1 to ${max} ${noun}`);
      }
      return Array.from(input, (each, index) => item.read(each, `${name}.${index}`));
    },
  };
}

export function requiredIn(entries: Entries): string[] {
  return Object.keys(entries).filter((each) => !entries[each]?.optional);
}

/** An object in which `null` means absent and an unknown field is refused by name. */
export function record<T extends Entries>(entries: T): Field<RecordOf<T>> {
  const required = requiredIn(entries);
  return {
    shape: ['object', entries],
    read(input, name, prefix = `${name}.`) {
      // A signal or a promise that was passed by mistake has no fields of its own, and would pass for `{}`.
      if (!isRecord(input) || Symbol.toStringTag in input) refuse(name, 'must be a plain object');
      const output: Record<string, unknown> = {};
      for (const [each, value] of Object.entries(input)) {
        if (value === null || value === undefined) continue;
        if (!Object.hasOwn(entries, each)) {
          refuse(
            name,
            `has the unknown field ${quote(each)}. It may have: ${Object.keys(entries).join(', ')}`,
          );
        }
        output[each] = entries[each]?.read(value, prefix + each);
      }
      for (const each of required) if (!(each in output)) refuse(prefix + each, 'is required');
      return output as RecordOf<T>;
    },
  };
}

export function callback<T>(): Field<T> {
  return field('a function', (input) => typeof input === 'function');
}

/** Reads a function's optional argument of options. */
export function readOptions<T>(schema: Field<T>, options: unknown): Partial<T> {
  return options === undefined || options === null ? {} : parse(schema, options, 'options');
}
