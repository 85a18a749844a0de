export { type TestBackend, testBackend } from './backends/test-backend.ts';
export { type RunningService, type ServiceOptions, startService } from './local-service/start-service.ts';
