export { type RunningService, type ServiceOptions, startService } from './local-service/start-service.ts';
