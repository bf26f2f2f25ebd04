// Logs the files, variables and programs that a project looks for and does not find.
// In a diagnostic run every Node.js process loads it. `access_hooks.py` writes the same log for Python.
const fs = require("node:fs");
const path = require("node:path");
const childProcess = require("node:child_process");
const Module = require("node:module");
const vm = require("node:vm");
const { fileURLToPath } = require("node:url");

const MAX_ENTRIES = 5000;
const PROGRAM = /(?:^|[|;&(\n])\s*(?:\w+=\S*\s+)*([\w./+-]+)(?![^\s|;&)])/g;
const QUOTED = /'[^']*'|"[^"]*"|\d?>&\d/g;
const { SANDBOX_WORK, SANDBOX_OUT, PATH } = process.env;
const root = `${SANDBOX_WORK}/`;
const { existsSync, openSync, writeSync } = fs;
const logged = new Set();
let log;
let busy = false;

// A hook must neither see its own accesses nor fail the code that it watches.
function guarded(handler) {
  if (busy) return;
  busy = true;
  try {
    handler();
  } catch {
  } finally {
    busy = false;
  }
}

function write(entry) {
  const line = JSON.stringify(entry);
  if (logged.has(line) || logged.size >= MAX_ENTRIES) return;
  logged.add(line);
  log ??= openSync(path.join(SANDBOX_OUT, "accesses.jsonl"), "a");
  writeSync(log, `${line}\n`);
}

// The callers of the hook, the innermost first.
function callers() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites, stackTraceLimit: 60 });
  const sites = new Error().stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return sites
    .map((site) => [site.getFileName() ?? "", site.getLineNumber() ?? 0, site.getFunctionName() ?? ""])
    .map(([file, ...rest]) => [file.startsWith("file:") ? fileURLToPath(file) : file, ...rest])
    .filter(([file]) => file && file !== __filename && !/^node:|\/jest-util\//.test(file)); // Jest wraps process.env
}

function note(kind, name) {
  const frames = callers();
  const own = frames.filter(([file]) => file.startsWith(root) && !file.includes("/node_modules/"));
  // The variables that dotenv would have set are noticed when they are read.
  if (!own.length || frames[0][0].includes("/node_modules/dotenv/")) return;
  const stack = own.map(([file, ...rest]) => [file.slice(root.length), ...rest]).reverse();
  write([kind, name, "", stack, own[0] === frames[0]]);
}

function onPath(kind, target) {
  if (typeof target === "number") return;
  const full = path.resolve(target?.href ? fileURLToPath(target.href) : String(target));
  if (!`${full}/`.startsWith(root) || full.includes("/node_modules/")) return;
  if (kind !== "file" || !existsSync(full)) note(kind, full.slice(root.length));
}

function onCommand(command, rest) {
  const options = rest.find((value) => value && typeof value === "object" && !Array.isArray(value)) ?? {};
  const folder = path.resolve(options.cwd ?? ".");
  const line = [command, ...(Array.isArray(rest[0]) ? rest[0] : [])].join(" ");
  for (const [, program] of command.replace(QUOTED, "x").matchAll(PROGRAM)) {
    const searched = (options.env ?? process.env).PATH ?? "";
    if (program.includes("/")) onPath("file", path.resolve(folder, program));
    else if (!searched.split(":").some((entry) => existsSync(path.join(entry, program)))) {
      if (searched.includes(PATH)) note("program", program); // else a test hides it on purpose
    } else if (program === "git" && `${folder}/`.startsWith(root) && !existsSync(`${root}.git`)) {
      if (!/\b(?:init|clone|version)\b/.test(line)) note("repository", ".git");
    }
    if (!/^(?:node|python)/.test(path.basename(program))) note("unwatched", program);
  }
}

function watch(owner, name, handler) {
  if (typeof owner[name] !== "function") return;
  owner[name] = new Proxy(owner[name], {
    apply(original, self, parameters) {
      guarded(() => handler(...parameters));
      return Reflect.apply(original, self, parameters);
    },
  });
}

function watchFiles(names, handler) {
  for (const name of names) {
    watch(fs, name, handler);
    watch(fs, `${name}Sync`, handler);
    watch(fs.promises, name, handler);
  }
}

function install() {
  guarded(() => write(["start", "javascript", "", [], false]));
  watchFiles(["exists", "stat", "lstat", "access", "readFile", "createReadStream"], (file) => onPath("file", file));
  watchFiles(["open"], (file, flags) => onPath(/^[wa]/.test(flags) || flags & 1 ? "written" : "file", file));
  watchFiles(["readdir", "opendir"], (folder) => onPath("listing", folder));
  watchFiles(["glob"], (pattern, options) => onPath("glob", path.join(options?.cwd ?? "", pattern)));
  watchFiles(["writeFile", "appendFile", "createWriteStream", "unlink", "rm"], (file) => onPath("written", file));
  watchFiles(["rename", "copyFile"], (_, file) => onPath("written", file));
  watchFiles(["mkdir"], (folder) => onPath("folder", folder));
  for (const name of ["spawn", "spawnSync", "exec", "execSync", "execFile", "execFileSync"]) {
    watch(childProcess, name, (command, ...rest) => onCommand(command, rest));
  }
  Module.syncBuiltinESMExports();

  const resolve = Module._resolveFilename;
  Module._resolveFilename = function (request, parent, ...rest) {
    try {
      return resolve.call(this, request, parent, ...rest);
    } catch (error) {
      guarded(() => /^[./]/.test(request) && onPath("module", path.resolve(parent.path, request)));
      throw error;
    }
  };

  // Only a variable that is not set is looked up in the prototype.
  const onUnset = (target, name) => {
    if (typeof name === "string" && !(name in target)) guarded(() => note("variable", name));
  };
  const prototype = new Proxy(Object.getPrototypeOf(process.env), {
    get: (target, name, receiver) => (onUnset(target, name), Reflect.get(target, name, receiver)),
    has: (target, name) => (onUnset(target, name), name in target),
  });
  Object.setPrototypeOf(process.env, prototype);

  // Jest runs each test file in a context that has its own copy of `process.env`.
  const watchContext = (context) => context?.process?.env && Object.setPrototypeOf(context.process.env, prototype);
  watch(vm.Script.prototype, "runInContext", watchContext);
  watch(vm, "compileFunction", (_code, _parameters, options) => watchContext(options?.parsingContext));
}

if (SANDBOX_WORK && SANDBOX_OUT) install();
