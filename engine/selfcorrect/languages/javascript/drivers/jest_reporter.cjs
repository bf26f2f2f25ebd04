// Jest writes its results only at the end. This says which file was running if there is no end.
const { note } = require("./journal.cjs");

// Tests run in this process, so its coverage is theirs.
const tracer = process.env.SELFCORRECT_TRACE && require("./tracer.cjs");

// They would also see the options that were added for Jest, and a command-line parser under test would choke on them.
process.argv.splice(2);

module.exports = class {
  onTestFileStart(test) {
    note("begin", test.path);
  }

  onTestCaseResult(test, result) {
    if (tracer) tracer.record(test.path, [...result.ancestorTitles, result.title]);
  }

  onTestFileResult(test) {
    note("end", test.path);
  }

  onRunComplete() {
    note("finished");
  }
};
