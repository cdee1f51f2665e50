import { QlowerError } from "./error.js";
import { Model } from "./model.js";
import { Native } from "./native.js";
import { read } from "./source.js";

export { QlowerError };

const OPTIONS = ["backend", "compact", "loop", "limits", "wasm"];

/** @type {Promise<WebAssembly.Module> | undefined} */
let compiled;

/**
 * @param {import("./index.d.ts").Source} source
 * @returns {Promise<WebAssembly.Module>}
 */
async function compile(source) {
  try {
    return await WebAssembly.compile(await read(source));
  } catch (cause) {
    compiled = undefined;
    throw new QlowerError(
      `qlower.wasm did not start (${/** @type {Error} */ (cause).message}); if a bundler has moved it, give its URL ` +
        "as the option `wasm`. A page must allow 'wasm-unsafe-eval', and the engine must have SIMD",
      "refused",
      { cause },
    );
  }
}

/** @type {typeof import("./index.d.ts").load} */
export async function load(source, options = {}) {
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown)
    throw new QlowerError(`there is no option ${JSON.stringify(unknown)}; choose from ${OPTIONS.join(", ")}`);
  compiled ??= compile(options.wasm ?? new URL("./qlower.wasm", import.meta.url));
  const [module, file] = await Promise.all([compiled, read(source)]);
  const native = new Native(await WebAssembly.instantiate(module));
  const address = native.scope(() =>
    native.ask("load_memory", native.put(file), file.length, native.putOptions(options)),
  );
  return new Model(native, address);
}
