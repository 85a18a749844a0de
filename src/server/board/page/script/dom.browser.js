/** Small helpers for changing the page without disturbing whoever is reading it. */

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** Setting the same text again would end a selection, and have a screen reader repeat it. */
export function setText(element, value) {
  if (element.textContent !== String(value)) element.textContent = value;
}

/** Returns the elements inside `parent` that have a `data-slot`, by its value. */
export function slotsOf(parent) {
  return Object.fromEntries(
    [...parent.querySelectorAll('[data-slot]')].map((slot) => [slot.dataset.slot, slot]),
  );
}

/**
 * Makes a table's rows match `items`, each of which has an `id`. Rows are reused, and the one that has the focus
 * is never taken out, so it keeps the focus. If its item has gone, the focus goes to the section's heading.
 */
export function showRows(body, template, items, fill) {
  const old = new Map([...body.rows].map((row) => [row.item.id, row]));
  const focused = [...body.rows].find((row) => row.contains(document.activeElement));
  const rows = items.map((item) => {
    const row = old.get(item.id) ?? fromTemplate(template);
    old.delete(item.id);
    row.item = item;
    row.slots ??= slotsOf(row);
    fill(row.slots, item, row);
    return row;
  });
  for (const row of old.values()) row.remove();
  if (focused && !focused.isConnected)
    body.closest('section').querySelector('h2').focus({ preventScroll: true });
  for (const [at, row] of rows.entries()) {
    if (row === focused) while (body.rows[at] !== row) body.append(body.rows[at]);
    else if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
  }
}
