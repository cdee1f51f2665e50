export class QlowerError extends Error {
  /** @override */
  name = "QlowerError";

  /**
   * @param {string} message
   * @param {import("./index.d.ts").QlowerError["code"]} code
   * @param {ErrorOptions} [options]
   */
  constructor(message, code = "refused", options = {}) {
    super(message, options);
    this.code = code;
  }
}
