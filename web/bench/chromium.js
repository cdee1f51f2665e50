import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

/**
 * The browser in $CHROMIUM, or else the `chromium` on the path.
 * @returns {Promise<import("playwright-core").Browser>}
 */
export function launch() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? String(execSync("command -v chromium")).trim() });
}
