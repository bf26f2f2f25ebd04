// Runs in the sandbox. Lines are written at once, so that they outlive a process that hangs or exits.
const { appendFileSync } = require("node:fs");
const { join } = require("node:path");

const path = join(process.env.SANDBOX_OUT, "journal.jsonl");

exports.note = (...entry) => appendFileSync(path, `${JSON.stringify(entry)}\n`);

// In the layout of Jest's messages, so that one parser reads them all.
exports.describeError = (error, show) => {
  if (typeof error?.message !== "string") return `Error: ${String(error)}`;
  const stack = String(error.stack ?? "");
  const [first] = error.message.split("\n");
  const text = stack.includes(first) ? stack : `${error.name ?? "Error"}: ${error.message}\n${stack}`;
  return show ? `${text}\n\nExpected: ${show(error.expected)}\nReceived: ${show(error.actual)}` : text;
};
