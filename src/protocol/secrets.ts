/** The secrets in a value of HERDLOCK_TOKEN, which commas separate. The first is the one that signs. */
export function secretsIn(list = ''): string[] {
  return list
    .split(',')
    .map((secret) => secret.trim())
    .filter(Boolean);
}
