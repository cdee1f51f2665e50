// The C API of `qlower.h` in an instance of the WebAssembly module, where a pointer and a `size_t` are 32-bit words.

/** @import { DType, Options, Prediction, Tensor } from "./index.d.ts" */

import { QlowerError } from "./error.js";
import { bytesOf } from "./source.js";
import { ARRAYS, MAX_RANK } from "./tensors.js";

const DTYPES = /** @type {DType[]} */ (Object.keys(ARRAYS));
// Places in structs, in words.
const TENSOR = { dtype: 0, rank: 1, shape: 2, data: 2 + MAX_RANK, size: 3 + MAX_RANK, words: 5 + MAX_RANK };
const PREDICTION_WORDS = 3;
const INFO_JSON = 12;
/** @type {Record<number, QlowerError["code"]>} */
const CODES = { 2: "bad-file", 4: "internal" };

/** Each model has its own, so its memory goes when it does, and no fault of one reaches another. */
export class Native {
  /** @type {WebAssembly.Exports | undefined} */
  #exports;
  /** What the running `scope` frees at its end. @type {number[]} */
  #borrowed = [];

  /** @param {WebAssembly.Instance} instance */
  constructor(instance) {
    this.#exports = instance.exports;
  }

  get isOpen() {
    return this.#exports !== undefined;
  }

  close() {
    this.#exports = undefined;
  }

  /**
   * @param {string} name without `qlower_`
   * @param {number[]} words
   * @returns {number}
   */
  invoke(name, ...words) {
    const exported = /** @type {(...words: number[]) => number} */ (this.#open()[`qlower_${name}`]);
    try {
      return exported(...words) >>> 0;
    } catch (cause) {
      const message = name === "last_error" ? "" : this.text(this.invoke("last_error"));
      // A trap leaves the library's memory in any state.
      this.close();
      const reason = message.startsWith("a fault")
        ? message
        : "qlower ran out of memory, of which WebAssembly has 4 GiB";
      throw new QlowerError(`${reason}; load the model again`, "internal", { cause });
    }
  }

  /**
   * As `invoke`, for a function that gives a status.
   * @param {string} name
   * @param {number[]} words
   */
  call(name, ...words) {
    const status = this.invoke(name, ...words);
    if (status) throw new QlowerError(this.text(this.invoke("last_error")), CODES[status]);
  }

  /**
   * The same, where a last argument receives the result.
   * @param {string} name
   * @param {number[]} words
   * @returns {number}
   */
  ask(name, ...words) {
    const place = this.putWords([0]);
    this.call(name, ...words, place);
    return this.#word(place);
  }

  /**
   * Runs `work`, and then frees all that was put into memory meanwhile.
   * @template T
   * @param {() => T} work
   * @returns {T}
   */
  scope(work) {
    const outer = this.#borrowed.length;
    try {
      return work();
    } finally {
      for (const address of this.#borrowed.splice(outer)) if (this.isOpen) this.invoke("free", address);
    }
  }

  /**
   * @param {ArrayBufferView} content
   * @returns {number}
   */
  put(content) {
    const size = content.byteLength;
    const address = size < 2 ** 31 ? this.invoke("alloc", size) : 0;
    if (!address) throw new QlowerError(`WebAssembly has no room for ${size} bytes; use a smaller model or input`);
    this.#borrowed.push(address);
    new Uint8Array(this.#memory()).set(bytesOf(content) ?? [], address);
    return address;
  }

  /**
   * @param {number[]} words
   * @returns {number}
   */
  putWords(words) {
    return this.put(new Uint32Array(words));
  }

  /**
   * @param {Options} options
   * @returns {number}
   */
  putOptions({ backend, compact, loop, limits }) {
    const text = (/** @type {string} */ text) => this.put(new TextEncoder().encode(`${text}\0`));
    const entries = Object.entries(limits ?? {}).map(([name, value]) => {
      if (!(Number.isSafeInteger(value) && value >= 0))
        throw new QlowerError(`the limit ${name} must be a whole number`);
      return [text(name), 0, value % 2 ** 32, Math.floor(value / 2 ** 32)];
    });
    const flags = (compact ? 1 : 0) | (loop ? 1 << 8 : 0);
    return this.putWords([1, backend ? text(backend) : 0, flags, this.putWords(entries.flat()), entries.length]);
  }

  /**
   * @param {(Tensor & { dtype: DType })[]} tensors
   * @returns {number}
   */
  putTensors(tensors) {
    const words = new Uint32Array(tensors.length * TENSOR.words);
    for (const [index, { dtype, shape, data }] of tensors.entries()) {
      words.set([DTYPES.indexOf(dtype) + 1, shape.length, ...shape], index * TENSOR.words);
      words.set([this.put(data), data.byteLength], index * TENSOR.words + TENSOR.data);
    }
    return this.put(words);
  }

  /**
   * Copies of the tensors that `fill` describes at the address that it is given.
   * @param {number} count
   * @param {"allocated" | "lent"} ownership
   * @param {(address: number) => void} fill
   * @returns {Tensor[]}
   */
  takeTensors(count, ownership, fill) {
    const first = this.put(new Uint32Array(count * TENSOR.words));
    fill(first);
    const places = Array.from({ length: count }, (_, index) => first + 4 * TENSOR.words * index);
    if (ownership === "allocated") this.#borrowed.push(...places.map((place) => this.#word(place, TENSOR.data)));
    return places.map((place) => {
      const array = ARRAYS[/** @type {DType} */ (DTYPES[this.#word(place, TENSOR.dtype) - 1])];
      const length = this.#word(place, TENSOR.size) / array.BYTES_PER_ELEMENT;
      const shape = new Uint32Array(this.#memory(), place + 4 * TENSOR.shape, this.#word(place, TENSOR.rank));
      return { data: new array(this.#memory(), this.#word(place, TENSOR.data), length).slice(), shape: [...shape] };
    });
  }

  /**
   * @param {number} model
   * @param {Float32Array} scores
   * @param {number} count
   * @returns {Omit<Prediction, "name">[]}
   */
  topClasses(model, scores, count) {
    const best = this.put(new Uint32Array(count * PREDICTION_WORDS));
    const length = this.ask("top_classes", model, this.put(scores), scores.length, best, count);
    return Array.from({ length }, (_, rank) => ({
      index: this.#word(best, rank * PREDICTION_WORDS),
      probability: new DataView(this.#memory(), best).getFloat32(4 * (rank * PREDICTION_WORDS + 2), true),
    }));
  }

  /**
   * @param {number} model
   * @returns {string}
   */
  json(model) {
    return this.text(this.#word(this.invoke("model_info", model), INFO_JSON));
  }

  /**
   * @param {number} address
   * @returns {string}
   */
  text(address) {
    const rest = new Uint8Array(this.#memory(), address);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  }

  #word(/** @type {number} */ address, index = 0) {
    return new DataView(this.#memory()).getUint32(address + 4 * index, true);
  }

  /** Any call may grow the memory, which empties all views of it. */
  #memory() {
    return /** @type {WebAssembly.Memory} */ (this.#open().memory).buffer;
  }

  #open() {
    if (!this.#exports) throw new QlowerError("this model has been freed; load it again");
    return this.#exports;
  }
}
