// Holds the model, so that the page never waits for it.

/** @import { Model, Outputs, Prediction } from "qlower" */

/** @typedef {{ model: File } | { picture: File }} Request */
/** @typedef {{ best: Prediction[], prepareMs: number, runMs: number, hash: string }} Result */
/** @typedef {{ model?: string, result?: Result, error?: string }} Reply */

import { load } from "./package/src/index.js";

/** The engine optimizes the code as it runs, so a short run is repeated for this long, and the quickest is shown. */
const TIMING_MS = 200;

/** @type {Model | undefined} */
let model;

/**
 * @param {File} file
 * @returns {Promise<Reply>}
 */
async function open(file) {
  const loaded = await load(file);
  // One that takes no pictures is refused here, and the one before it stays.
  loaded.prepareImage({ data: new Uint8Array(1), width: 1, height: 1 });
  model?.free();
  model = loaded;
  const shapes = model.inputs.map((port) => port.shape.slice(1).join("×"));
  return { model: `${file.name}: ${(file.size / 1e6).toFixed(2)} MB, takes ${shapes}` };
}

/**
 * @param {File} file
 * @returns {Promise<Reply>}
 */
async function classify(file) {
  if (!model) throw new Error("drop a .qmodel first");
  const bytes = await file.arrayBuffer();
  const start = performance.now();
  const inputs = model.prepareImage(bytes);
  const prepared = performance.now();
  let [outputs, runMs, runs] = [model.run(inputs), performance.now() - prepared, 1];
  // Browsers round their clocks, so quick runs are timed in ever longer rounds.
  while (performance.now() - prepared < TIMING_MS) {
    const before = performance.now();
    for (let run = 0; run < runs; run++) outputs = model.run(inputs);
    const passed = performance.now() - before;
    if (passed < 10) runs *= 2;
    else runMs = Math.min(runMs || Infinity, passed / runs);
  }
  return {
    result: { best: model.top(outputs)[0] ?? [], prepareMs: prepared - start, runMs, hash: await hash(outputs) },
  };
}

/**
 * @param {Outputs} outputs
 * @returns {Promise<string>}
 */
async function hash(outputs) {
  if (!crypto.subtle) return "browsers compute this only over HTTPS or on localhost";
  const parts = (model?.outputs ?? []).map(({ name }) => /** @type {BlobPart} */ (outputs[name]?.data));
  const digest = await crypto.subtle.digest("SHA-256", await new Blob(parts).arrayBuffer());
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

self.onmessage = async (/** @type {MessageEvent<Request>} */ { data }) => {
  const [work, file] = "model" in data ? [open, data.model] : [classify, data.picture];
  postMessage(await work(file).catch((error) => ({ error: `${file.name}: ${error.message}` })));
};
