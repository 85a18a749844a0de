export { type TestBackend, testBackend } from './backends/memory/test-backend.ts';
export { type RunningService, type ServiceOptions, startService } from './local-service/start-service.ts';
