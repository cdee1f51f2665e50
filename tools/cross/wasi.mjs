// Runs a WASI program with this process's files, arguments and environment: node wasi.mjs PROGRAM ARGUMENTS...

import { readFile } from "node:fs/promises";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, env: process.env, preopens: { "/": "/" } });
const module = await WebAssembly.compile(await readFile(args[0] ?? ""));
// Debian's C library lacks a few functions that Rust's names, such as those for threads.
const missing = (/** @type {string} */ name) => () => {
  throw new Error(`the C library lacks ${name}`);
};
const env = Object.fromEntries(WebAssembly.Module.imports(module).map(({ name }) => [name, missing(name)]));
const instance = await WebAssembly.instantiate(module, { ...wasi.getImportObject(), env });
process.exitCode = wasi.start(instance);
