// Runs a prompt's examples in order, in one scope, and writes a JSON list with each one's problem, or null.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { format, inspect, isDeepStrictEqual } from "node:util";

const [inputPath, reportPath] = process.argv.slice(2);
const input = JSON.parse(readFileSync(inputPath, "utf8"));
const evaluate = (source) => (0, eval)(source);
const collapseSpaces = (text) => text.trim().replace(/\s+/g, " ");
globalThis.require = createRequire(resolve("example.js"));

async function importNames() {
  for (const [name, path] of Object.entries(input.imports)) {
    const module = await import(pathToFileURL(resolve(path)));
    const value = module[name] ?? module.default?.[name] ?? (typeof module.default === "function" ? module.default : undefined);
    if (value === undefined) throw new ReferenceError(`${path} does not export ${name}`);
    globalThis[name] = value;
  }
}

// The expected output `want` is either a JavaScript value or the text that the example prints.
function matches(want, value, printed) {
  if (value === undefined && printed && collapseSpaces(printed) === collapseSpaces(want)) return true;
  try {
    const expected = new Function("True", "False", "None", `return (${want}\n)`)(true, false, null);
    if (isDeepStrictEqual(value, expected)) return true;
  } catch {}
  return collapseSpaces(inspect(value, { depth: null })) === collapseSpaces(want);
}

async function runExample({ source, want, isComparison }) {
  const [, errorName, errorMessage] = want.trim().split("\n").pop().match(/^(?:Uncaught )?(\w*Error)(?:: (.*))?$/) ?? [];
  const log = console.log;
  let printed = "";
  try {
    await importNames();
  } catch (error) {
    return { error: String(error?.stack ?? error) };
  }
  console.log = (...parts) => (printed += `${format(...parts)}\n`);
  try {
    // `var` outlives the evaluation, so that later examples see it.
    const code = source.replace(/^(?:const|let) /, "var ");
    const [, name, awaited] = code.match(/^(?:var (\w+) *= *)?await (.*)/s) ?? [];
    const value = await evaluate(awaited ?? code);
    if (name) globalThis[name] = value;
    const passed = want ? !errorName && matches(want, value, printed) : !isComparison || value === true;
    return passed ? null : { actual: value === undefined && printed ? printed.trimEnd() : inspect(value, { depth: null }) };
  } catch (error) {
    if (!errorName) return { error: String(error?.stack ?? error) };
    const isExpected = ["Error", error?.name, error?.constructor?.name].includes(errorName);
    return isExpected && (!errorMessage || error.message === errorMessage) ? null : { actual: String(error) };
  } finally {
    console.log = log;
  }
}

const problems = [];
for (const example of input.examples) problems.push(await runExample(example));
writeFileSync(reportPath, JSON.stringify(problems));
process.exit(0);
