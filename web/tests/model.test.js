import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { bits, DEMO, load, nativeHash, picture, project, readNpz, refusal, serve, sha256 } from "./support.js";

const image = (count = 1) => ({
  data: Float32Array.from({ length: count * 784 }, (_, at) => (at % 97) / 97),
  shape: [count, 1, 28, 28],
});

test("every golden file gives its recorded bits", async () => {
  const cases = readdirSync(project("testdata/qmodel"));
  assert.ok(cases.length >= 20);
  for (const name of cases) {
    const file = (file) => project(`testdata/qmodel/${name}/${file}`);
    for (const backend of ["simd128", "reference"]) {
      const model = await load(file("model.qmodel"), { backend });
      assert.equal(model.backend, backend);
      assert.deepEqual(bits(model.run(readNpz(file("input.npz")))), bits(readNpz(file("expected.npz"))), name);
    }
  }
});

test("a picture gets its class, with the command's bits", async () => {
  const model = await load(DEMO);
  assert.deepEqual(model.inputs, [{ name: "image", dtype: "f32", shape: ["batch", 1, 28, 28] }]);
  const outputs = model.run(model.prepareImage(readFileSync(picture("ankle-boot"))));
  assert.equal(sha256(outputs.output.data), nativeHash(DEMO, picture("ankle-boot")));
  const [[best, ...others]] = model.top(outputs);
  assert.deepEqual([best.index, best.name, best.probability > 0.9, others.length], [9, "Ankle boot", true, 4]);
  const grey = model.prepareImage({ data: new Uint8ClampedArray(4 * 30 * 40).fill(255), width: 30, height: 40 });
  assert.deepEqual(grey.image.data, new Float32Array(784).fill(1));
});

test("every kind of source gives the same model", async () => {
  const [bytes, address] = [readFileSync(DEMO), `${await serve(project("demo"))}fashion.qmodel`];
  const shifted = new Uint8Array(bytes.length + 3).subarray(3);
  shifted.set(bytes);
  const expected = bits((await load(DEMO)).run({ image: image() }));
  const file = pathToFileURL(DEMO);
  const { buffer } = new Uint8Array(bytes);
  for (const source of [bytes, shifted, buffer, new Blob([bytes]), file, file.href, address, await fetch(address)]) {
    assert.deepEqual(bits((await load(source)).run({ image: image() })), expected);
  }
  await assert.rejects(load(`${address}x`), refusal(/status 404/, "bad-file"));
});

test("a damaged file or a wrong option is an exception", async () => {
  const bytes = readFileSync(DEMO);
  const flipped = bytes.map((byte, at) => (at === bytes.length - 9 ? byte ^ 1 : byte));
  await assert.rejects(load(flipped), refusal(/checksum/, "bad-file"));
  await assert.rejects(load(bytes.subarray(0, 5000)), refusal(/damaged/, "bad-file"));
  await assert.rejects(load(new Uint8Array()), refusal(/empty/, "bad-file"));
  await assert.rejects(load(project("demo/fashion.pt2")), refusal(/qlower quantize/, "bad-file"));
  await assert.rejects(load("absent.qmodel"), refusal(/absent\.qmodel/, "bad-file"));
  await assert.rejects(load(DEMO, { limits: { nodes: 3 } }), refusal(/nodes/, "bad-file"));
  await assert.rejects(load(7), refusal(/bytes/));
  await assert.rejects(load(DEMO, { threads: 2 }), refusal(/no option "threads"/));
  await assert.rejects(load(DEMO, { backend: "avx2" }), refusal(/simd128/));
  await assert.rejects(load(DEMO, { limits: { nodes: -1 } }), refusal(/whole number/));
});

test("a wrong input is an exception, and the model goes on", async () => {
  const model = await load(DEMO);
  const [good, { data, shape }] = [model.run({ image: image() }), image()];
  const expected = bits(good);
  for (const [inputs, pattern] of [
    [undefined, /\["image"\]/],
    [data, /\["image"\]/],
    [{ x: image() }, /got \["x"\]/],
    [{ image: data }, /data, shape/],
    [{ image: { data, shape: [1, 1, 14, 56] } }, /28/],
    [{ image: { data, shape: [1, 784] } }, /28/],
    [{ image: { data, shape: [2, 1, 28, 28] } }, /image/],
    [{ image: { data, shape: [2 ** 32 + 1, 1, 28, 28] } }, /whole numbers/],
    [{ image: { data: new Float32Array(), shape: [2 ** 30, 1, 28, 28] } }, /image/],
    [{ image: { data: new Float64Array(784), shape } }, /Float64Array.*Float32Array/],
    [{ image: { data: Array(784).fill("1"), shape } }, /element 0/],
  ]) {
    assert.throws(() => model.run(inputs), refusal(pattern));
  }
  assert.throws(() => model.prepareImage(readFileSync(picture("bag")).subarray(0, 99)), refusal(/the image/));
  assert.throws(() => model.prepareImage("bag.png"), refusal(/bytes/));
  assert.deepEqual(bits(model.run({ image: { data: [...data], shape } })), expected);

  // Memory grows here, which must not take the first result with it.
  assert.equal(model.top(model.run({ image: image(3000) }), 1).length, 3000);
  assert.deepEqual(model.run({ image: image(0) }).output.shape, [0, 10]);
  assert.deepEqual(bits(good), expected);
  model.free();
  assert.throws(() => model.run({ image: image() }), refusal(/freed/));
});

test("calls and refusals leave no memory behind", async (context) => {
  const instantiate = context.mock.method(WebAssembly, "instantiate");
  const [model, bag, large] = [await load(DEMO), readFileSync(picture("bag")), image(100).data];
  const { memory } = (await instantiate.mock.calls.at(-1).result).exports;
  const sizeAfter = (calls) => {
    for (let call = 0; call < calls; call++) {
      model.top(model.run(model.prepareImage(bag)));
      assert.throws(() => model.run({ image: { data: large, shape: [1] } }));
    }
    return memory.buffer.byteLength;
  };
  assert.equal(sizeAfter(20), sizeAfter(500));
});

test("a sequence gives its recorded bits however it is cut", async () => {
  const file = (file) => project(`testdata/qmodel/state/${file}`);
  const [model, { memory, ids }] = [await load(file("model.qmodel")), readNpz(file("input.npz"))];
  const [[name, { data: whole }]] = Object.entries(readNpz(file("expected.npz")));
  const [all, row] = [[...ids.data].map(Number), whole.length / ids.data.length];
  const tokens = (data) => ({ ids: { data, shape: [1, data.length] } });

  assert.throws(() => model.newState(), refusal(/memory/));
  const state = model.newState({ memory });
  assert.deepEqual(state.step(tokens(all.slice(0, 1)))[name].data, whole.slice(0, row));
  assert.throws(() => state.step(tokens(Array(model.state.context).fill(0))), refusal(/context/));
  assert.throws(() => state.step(tokens([0.5])), refusal(/no i64/));
  const copy = state.clone();
  assert.deepEqual(state.step(tokens(all.slice(1)))[name].data, whole.slice(row));
  assert.deepEqual([state.position, copy.position], [all.length, 1]);
  assert.deepEqual(copy.stepLast(tokens(all.slice(1)))[name].data, whole.slice(-row));
  state.reset();
  assert.deepEqual(state.step({ ids })[name].data, whole);
  state.free();
  state.free();
  assert.throws(() => state.reset(), refusal(/freed/));
});
