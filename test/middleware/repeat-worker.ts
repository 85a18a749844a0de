import { createLocks } from 'herdlock';
import * as middleware from 'herdlock/hono';
import { honoRepeatApp } from './repeat-apps.ts';
import { createStage } from './stage.ts';

export default honoRepeatApp(middleware, createLocks(), createStage());
