/** @import { Bytes, Inputs, Model as Declared, Outputs, Pixels, Prediction } from "./index.d.ts" */
/** @import { Native } from "./native.js" */

import { QlowerError } from "./error.js";
import { bytesOf } from "./source.js";
import { State } from "./state.js";
import { isSize, named, ordered } from "./tensors.js";

/** @implements {Declared} */
export class Model {
  #native;
  #address;
  #scores;

  /**
   * @param {Native} native
   * @param {number} address
   */
  constructor(native, address) {
    /** @type {Declared & { scores: { output: number, count: number } | null }} */
    const info = JSON.parse(native.json(address), (_, value) => Object.freeze(value));
    this.#native = native;
    this.#address = address;
    this.#scores = info.scores;
    this.inputs = info.inputs;
    this.outputs = info.outputs;
    this.classes = info.classes;
    this.preprocessing = info.preprocessing;
    this.metadata = info.metadata;
    this.state = info.state;
    this.backend = info.backend;
  }

  /**
   * @param {Inputs} inputs
   * @returns {Outputs}
   */
  run(inputs) {
    const [native, tensors, count] = [this.#native, ordered(inputs, this.inputs), this.outputs.length];
    const run = (/** @type {number} */ outputs) =>
      native.call("run", this.#address, native.putTensors(tensors), tensors.length, outputs, count);
    return native.scope(() => named(native.takeTensors(count, "allocated", run), this.outputs));
  }

  /**
   * @param {Bytes | Pixels} image
   * @returns {Outputs}
   */
  prepareImage(image) {
    const [native, file] = [this.#native, bytesOf(image)];
    const { data, width, height } = /** @type {Partial<Pixels>} */ (image ?? {});
    const prepare = (/** @type {number} */ input) => {
      if (file) {
        native.call("prepare_image", this.#address, native.put(file), file.length, input);
      } else if (/^Uint8/.test(data?.[Symbol.toStringTag] ?? "") && data && isSize(width) && isSize(height)) {
        native.call("prepare_pixels", this.#address, native.put(data), data.length, width, height, input);
      } else {
        throw new QlowerError(
          "give an image file's bytes, as from `await file.arrayBuffer()`, or { data, width, height }",
        );
      }
    };
    return native.scope(() => named(native.takeTensors(1, "allocated", prepare), this.inputs));
  }

  /**
   * @param {Outputs} outputs
   * @returns {Prediction[][]}
   */
  top(outputs, count = 5) {
    if (!this.#scores) throw new QlowerError("this model has no output with a row of scores for each sample");
    const [native, { output, count: classes }] = [this.#native, this.#scores];
    const scores = outputs?.[this.outputs[output]?.name ?? ""]?.data;
    if (!(scores instanceof Float32Array) || scores.length % classes || !isSize(count)) {
      throw new QlowerError("give what this model's `run` gave, and a whole number of classes");
    }
    return Array.from({ length: scores.length / classes }, (_, sample) => {
      const row = scores.subarray(sample * classes, (sample + 1) * classes);
      const best = native.scope(() => native.topClasses(this.#address, row, Math.min(count, classes)));
      return best.map(({ index, probability }) => ({ index, name: this.classes[index] ?? null, probability }));
    });
  }

  /**
   * @param {Inputs} fixed
   * @returns {State}
   */
  newState(fixed = {}) {
    const those = (/** @type {boolean} */ areFixed) =>
      this.inputs.filter((port) => (this.state?.fixed.includes(port.name) ?? false) === areFixed);
    const [native, tensors] = [this.#native, ordered(fixed, those(true))];
    const address = native.scope(() =>
      native.ask("state_new", this.#address, native.putTensors(tensors), tensors.length),
    );
    return new State(native, address, { inputs: those(false), outputs: this.outputs });
  }

  free() {
    this.#native.close();
  }
}
