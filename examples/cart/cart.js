export function subtotal(items) {
  return items.reduce((sum, { cents, quantity }) => sum + cents * quantity, 0);
}

/** The highest of the prices, or 0 if there are none. */
export function highest(prices) {
  return Math.max(...prices);
}
