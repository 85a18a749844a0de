import { type Field, requiredIn } from '../../protocol/schema.ts';

export type JsonSchema = Record<string, unknown>;

/** A field as JSON Schema. Limits in bytes and rules between fields have no such form, and are left out. */
export function schemaOf({ shape }: Field<unknown>): JsonSchema {
  switch (shape?.[0]) {
    case 'integer':
    case 'number':
      return { type: shape[0], minimum: shape[1], maximum: shape[2] };
    case 'string':
      return { type: 'string', minLength: shape[1], maxLength: shape[2] };
    case 'boolean':
      return { type: 'boolean' };
    case 'match':
      return { type: 'string', pattern: shape[1].source };
    case 'one of':
      return { enum: shape[1] };
    case 'or':
      return { anyOf: [schemaOf(shape[1]), schemaOf(shape[2])] };
    case 'list':
      return { type: 'array', items: schemaOf(shape[1]), minItems: 1, maxItems: shape[2] };
    case 'object': {
      const properties = Object.entries(shape[1]).map(([name, each]) => [name, schemaOf(each)]);
      const required = requiredIn(shape[1]);
      return {
        type: 'object',
        properties: Object.fromEntries(properties),
        required,
        additionalProperties: false,
      };
    }
    default:
      return {};
  }
}
