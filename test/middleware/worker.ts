import { createLocks } from 'herdlock';
import { lock } from 'herdlock/hono';
import { Hono } from 'hono';
import { honoApp } from './hono-app.ts';
import { createStage } from './stage.ts';

const locks = createLocks();

export default new Hono()
  .route('/plain', honoApp(lock, locks, createStage(), 'plain'))
  .route('/handler', honoApp(lock, locks, createStage(), 'handler'));
