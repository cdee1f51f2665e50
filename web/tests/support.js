// These tests need what `cargo xtask wasm` writes, and the command in $QLOWER, by default the debug build.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { unzipSync } from "fflate";
import sirv from "sirv";
import { readNpy } from "../bench/npy.js";

export { launch } from "../bench/chromium.js";

export const project = (path) => resolve(import.meta.dirname, "../..", path);
export const built = (path) => join(project(process.env.CARGO_TARGET_DIR ?? "target"), path);
export const { load, QlowerError } = await import(pathToFileURL(built("npm/src/index.js")));
export const DEMO = project("demo/fashion.qmodel");
export const picture = (name) => project(`demo/pictures/${name}.png`);

export const scratch = mkdtempSync(join(tmpdir(), "qlower-"));
after(() => rmSync(scratch, { recursive: true }));

export function qlower(...words) {
  return execFileSync(process.env.QLOWER ?? built("debug/qlower"), words, { stdio: "pipe" });
}

export function readNpz(path) {
  const members = Object.entries(unzipSync(readFileSync(path)));
  return Object.fromEntries(members.map(([name, bytes]) => [name.slice(0, -".npy".length), readNpy(bytes)]));
}

/** NaN and the sign of zero count. */
export function bits(tensors) {
  const entry = ([name, { shape, data }]) => [name, { shape, type: data.constructor.name, hash: sha256(data) }];
  return Object.fromEntries(Object.entries(tensors).map(entry));
}

export const sha256 = (data) => createHash("sha256").update(data).digest("hex");

/** That of the native command's output. */
export const nativeHash = (model, file) => sha256(readNpy(qlower("run", model, "--input", file, "-o", "-")).data);

export function refusal(pattern, code = "refused") {
  return (error) => {
    assert.ok(error instanceof QlowerError, error);
    assert.match(error.message, pattern);
    assert.equal(error.code, code);
    return true;
  };
}

/** Gives the address of a folder, until the tests end. */
export async function serve(folder) {
  const server = createServer(sirv(folder)).unref();
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  return `http://127.0.0.1:${server.address().port}/`;
}
