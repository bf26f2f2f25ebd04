// Which functions each test calls. Their names survive a transpiler, where their positions do not.
const { Session } = require("node:inspector");
const { note } = require("./journal.cjs");

const session = new Session();
session.connect();
session.post("Profiler.enable");
session.post("Profiler.startPreciseCoverage", { callCount: true });

// The calls since the last time.
function take() {
  const called = {};
  session.post("Profiler.takePreciseCoverage", (_, coverage) => {
    for (const { url, functions } of coverage?.result ?? []) {
      if (!url.includes(process.env.SANDBOX_WORK) || url.includes("/node_modules/")) continue;
      const names = functions.filter((each) => each.ranges[0].count).map((each) => each.functionName);
      (called[url] ??= []).push(...names);
    }
  });
  return called;
}

exports.record = (file, titles) => note("called", file, titles, take());
