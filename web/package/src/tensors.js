// Checks the JavaScript types of inputs. Whether they suit the model is the library's to say.

/** @import { DType, InputTensor, Inputs, Port, Tensor } from "./index.d.ts" */

import { QlowerError } from "./error.js";

/** In the order of their numbers in `qlower.h`. */
export const ARRAYS = {
  f32: Float32Array,
  i8: Int8Array,
  u8: Uint8Array,
  i32: Int32Array,
  i64: BigInt64Array,
  bool: Uint8Array,
};
export const MAX_RANK = 32;

/**
 * Whether a number survives the way into a `size_t`.
 * @param {unknown} value
 * @returns {value is number}
 */
export function isSize(value) {
  return typeof value === "number" && value >>> 0 === value;
}

/**
 * The tensor for each port, in order.
 * @param {Inputs} inputs
 * @param {readonly Port[]} ports
 * @returns {(Tensor & { dtype: DType })[]}
 */
export function ordered(inputs, ports) {
  const given = typeof inputs === "object" && inputs && !ArrayBuffer.isView(inputs) ? Object.keys(inputs) : [];
  if (given.length !== ports.length || !ports.every((port) => Object.hasOwn(inputs, port.name))) {
    const names = JSON.stringify(ports.map((port) => port.name));
    throw new QlowerError(
      `this call takes the inputs ${names}, but got ${JSON.stringify(given.slice(0, 20))}; give { name: { data, shape } }`,
    );
  }
  return ports.map((port) => checked(inputs[port.name], port));
}

/**
 * @param {Tensor[]} tensors
 * @param {readonly Port[]} ports
 * @returns {Record<string, Tensor>}
 */
export function named(tensors, ports) {
  return Object.fromEntries(tensors.map((tensor, index) => [ports[index]?.name, tensor]));
}

/**
 * @param {InputTensor | undefined} tensor
 * @param {Port} port
 * @returns {Tensor & { dtype: DType }}
 */
function checked(tensor, { name, dtype }) {
  const refusal = (/** @type {string} */ problem) => new QlowerError(`input ${JSON.stringify(name)}: ${problem}`);
  const shape = Array.isArray(tensor?.shape) && tensor.shape.length <= MAX_RANK ? [...tensor.shape] : undefined;
  if (!tensor || !shape?.every(isSize)) {
    throw refusal(`give { data, shape }, where shape is an array of up to ${MAX_RANK} whole numbers`);
  }
  const { data } = tensor;
  const wanted = ARRAYS[dtype];
  if (Array.isArray(data)) {
    const converted = new wanted(data.length);
    for (const [index, value] of data.entries()) {
      if (!store(converted, index, value, dtype))
        throw refusal(`element ${index} is ${String(value)}, which is no ${dtype}`);
    }
    return { dtype, shape, data: converted };
  }
  const kind = ArrayBuffer.isView(data) ? data[Symbol.toStringTag].replace("Clamped", "") : typeof data;
  if (kind !== wanted.name) throw refusal(`its data is ${kind}, but the model takes ${wanted.name}, or a plain array`);
  return { dtype, shape, data: /** @type {Tensor["data"]} */ (data) };
}

/**
 * Whether the element is then the value, or for a float the nearest to it.
 * @param {Record<number, number | bigint>} elements
 * @param {number} index
 * @param {unknown} value
 * @param {DType} dtype
 * @returns {boolean}
 */
function store(elements, index, value, dtype) {
  if (typeof value !== "number" && typeof value !== "bigint" && typeof value !== "boolean") return false;
  if (dtype === "i64" && typeof value === "number" && !Number.isSafeInteger(value)) return false;
  const exact = dtype === "i64" ? BigInt(value) : Number(value);
  elements[index] = exact;
  return dtype === "f32" || elements[index] === exact;
}
