"use strict";
// Jest runs two copies of this file in one process.
/* global expect, jest, test */

async function isWokenByAFreeSlot({ Limiter }) {
  const cap = new Limiter("1 concurrent");
  const [first, second] = [cap.hold(Buffer.from("k")), cap.hold("k")];
  (await first).release();
  (await second).release();
  return (await second).decision.allowed;
}

test("every copy of the package is woken, with no timer", async () => {
  jest.useFakeTimers();
  const copies = [require("penstock")];
  jest.resetModules();
  copies.push(require("penstock"));
  expect(await Promise.all(copies.map(isWokenByAFreeSlot))).toEqual([true, true]);
});
