// Preloaded into each test file's process to log early exits, because `node --test` counts exit code 0 as a pass.
const { isMainThread } = require("node:worker_threads");
const { logEvent } = require("./reporter_log.cjs");

// A process that a test forks inherits the options, and with them this file.
if (isMainThread && process.env.NODE_TEST_CONTEXT && !process.env.SELFCORRECT_PRELOADED) {
  process.env.SELFCORRECT_PRELOADED = "1";
  const file = process.argv[1];
  const exit = process.exit;
  logEvent("begin", file);

  process.exit = function (...parameters) {
    const { stack } = new Error(`process.exit(${parameters}) was called before the tests ended`);
    const caller = stack.split("\n")[2] ?? "";
    if (!caller.includes("node:internal/")) logEvent("exit", file, stack);
    return exit.apply(this, parameters);
  };
  process.on("exit", () => logEvent("end", file));

  if (process.env.SELFCORRECT_TRACE) {
    const { record } = require("./tracer.cjs");
    require("node:test").afterEach((test) => record(file, [test.fullName ?? test.name]));
  }
}
