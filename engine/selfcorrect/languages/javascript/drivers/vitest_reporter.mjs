// A reporter for Vitest, whose own reports come only at the end and leave out the compared values.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const { describeError, logEvent } = createRequire(import.meta.url)("./reporter_log.cjs");

const OUTCOMES = { pass: "passed", fail: "failed" };
const driverPath = (name) => fileURLToPath(new URL(name, import.meta.url));
const oneLine = (value) => String(value).replace(/\s*\n\s*/g, " ");

function explain(task) {
  const [error] = task.result?.errors ?? [];
  const compares = error?.showDiff && !/ to not /.test(error.message) && error.expected !== error.actual;
  return error ? describeError(error, compares && oneLine) : "";
}

function report(task, file, titles) {
  if (!task.tasks) {
    const outcome = OUTCOMES[task.result?.state] ?? "skipped";
    logEvent("case", file, titles, outcome, outcome === "failed" ? explain(task) : "");
    return;
  }
  if (task.result?.errors?.length) logEvent("broken", file, explain(task));
  for (const child of task.tasks) report(child, file, [...titles, child.name]);
}

export default class {
  #reported = new Set();

  onInit(vitest) {
    for (const { config } of vitest.projects) {
      if (process.env.SELFCORRECT_TRACE) config.setupFiles.push(driverPath("vitest_tracing.mjs"));
      const { enabled, checker } = config.typecheck ?? {};
      if (enabled && checker === (process.env.SELFCORRECT_TYPE_CHECKER ?? checker) && checker.endsWith("tsc")) {
        process.env.SELFCORRECT_TYPE_CHECKER = checker;
        config.typecheck.checker = driverPath("type_checker.sh");
      }
    }
  }

  onTestRunStart(specifications) {
    for (const { moduleId } of specifications) logEvent("planned", moduleId);
  }

  onTestModuleQueued(module) {
    logEvent("begin", module.moduleId);
  }

  onTestModuleEnd(module) {
    this.#report(module.task);
  }

  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }

  // Before version 3, Vitest reports results only through this hook.
  onFinished(files = []) {
    for (const file of files) this.#report(file);
    if (!this.finished) logEvent("finished");
    this.finished = true;
  }

  #report(file) {
    if (this.#reported.has(file.id)) return;
    this.#reported.add(file.id);
    report(file, file.filepath, []);
    logEvent("end", file.filepath);
  }
}
