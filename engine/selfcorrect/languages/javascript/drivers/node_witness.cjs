// Loaded into the process of each test file. `node --test` takes a file that exits with 0 for one that passed.
const { isMainThread } = require("node:worker_threads");
const { note } = require("./journal.cjs");

// A process that a test forks inherits the options, and with them this file.
if (isMainThread && process.env.NODE_TEST_CONTEXT && !process.env.SELFCORRECT_WITNESSED) {
  process.env.SELFCORRECT_WITNESSED = "1";
  const file = process.argv[1];
  const exit = process.exit;
  note("begin", file);

  process.exit = function (...parameters) {
    const { stack } = new Error(`process.exit(${parameters}) was called before the tests ended`);
    const caller = stack.split("\n")[2] ?? "";
    if (!caller.includes("node:internal/")) note("exit", file, stack);
    return exit.apply(this, parameters);
  };
  process.on("exit", () => note("end", file));

  if (process.env.SELFCORRECT_TRACE) {
    const { record } = require("./tracer.cjs");
    require("node:test").afterEach((test) => record(file, [test.fullName ?? test.name]));
  }
}
