import { type MeterProvider, metrics } from '@opentelemetry/api';

/** In seconds. The SDK's default buckets suit milliseconds, and would put nearly every lock in the first. */
const BUCKETS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

function createInstruments(provider: MeterProvider) {
  const meter = provider.getMeter('herdlock');
  const histogram = (name: string, description: string) =>
    meter.createHistogram(name, { description, unit: 's', advice: { explicitBucketBoundaries: BUCKETS } });
  const counter = (name: string, description: string) => meter.createCounter(name, { description });
  return {
    provider,
    wait: histogram('herdlock.wait.duration', 'How long calls waited for a lease.'),
    hold: histogram('herdlock.hold.duration', 'How long leases were held.'),
    timeouts: counter('herdlock.timeouts', 'Calls whose key stayed busy for all of waitMs.'),
    losses: counter('herdlock.losses', 'Leases that were lost before their release.'),
    fallbacks: counter('herdlock.fallbacks', 'Calls that went to the fallback or the failsafe.'),
  };
}

let current: ReturnType<typeof createInstruments> | undefined;

/** An instrument that is made before the SDK starts stays silent for ever, so these follow the global provider. */
export function instruments(): ReturnType<typeof createInstruments> {
  const provider = metrics.getMeterProvider();
  if (current?.provider !== provider) current = createInstruments(provider);
  return current;
}
