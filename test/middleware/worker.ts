import { createLocks } from 'herdlock';
import { lock } from 'herdlock/hono';
import { honoApp } from './hono-app.ts';
import { createStage } from './stage.ts';

export default honoApp(lock, createLocks(), createStage());
