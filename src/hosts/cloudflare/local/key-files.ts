const FOLDER = 'http://key-files/';
const LOG_SUFFIX = '-wal';

/** Lists the objects that have files. SQLite removes a log when it closes, so one with a log was left open. */
export async function listObjects(folder: Fetcher): Promise<{ id: string; wasOpen: boolean }[]> {
  const files = await (await folder.fetch(FOLDER)).json<{ name: string }[]>();
  return files.flatMap(({ name }) => {
    const id = /^([0-9a-f]{64})\.sqlite/.exec(name)?.[1];
    return id ? [{ id, wasOpen: name.endsWith(LOG_SUFFIX) }] : [];
  });
}

/**
 * The database goes first. If the process is killed after that, SQLite discards the log that has no database.
 * A database without its log, though, would go back to an earlier state, and could bring an old lease back.
 */
export async function removeObject(folder: Fetcher, id: string): Promise<void> {
  for (const suffix of ['', LOG_SUFFIX, '-shm']) await removeFile(folder, `${id}.sqlite${suffix}`);
}

export async function removeFile(folder: Fetcher, name: string): Promise<void> {
  const { ok, status } = await folder.fetch(FOLDER + name, { method: 'DELETE' });
  if (!ok && status !== 404) throw new Error(`Cannot remove ${name} (status ${status}).`);
}
