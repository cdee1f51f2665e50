/** @import { Tensor } from "qlower" */

const ARRAYS = { f4: Float32Array, i1: Int8Array, u1: Uint8Array, b1: Uint8Array, i4: Int32Array, i8: BigInt64Array };

/**
 * A `.npy` as qlower writes it: version 1, little-endian and row-major.
 * @param {Uint8Array} bytes
 * @returns {Tensor}
 */
export function readNpy(bytes) {
  const start = 10 + new DataView(bytes.buffer, bytes.byteOffset).getUint16(8, true);
  const header = new TextDecoder().decode(bytes.subarray(10, start));
  const [, type, sizes = ""] = /'[<|](\w+)'.*False.*\((.*)\)/.exec(header) ?? [];
  const array = ARRAYS[/** @type {keyof typeof ARRAYS} */ (type)];
  return {
    data: new array(new Uint8Array(bytes.subarray(start)).buffer),
    shape: (sizes.match(/\d+/g) ?? []).map(Number),
  };
}
