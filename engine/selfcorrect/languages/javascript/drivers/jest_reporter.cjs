// A Jest reporter that logs which file is running. Jest's own results are lost if the run hangs or exits.
const { logEvent } = require("./reporter_log.cjs");

// Tests run in this process, so the tracer sees their calls.
const tracer = process.env.SELFCORRECT_TRACE && require("./tracer.cjs");

// Hide Jest's options from the tests: a command-line parser under test would reject them.
process.argv.splice(2);

module.exports = class {
  onTestFileStart(test) {
    logEvent("begin", test.path);
  }

  onTestCaseResult(test, result) {
    if (tracer) tracer.record(test.path, [...result.ancestorTitles, result.title]);
  }

  onTestFileResult(test) {
    logEvent("end", test.path);
  }

  onRunComplete() {
    logEvent("finished");
  }
};
