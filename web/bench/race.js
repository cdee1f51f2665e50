// Times the npm package beside onnxruntime-web, in Node and in Chromium, and prints the hash of qlower's output in each.
//
//   npm install --no-save onnxruntime-web
//   node bench/race.js PICTURE MODEL.qmodel FLOAT.onnx INT8.onnx

import { resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { launch } from "./chromium.js";
import { rounds } from "./rounds.js";

const [picture, model, ...peers] = process.argv.slice(2).map((path) => pathToFileURL(path).href);
if (!picture || !model) throw new Error("usage: node race.js PICTURE MODEL.qmodel FLOAT.onnx INT8.onnx");
const target = resolve(import.meta.dirname, "../..", process.env.CARGO_TARGET_DIR ?? "target");
const qlower = pathToFileURL(resolve(target, "npm/src/index.js")).href;
const files = { qlower, ort: import.meta.resolve("onnxruntime-web"), picture, model, peers };

/**
 * @param {string} engine
 * @param {Awaited<ReturnType<typeof rounds>>} result
 */
function print(engine, { times: [own = 0, ...others], hash }) {
  const cells = [own, ...others].map((time) => time.toPrecision(3));
  console.log(`| ${[engine, ...cells, `${(Math.min(...others) / own).toFixed(2)}x`, hash].join(" | ")} |`);
}

print(`Node ${process.versions.node}`, await rounds(files));

const [browser, origin] = [await launch(), "http://localhost/"];
const page = await browser.newPage();
// No server listens there: the browser is handed the files. Isolation gives it a fine clock.
const headers = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
await page.route("**", (route) => {
  const path = route.request().url().slice(origin.length);
  return route.fulfill(path ? { path: fileURLToPath(`file:///${path}`) } : { contentType: "text/html", headers });
});
await page.goto(origin);
const forBrowsers = { ...files, ort: import.meta.resolve("onnxruntime-web/wasm") };
const served = JSON.parse(JSON.stringify(forBrowsers).replaceAll("file:///", origin));
print(`Chromium ${browser.version()}`, await page.evaluate(rounds, served));
await browser.close();
