// The package as others get it: packed, and installed into a project outside the checkout.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { build } from "vite";
import { built, DEMO, launch, project, scratch, serve } from "./support.js";

const run = (program, ...words) => execFileSync(program, words, { cwd: scratch, encoding: "utf8" }).trim();
const write = (name, text) => writeFileSync(join(scratch, name), text);

write("package.json", '{ "type": "module" }');
run("npm", "install", "--offline", "--no-audit", run("npm", "pack", "--silent", built("npm")));
mkdirSync(join(scratch, "public"));
for (const [from, to] of [
  [DEMO, "fashion.qmodel"],
  [project("demo/pictures/bag.png"), "photo.png"],
]) {
  for (const folder of ["", "public"]) copyFileSync(from, join(scratch, folder, to));
}

test("the module is under 1 MB compressed, and imports nothing", () => {
  const bytes = readFileSync(join(scratch, "node_modules/qlower/src/qlower.wasm"));
  assert.ok(gzipSync(bytes).length < 1e6, `${gzipSync(bytes).length} bytes`);
  assert.deepEqual(WebAssembly.Module.imports(new WebAssembly.Module(bytes)), []);
});

test("the manual's first example runs in Node, and passes TypeScript's checks", () => {
  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(project("docs/javascript.md"), "utf8"));
  write("example.js", example);
  assert.match(run(process.execPath, "example.js"), /Bag/);

  write("example.ts", `${example}// @ts-expect-error\nmodel.run({ image: [1] });`);
  const types = ["--types", "node", "--typeRoots", project("web/node_modules/@types")];
  run(project("web/node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext", ...types, "example.ts");
});

test("a bundled page finds the module", async (context) => {
  write(
    "index.html",
    `<script type="module">
      import { load } from "qlower";
      const model = await load("fashion.qmodel");
      const inputs = model.prepareImage(await (await fetch("photo.png")).arrayBuffer());
      document.body.textContent = model.top(model.run(inputs))[0][0].name;
    </script>`,
  );
  await build({ root: scratch, logLevel: "warn" });
  const browser = await launch();
  context.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(await serve(join(scratch, "dist")));
  await page.getByText("Bag").waitFor();
});
