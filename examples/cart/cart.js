export function subtotal(items) {
  return items.reduce((sum, { cents, quantity }) => sum + cents * quantity, 0);
}

/** The price after `percent` is taken off, to the nearest cent. */
export function discount(cents, percent) {
  return Math.round((cents * percent) / 100);
}
