export { type RunningService, type ServiceOptions, startService } from './extras/testing/start-service.ts';
export { type TestBackend, testBackend } from './extras/testing/test-backend.ts';
