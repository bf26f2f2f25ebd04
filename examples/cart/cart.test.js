import assert from "node:assert/strict";
import { test } from "node:test";
import { discount, subtotal } from "./cart.js";

test("an empty cart costs nothing", () => {
  assert.equal(subtotal([]), 0);
});

test("each item counts as often as it is ordered", () => {
  assert.equal(subtotal([{ cents: 250, quantity: 3 }]), 750);
});

test("a discount is taken off the price", () => {
  assert.equal(discount(999, 10), 899);
});
