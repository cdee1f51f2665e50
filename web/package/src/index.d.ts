/** The type of a tensor's elements. */
export type DType = "f32" | "i8" | "u8" | "i32" | "i64" | "bool";

/** A tensor's elements. Booleans are bytes, 0 or 1. */
export type Elements = Float32Array | Int8Array | Uint8Array | Int32Array | BigInt64Array;

/** A row-major array. Its memory is its own, and no later call changes it. */
export interface Tensor {
  data: Elements;
  shape: number[];
}

/** Has the typed array of the input's type, or a plain array of values that fit it. */
export interface InputTensor {
  data: Elements | Uint8ClampedArray | readonly (number | bigint | boolean)[];
  shape: readonly number[];
}

/** By the names of the model's inputs. */
export type Inputs = Readonly<Record<string, InputTensor>>;

/** By the names of the model's outputs. */
export type Outputs = Record<string, Tensor>;

/** An input or an output. An axis that each run decides has a name in place of a length. */
export interface Port {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly (number | string)[];
}

/** One class of one sample. */
export interface Prediction {
  index: number;
  /** Null if the file has no names. */
  name: string | null;
  probability: number;
}

/** Rows of grey, RGB or RGBA bytes with no gaps, as in a canvas's `ImageData`. */
export interface Pixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
}

/** How pictures become the model's input. A size is the shorter side, or a height and a width. */
export interface Preprocessing {
  readonly mean: readonly number[] | null;
  readonly std: readonly number[] | null;
  readonly raw_pixels: boolean;
  readonly resize: number | readonly [number, number] | null;
  readonly crop: number | readonly [number, number] | null;
  readonly interpolation: "bilinear" | "bicubic" | null;
}

export type Bytes = ArrayBuffer | SharedArrayBuffer | ArrayBufferView;

/** A file's content or its URL. In Node, a string that is no URL is a path. */
export type Source = Bytes | Blob | Response | URL | string;

export type Limit = "file_bytes" | "unpacked_bytes" | "header_bytes" | "nodes" | "rank" | "nesting" | "max_arena_bytes";

export interface Options {
  /** `reference` is the slow definition that the default is tested against. */
  backend?: "simd128" | "reference";
  /** Saves memory at some cost in speed. */
  compact?: boolean;
  /** Cuts any number of samples into runs of a fixed batch, which changes the results where samples are mixed. */
  loop?: boolean;
  /** Bounds on what the file and its runs may demand. */
  limits?: Partial<Record<Limit, number>>;
  /** `qlower/qlower.wasm`, where a bundler has not kept it beside the script. Later calls reuse it. */
  wasm?: Source;
}

/** A model that is ready to run. Its calls block their thread, so in a page keep it in a worker. */
export interface Model {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** The names of its classes by number, or none. */
  readonly classes: readonly string[];
  readonly preprocessing: Preprocessing | null;
  readonly metadata: Readonly<Record<string, string>>;
  /** Null unless it keeps state. Then the inputs that go to `newState`, and the most positions in a sequence. */
  readonly state: { readonly fixed: readonly string[]; readonly context: number | null } | null;
  readonly backend: string;

  /** Computes all outputs. The first axis counts samples. */
  run(inputs: Inputs): Outputs;
  /** The inputs for one picture, by the model's preprocessing: a JPEG, PNG, BMP or WebP file's content, or pixels. */
  prepareImage(image: Bytes | Pixels): Record<string, Tensor>;
  /** The likeliest classes of each sample, the best first: five unless you give a `count`. */
  top(outputs: Outputs, count?: number): Prediction[][];
  /** Starts a sequence. */
  newState(fixed?: Inputs): State;
  /** Lets go of its memory and that of its states, without waiting for the last reference to go. */
  free(): void;
}

/** What one sequence has left behind, such as a key-value cache. */
export interface State {
  /** The positions so far, such as tokens; for a model without a context, the steps. */
  readonly position: number;

  /** Takes the next part of the sequence: the inputs that are not fixed. */
  step(inputs: Inputs): Outputs;
  /** The same, where outputs keep only the last position, which is quicker for a prompt. */
  stepLast(inputs: Inputs): Outputs;
  reset(): void;
  /** A copy that goes on by itself. */
  clone(): State;
  /** Returns its memory to the model at once. Otherwise the garbage collector does, at some time. */
  free(): void;
}

/** The message names the cause and the way out. Unless the code is `internal`, the model can still be used. */
export class QlowerError extends Error {
  readonly code: "refused" | "bad-file" | "internal";
}

/** Reads a `.qmodel`, and packs its weights. */
export function load(source: Source, options?: Options): Promise<Model>;
