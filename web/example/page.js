// Takes files from the user, and shows what the worker makes of them.

/** @import { Reply, Request, Result } from "./worker.js" */

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const preview = /** @type {HTMLImageElement} */ (element("preview"));
const chooser = /** @type {HTMLInputElement} */ (element("files"));

const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
const workerFailed = new Promise((resolve) => {
  worker.onerror = () => resolve({ error: "the worker did not start; serve this folder over HTTP" });
});

/** @type {File | undefined} */
let picture;
let queue = Promise.resolve();

/**
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
async function ask(request) {
  const answered = new Promise((resolve) => {
    worker.onmessage = (event) => resolve(event.data);
  });
  worker.postMessage(request);
  const reply = await Promise.race([answered, workerFailed]);
  if (reply.error) throw new Error(reply.error);
  return reply;
}

/** @param {Result} [result] */
function show(result) {
  const rows = (result?.best ?? []).map(({ index, name, probability }) => {
    const row = document.createElement("li");
    const cell = (/** @type {string} */ textContent) => Object.assign(document.createElement("span"), { textContent });
    const bar = Object.assign(document.createElement("progress"), { value: probability });
    row.append(cell(name ?? `class ${index}`), cell(`${(100 * probability).toFixed(1)}%`), bar);
    return row;
  });
  const ms = (/** @type {number} */ time) => `${Number(time.toPrecision(3))} ms`;
  element("classes").replaceChildren(...rows);
  element("time").textContent = result ? `${ms(result.runMs)} to run, ${ms(result.prepareMs)} to read the picture` : "";
  element("hash").textContent = result?.hash ?? "";
}

/**
 * @param {File[]} files
 * @param {boolean} isOwn whether a model among them is the user's
 */
async function use(files, isOwn) {
  const isModel = (/** @type {File} */ file) => /\.(qmodel|pt2|onnx)$/i.test(file.name);
  const [models, pictures] = [files.filter(isModel), files.filter((file) => !isModel(file))];
  if (models.length > 1 || pictures.length > 1) throw new Error("give one picture, one model, or one of each");
  if (models[0]) {
    element("model").textContent = (await ask({ model: models[0] })).model ?? "";
    element("samples").hidden = isOwn;
  }
  if (pictures[0]) {
    picture = pictures[0];
    URL.revokeObjectURL(preview.src);
    Object.assign(preview, { src: URL.createObjectURL(picture), hidden: false });
    element("picture").textContent = picture.name;
  }
  try {
    if (picture) show((await ask({ picture })).result);
  } catch (error) {
    show();
    throw error;
  }
}

/**
 * One at a time, so that a result is always that of the model and the picture on show.
 * @param {File[] | string} source files of the user's, or the address of one of the page's
 */
function take(source) {
  queue = queue.then(async () => {
    document.body.ariaBusy = "true";
    try {
      await (typeof source === "string" ? use([await download(source)], false) : use(source, true));
      element("error").hidden = true;
    } catch (error) {
      Object.assign(element("error"), { textContent: /** @type {Error} */ (error).message, hidden: false });
    }
    document.body.ariaBusy = "false";
  });
}

/**
 * @param {string} address
 * @returns {Promise<File>}
 */
async function download(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(`${address} is missing; \`cargo xtask wasm\` writes the whole page`);
  return new File([await response.blob()], address.split("/").pop() ?? "");
}

for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  addEventListener(type, (event) => {
    event.preventDefault();
    element("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") take([...(event.dataTransfer?.files ?? [])]);
  });
}
chooser.onchange = () => {
  take([...(chooser.files ?? [])]);
  // The same file may be chosen again, once it has changed.
  chooser.value = "";
};
preview.onerror = () => {
  preview.hidden = true;
};
for (const button of element("samples").querySelectorAll("button")) {
  button.onclick = () => take(button.querySelector("img")?.src ?? "");
}
take("fashion.qmodel");
