"""Opens the page of `qlower compare --html` in a real browser, and checks what it shows.

    python -m checks.html_report target/debug/qlower

Needs the `playwright` package, and Chromium on the PATH or in $CHROMIUM.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from common import ROOT, qlower

DEMO = ROOT / "demo"
HOSTILE_NAME = "<script>document.title='run'</script><img src=x>&lt" + "long" * 30
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE_AND_DESKTOP = [380, 1200]


def renamed_demo(path: Path) -> Path:
    """The bundled model, with its last layer named as no layer should be."""
    with zipfile.ZipFile(DEMO / "fashion.pt2") as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("model.json"):
                content = content.replace(b",classifier,", f",{HOSTILE_NAME},".encode())
            copy.writestr(name, content)
    return path


def faults(page: Page, url: str, report: Any) -> list[str]:
    events: list[str] = []
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))
    page.goto(url)
    for summary in page.locator("details:not([open]) > summary").element_handles():
        summary.click()

    layers = report["layers"]
    names = page.locator("details td:first-child").all_inner_texts()
    verdict = page.locator("header").bounding_box()
    checks = {
        "loads nothing else and logs nothing": events == [url],
        "leads with the verdict": report["verdict"]["text"] in page.inner_text("header")
        and verdict is not None
        and verdict["y"] < 50,
        "names the next flag": report["suggestions"][0]["flag"] == page.locator("dt code").first.inner_text(),
        "names its sources": all(report["sources"][key] in page.inner_text(".sources") for key in ("float", "data")),
        "lists each layer by its name": names == [layer["name"] for layer in layers],
        "keeps a hostile name as text": names[-1].startswith("<script>") and not page.locator("script, img").count(),
        "plots each own error": page.locator("circle").count() == sum(x["own_sqnr_db"] is not None for x in layers),
        "plots each time": page.locator("rect.own, rect.float").count() == sum(x["ms"] is not None for x in layers),
        "draws each range": page.locator("figure:visible").count() == sum(x["range"] is not None for x in layers),
    }
    for width in PHONE_AND_DESKTOP:
        page.set_viewport_size({"width": width, "height": 800})
        checks[f"fits {width} pixels"] = page.evaluate("document.documentElement.scrollWidth") <= width
    return [claim for claim, holds in checks.items() if not holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qlower", type=Path)
    args = parser.parse_args()
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or sys.exit("no chromium on the PATH")

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        model = renamed_demo(Path(folder, "m.pt2"))
        quantized, html, data = Path(folder, "m.qmodel"), Path(folder, "m.html"), DEMO / "calib.npz"
        # Ranges that clip much give the page some advice to show.
        clipping = ["--percentile", "90", "--no-search"]
        qlower(args.qlower, "quantize", model, "--calib", data, *clipping, "-o", quantized)
        report = json.loads(qlower(args.qlower, "compare", model, quantized, "--data", data, "--html", html, "--json"))
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        failed = faults(browser.new_page(), html.as_uri(), report)
    if failed:
        sys.exit("not true of the page: it " + "; it ".join(failed))
    print("the page passes every check")


if __name__ == "__main__":
    main()
