/**
 * The median milliseconds of qlower and of each ONNX file, on one thread, in interleaved rounds. A browser is sent this
 * function's text, so it uses nothing outside itself.
 * @param {{ qlower: string, ort: string, picture: string, model: string, peers: string[] }} files URLs
 * @returns {Promise<{ times: number[], hash: string }>}
 */
export async function rounds(files) {
  const [WARM_UP_MS, ROUNDS, ROUND_MS] = [1500, 10, 200];
  const disk = globalThis.process?.getBuiltinModule("node:fs");
  const read = async (/** @type {string} */ url) =>
    new Uint8Array(disk?.readFileSync(new URL(url)) ?? (await (await fetch(url)).arrayBuffer()));

  /** @type {import("qlower").Model} */
  const model = await (await import(files.qlower)).load(files.model);
  const inputs = model.prepareImage(await read(files.picture));
  /** @type {(() => unknown)[]} */
  const engines = [() => model.run(inputs)];
  const ort = await import(files.ort);
  ort.env.wasm.numThreads = 1;
  for (const peer of files.peers) {
    const [session, [input]] = [await ort.InferenceSession.create(await read(peer)), Object.values(inputs)];
    const feeds = { [session.inputNames[0]]: new ort.Tensor(input?.data, input?.shape) };
    engines.push(() => session.run(feeds));
  }

  const timed = engines.map((run) => ({ run, times: /** @type {number[]} */ ([]) }));
  for (let round = 0; round <= ROUNDS; round++) {
    for (const { run, times } of timed) {
      for (const end = performance.now() + (round ? ROUND_MS : WARM_UP_MS); performance.now() < end; ) {
        const start = performance.now();
        await run();
        if (round) times.push(performance.now() - start);
      }
    }
  }
  const outputs = new Blob(Object.values(model.run(inputs)).map(({ data }) => /** @type {BlobPart} */ (data)));
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await outputs.arrayBuffer()));
  return {
    times: timed.map(({ times }) => times.sort((a, b) => a - b)[times.length >> 1] ?? 0),
    hash: Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join(""),
  };
}
