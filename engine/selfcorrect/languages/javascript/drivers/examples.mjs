// Runs a prompt's examples in order, in one scope, and writes what went wrong with each to examples.json.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { format, inspect, isDeepStrictEqual } from "node:util";

const [ordersPath, reportPath] = process.argv.slice(2);
const orders = JSON.parse(readFileSync(ordersPath, "utf8"));
const evaluate = (source) => (0, eval)(source);
const squeezed = (text) => text.trim().replace(/\s+/g, " ");
globalThis.require = createRequire(resolve("example.js"));

async function importNames() {
  for (const [name, path] of Object.entries(orders.imports)) {
    const module = await import(pathToFileURL(resolve(path)));
    const value = module[name] ?? module.default?.[name] ?? (typeof module.default === "function" ? module.default : undefined);
    if (value === undefined) throw new ReferenceError(`${path} does not export ${name}`);
    globalThis[name] = value;
  }
}

// An output is a JavaScript value, or else the text that is printed.
function matches(want, value, printed) {
  if (value === undefined && printed && squeezed(printed) === squeezed(want)) return true;
  try {
    const expected = new Function("True", "False", "None", `return (${want}\n)`)(true, false, null);
    if (isDeepStrictEqual(value, expected)) return true;
  } catch {}
  return squeezed(inspect(value, { depth: null })) === squeezed(want);
}

async function problemOf({ source, want, claim }) {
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
    const holds = want ? !errorName && matches(want, value, printed) : !claim || value === true;
    return holds ? null : { actual: value === undefined && printed ? printed.trimEnd() : inspect(value, { depth: null }) };
  } catch (error) {
    if (!errorName) return { error: String(error?.stack ?? error) };
    const isExpected = ["Error", error?.name, error?.constructor?.name].includes(errorName);
    return isExpected && (!errorMessage || error.message === errorMessage) ? null : { actual: String(error) };
  } finally {
    console.log = log;
  }
}

const problems = [];
for (const example of orders.examples) problems.push(await problemOf(example));
writeFileSync(reportPath, JSON.stringify(problems));
process.exit(0);
