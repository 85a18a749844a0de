import { expect, test } from 'vitest';
import { readToken } from '../../src/server/token.ts';
import { sign } from './sign.ts';

const SECRET = 'a-secret-that-another-service-shares';
const read = (aud) => readToken(sign({ prefix: 'a:', aud }, SECRET), [SECRET], Date.now());

test.for([[undefined], ['herdlock'], [['billing', 'herdlock']]])(
  'a token with aud %j is accepted',
  async ([aud]) => {
    expect(await read(aud)).toMatchObject({ prefix: 'a:' });
  },
);

test.for([['billing'], ['not-herdlock'], [['billing']], [[]], [''], [null]])(
  'a token with aud %j is refused',
  async ([aud]) => {
    await expect(read(aud)).rejects.toMatchObject({
      code: 'unauthorized',
      message: expect.stringContaining('"aud"'),
    });
  },
);
