// From what a user names to its bytes.

import { QlowerError } from "./error.js";

/**
 * @param {unknown} value
 * @returns {Uint8Array<ArrayBuffer> | undefined}
 */
export function bytesOf(value) {
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(/** @type {ArrayBuffer} */ (value.buffer), value.byteOffset, value.byteLength);
  }
  // Unlike `instanceof`, this holds for the buffers of another frame.
  const isBuffer = /ArrayBuffer]$/.test(Object.prototype.toString.call(value));
  return isBuffer ? new Uint8Array(/** @type {ArrayBuffer} */ (value)) : undefined;
}

/**
 * @param {import("./index.d.ts").Source} source
 * @returns {Promise<Uint8Array<ArrayBuffer>>}
 */
export async function read(source) {
  if (typeof source === "string" || source instanceof URL) {
    try {
      return await readFrom(source);
    } catch (cause) {
      throw new QlowerError(`cannot read ${source}: ${/** @type {Error} */ (cause).message}`, "bad-file", { cause });
    }
  }
  if (source instanceof Response && !source.ok) {
    throw new QlowerError(`the server answered with status ${source.status}; check the address`, "bad-file");
  }
  const bytes = bytesOf(source instanceof Blob || source instanceof Response ? await source.arrayBuffer() : source);
  if (!bytes) throw new QlowerError("give a file's bytes, a Blob, a Response, a URL or a path");
  return bytes;
}

/**
 * @param {string | URL} address
 * @returns {Promise<Uint8Array<ArrayBuffer>>}
 */
async function readFrom(address) {
  // Bundlers leave this alone, where they would try to follow an import.
  const files = globalThis.process?.getBuiltinModule?.("node:fs/promises");
  if (!files || /^(https?|data|blob):/i.test(String(address))) return read(await fetch(address));
  return files.readFile(/^file:/i.test(String(address)) ? new URL(address) : address);
}
