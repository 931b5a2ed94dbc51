"""The time of one query on a million records: in Python, over HTTP and from the command line, beside OpenDP."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import opendp.prelude as dp
import polars as pl
from taxes import tax_study

import tallyveil

QUESTIONS = {
    "count": {},
    "table by town (4,000 rows)": {"table": "filing*children", "area": "town"},
    "sum of tax": {"statistic": "sum", "formula": "tax"},
    "mean of tax by county and filing": {"statistic": "mean", "formula": "tax", "table": "filing", "area": "county"},
}
RUNS = 20
budgets = (0.001 + number / 1e6 for number in range(10**6))  # each is new, so no answer and no sampler is stored


def report(name, action, runs=RUNS):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name:50} median {np.median(times):6.0f} ms, slowest {max(times):6.0f} ms")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["TALLYVEIL_LEDGER"] = f"{scratch}/ledger.sqlite"
    study, program = tax_study(Path(scratch) / "taxes", 1_000_000, 400), Path(sys.executable).with_name("tallyveil")
    token, desk = tallyveil.ledger("grant", study, analyst="bench", epsilon=4)["token"], tallyveil.query_desk(study)
    desk.ask(epsilon=next(budgets))
    for name, asked in QUESTIONS.items():
        report(f"Python: {name}", lambda asked=asked: desk.ask(**asked, epsilon=next(budgets)))

    with subprocess.Popen([program, "serve", study, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        address = json.loads(b"".join(server.stdout.readline() for _ in range(3)))["address"]
        with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
            for name, asked in QUESTIONS.items():
                report(
                    f"HTTP: {name}",
                    lambda asked=asked: http.post(
                        "/query", json={**asked, "epsilon": next(budgets)}
                    ).raise_for_status(),
                )
        server.terminate()

    command = [program, "query", study, "--sum", "tax", "--epsilon"]
    report(
        "Command line: sum of tax",
        lambda: subprocess.run([*command, str(next(budgets))], capture_output=True, check=True),
        3,
    )

    dp.enable_features("contrib")
    wages = pl.read_csv(study / "returns.csv")["wages"].cast(pl.Int64).to_numpy()
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.symmetric_distance()
    peer = space >> dp.t.then_clamp((0, 100_000)) >> dp.t.then_sum() >> dp.m.then_laplace(1e6)
    report("OpenDP: clipped sum, with no formula or ledger", lambda: peer(wages))
