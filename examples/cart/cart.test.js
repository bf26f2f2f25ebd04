import assert from "node:assert/strict";
import { test } from "node:test";
import { highest, subtotal } from "./cart.js";

test("the highest price is found", () => {
  assert.equal(highest([250, 990, 120]), 990);
});

test("each item counts as often as it is ordered", () => {
  assert.equal(subtotal([{ cents: 250, quantity: 3 }]), 750);
});

test("the highest of no prices is 0", () => {
  assert.equal(highest([]), 0);
});
