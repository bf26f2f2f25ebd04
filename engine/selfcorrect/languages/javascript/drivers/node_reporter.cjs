// A reporter for `node --test`. Its JUnit output names no files, and drops the error of one that does not load.
const { resolve } = require("node:path");
const { inspect } = require("node:util");
const { describeError, note } = require("./journal.cjs");

const COMPARISONS = new Set(["==", "strictEqual", "deepEqual", "deepStrictEqual"]);
const SECONDHAND = new Set(["subtestsFailed", "cancelledByParent"]);
const show = (value) => inspect(value, { depth: 6, breakLength: Infinity, compact: true });

const titles = [];
const output = new Map();
const isFile = ({ name, file }) => file !== undefined && resolve(name) === resolve(file);

function explain(error) {
  const cause = error?.cause ?? error;
  return describeError(cause, COMPARISONS.has(cause?.operator) && show);
}

function ended(test, passed) {
  const { error, type } = test.details;
  if (isFile(test)) {
    const reason = output.get(resolve(test.file)) ?? (error?.signal ? `killed by ${error.signal}` : explain(error));
    if (!passed) note("broken", test.file, reason);
  } else if (type === "suite") {
    if (!passed && !test.todo && !SECONDHAND.has(error.failureType)) note("broken", test.file, explain(error));
  } else {
    const isSkipped = [test.skip, test.todo].some((reason) => reason !== undefined && reason !== false);
    // A test that skips itself and then throws still fails.
    const outcome = !passed && !test.todo ? "failed" : isSkipped ? "skipped" : "passed";
    const names = [...titles.slice(0, test.nesting), test.name];
    note("case", test.file, names, outcome, outcome === "failed" ? explain(error) : "");
  }
}

module.exports = async function* (events) {
  let last;
  for await (const { type, data } of events) {
    last = data?.file ?? last;
    if (type === "test:enqueue" && isFile(data)) note("planned", data.file);
    if (type === "test:start") titles[data.nesting] = data.name;
    if (type === "test:pass" || type === "test:fail") ended(data, type === "test:pass");
    // An error that comes after its test has ended is reported only as a remark.
    if (type === "test:stderr" || (type === "test:diagnostic" && data.message.startsWith("Error:"))) {
      const file = resolve(last ?? "");
      output.set(file, `${output.get(file) ?? ""}${data.message.trimEnd()}\n`.slice(-20000));
    }
  }
  note("finished");
};
