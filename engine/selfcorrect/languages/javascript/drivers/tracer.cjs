// Logs the functions that each test calls. It logs names, because a transpiler changes positions.
const { Session } = require("node:inspector");
const { logEvent } = require("./reporter_log.cjs");

const session = new Session();
session.connect();
session.post("Profiler.enable");
session.post("Profiler.startPreciseCoverage", { callCount: true });

// Returns the names of the functions called since the previous call, by file URL.
function takeCalls() {
  const called = {};
  session.post("Profiler.takePreciseCoverage", (_, coverage) => {
    for (const { url, functions } of coverage?.result ?? []) {
      if (!url.includes(process.env.SANDBOX_WORK) || url.includes("/node_modules/")) continue;
      const names = functions.filter((fn) => fn.ranges[0].count).map((fn) => fn.functionName);
      (called[url] ??= []).push(...names);
    }
  });
  return called;
}

exports.record = (file, titles) => logEvent("called", file, titles, takeCalls());
