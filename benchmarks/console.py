"""How long the console's controls take to answer, timed in the page from the input to the painted result.

python benchmarks/console.py [STUDY]
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

LEARN = ["people", "truthful", "ignoring", "age", "puzzle-budget", "town-budget", "worth"]
# The charts of a section are all redrawn, and nothing in it is marked as stale.
MOVE = """async ([id, value, section, charts]) => {
  const input = document.getElementById(id), root = document.getElementById(section);
  const pictures = () => charts ? [...root.querySelectorAll(".chart svg")] : [], old = pictures();
  const frame = () => new Promise(requestAnimationFrame), start = performance.now();
  input.value = value;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  do await frame(); while (root.matches(".stale") || pictures().some((each) => old.includes(each)));
  await frame();
  return performance.now() - start;
}"""
CHARTED = {"people": "survey", "truthful": "survey", "ignoring": "survey", "worth": "title-one"}


def report(name, times):
    print(f"{name:40} median {np.median(times):6.0f} ms, slowest {max(times):6.0f} ms")


command = [Path(sys.executable).with_name("tallyveil"), "console", *sys.argv[1:], "--no-browser", "--json"]
start = time.perf_counter()
with subprocess.Popen(command, stdout=subprocess.PIPE) as server, sync_playwright() as playwright:
    try:
        address = json.loads(b"".join(server.stdout.readline() for _ in range(3)))["address"]
        report("Start", [1000 * (time.perf_counter() - start)])
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.goto(f"{address}#decide")
        page.wait_for_selector("#outcome:not(.stale):not([hidden])", timeout=600_000)
        report("Start to the first result", [1000 * (time.perf_counter() - start)])
        for name, control, values in [
            ("Decide: a new budget", "budget", [0, 2, 4, 5, 7, 8, 10, 12]),
            ("Decide: a budget seen before", "budget", [2, 4, 6]),
            ("Decide: a new split", "weight-1", [0, 1, 5, 6]),
            ("Decide: new stakes", "per-head", [10, 20, 30]),
        ]:
            report(name, [page.evaluate(MOVE, [control, value, "outcome", False]) for value in values])
        page.wait_for_timeout(45_000)
        report(
            "Decide: a new budget, after a pause",
            [page.evaluate(MOVE, ["budget", at, "outcome", False]) for at in range(12)],
        )
        page.click("text=Learn")
        for control in LEARN:
            page.locator(f"#{control}").scroll_into_view_if_needed()
            page.wait_for_timeout(300)
            section = CHARTED.get(control, "learn")
            report(
                f"Learn: {control}",
                [page.evaluate(MOVE, [control, at % 5, section, control in CHARTED]) for at in range(10)],
            )
    finally:
        server.terminate()
