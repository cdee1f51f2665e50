import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { built, DEMO, launch, nativeHash, picture, project, qlower, scratch, serve } from "./support.js";

const [browser, address] = [await launch(), await serve(built("web"))];
after(() => browser.close());

async function open(context) {
  const [page, problems] = [await browser.newPage(), []];
  page.on("pageerror", (error) => problems.push(error));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.url().includes(address) || problems.push(request.url()));
  context.after(() => assert.deepEqual(problems, []));
  await page.goto(address);
  await page.locator("#model", { hasText: "fashion.qmodel" }).waitFor();
  return page;
}

async function drop(page, name, bytes) {
  const transfer = ([name, bytes]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], name));
    return transfer;
  };
  await page.dispatchEvent("#drop", "drop", { dataTransfer: await page.evaluateHandle(transfer, [name, [...bytes]]) });
  await page.locator("body[aria-busy=false]").waitFor();
}

const best = (page) => page.locator("#classes span").first().textContent();

test("a dropped picture gets its class and the command's hash, from a worker", async (context) => {
  const page = await open(context);
  await drop(page, "boot.png", readFileSync(picture("ankle-boot")));
  assert.equal(await best(page), "Ankle boot");
  assert.equal(await page.textContent("#hash"), nativeHash(DEMO, picture("ankle-boot")));
  assert.match(await page.textContent("#time"), /^[\d.]+ ms to run/);
  assert.equal(page.workers().length, 1);
  await page.screenshot({ path: built("page.png") });

  await page.getByRole("button", { name: "trouser" }).click();
  await page.locator("#classes", { hasText: /^Trouser/ }).waitFor();
});

test("the user's model brings its own preprocessing, and names that stay text", async (context) => {
  const [page, names, own] = [await open(context), join(scratch, "names.txt"), join(scratch, "own.qmodel")];
  writeFileSync(names, Array.from({ length: 10 }, (_, at) => `<b>größe ${at}</b>`).join("\n"));
  qlower("set", DEMO, "--classes", names, "--mean", "0.01", "--std", "0.9", "-o", own);
  await page.setInputFiles("#files", [own, picture("bag")]);
  await page.locator("#hash", { hasText: nativeHash(own, picture("bag")) }).waitFor();
  assert.notEqual(nativeHash(own, picture("bag")), nativeHash(DEMO, picture("bag")));
  assert.equal(await best(page), "<b>größe 8</b>");
});

test("a bad file gets a message, and the page goes on", async (context) => {
  const page = await open(context);
  for (const [name, bytes, pattern] of [
    ["cut.qmodel", readFileSync(DEMO).subarray(0, 999), /cut\.qmodel.*damaged/],
    ["text.qmodel", readFileSync(project("testdata/qmodel/state/model.qmodel")), /pictures/],
    ["notes.txt", Buffer.from("a bag"), /notes\.txt/],
  ]) {
    await drop(page, name, bytes);
    assert.match(await page.textContent("#error"), pattern);
    await drop(page, "dress.png", readFileSync(picture("dress")));
    assert.deepEqual([await best(page), await page.isVisible("#error")], ["Dress", false]);
  }
});
