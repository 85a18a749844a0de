/** Reads a field that undici keeps under a private symbol with this description. */
export function undiciField<T>(owner: object, description: string): T | undefined {
  const name = Object.getOwnPropertySymbols(owner).find((each) => each.description === description);
  return name && Reflect.get(owner, name);
}
