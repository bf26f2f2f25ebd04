// A setup file that has Vitest's workers record what each test calls.
import { createRequire } from "node:module";
import { afterEach } from "vitest";

const { record } = createRequire(`${process.env.SANDBOX_TOOLS}/`)("./tracer.cjs");

const titles = (task) => (task && !task.filepath ? [...titles(task.suite), task.name] : []);

afterEach(({ task }) => record(task.file.filepath, titles(task)));
