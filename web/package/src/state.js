/** @import { Inputs, Outputs, Port, State as Declared } from "./index.d.ts" */
/** @import { Native } from "./native.js" */

import { QlowerError } from "./error.js";
import { named, ordered } from "./tensors.js";

/** @type {FinalizationRegistry<{ native: Native, address: number }>} */
const forgotten = new FinalizationRegistry(({ native, address }) => release(native, address));

function release(/** @type {Native} */ native, /** @type {number} */ address) {
  if (native.isOpen) native.invoke("state_free", address);
}

/** @implements {Declared} */
export class State {
  #native;
  #address;
  #ports;

  /**
   * @param {Native} native
   * @param {number} address
   * @param {{ inputs: readonly Port[], outputs: readonly Port[] }} ports those of a step
   */
  constructor(native, address, ports) {
    this.#native = native;
    this.#address = address;
    this.#ports = ports;
    forgotten.register(this, { native, address }, this);
  }

  get position() {
    return this.#native.invoke("state_position", this.#own());
  }

  step(/** @type {Inputs} */ inputs) {
    return this.#advance("step", inputs);
  }

  stepLast(/** @type {Inputs} */ inputs) {
    return this.#advance("step_last", inputs);
  }

  reset() {
    this.#native.call("state_reset", this.#own());
  }

  /** @returns {State} */
  clone() {
    const native = this.#native;
    return native.scope(() => new State(native, native.ask("state_clone", this.#own()), this.#ports));
  }

  free() {
    forgotten.unregister(this);
    release(this.#native, this.#address);
    this.#address = 0;
  }

  /**
   * @param {string} call
   * @param {Inputs} inputs
   * @returns {Outputs}
   */
  #advance(call, inputs) {
    const native = this.#native;
    const tensors = ordered(inputs, this.#ports.inputs);
    return native.scope(() => {
      native.call(call, this.#own(), native.putTensors(tensors), tensors.length);
      const output = (/** @type {Port} */ _, /** @type {number} */ index) =>
        native.takeTensors(1, "lent", (place) => native.call("state_output", this.#own(), index, place));
      return named(this.#ports.outputs.flatMap(output), this.#ports.outputs);
    });
  }

  #own() {
    if (!this.#address) throw new QlowerError("this state has been freed; make another with `newState`");
    return this.#address;
  }
}
