"""Large studies: input in pieces, parts, processes, a cluster, and releases that are cut short."""

import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import beside_the_truth, broken_rules, cases

import tallyveil
from tallyveil import spill
from tallyveil.estimate.tasks import Task
from tallyveil.files import reader
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.ledger import Accountant
from tallyveil.releases import workers
from tallyveil.releases import workers as cluster
from tallyveil.study.partition import parts_of
from tallyveil.study.public import load_study

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    """A study in over twelve parts, and its counts with seed 1."""
    folder = tmp_path_factory.mktemp("region")
    tallyveil.synth(folder / "study", people=40_000)
    with (folder / "study/study.toml").open("a") as file:
        file.write("\n[plan]\npart = 72\n")
    assert len(parts_of(load_study(folder / "study")).edges) > 12
    return folder / "study", tallyveil.release(folder / "study", folder / "out", seed=1, workers=1).counts


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def checkpoints(out):
    return len(list(out.glob("private/checkpoints/*/*.npz")))


@settings(max_examples=40)
@given(cases(), st.sampled_from(["bayes", "topdown"]), st.integers(1, 4))
def test_a_study_in_parts_meets_every_rule(case, estimator, part):
    with TemporaryDirectory() as out:
        options = {"areas": case.areas, "records": case.records, "estimator": estimator, "seed": 0, "workers": 1}
        assert (
            broken_rules(case, tallyveil.release({**case.study, "plan": {"part": part}}, out, **options).counts) == []
        )


@settings(max_examples=8)
@given(cases(budgets=[1e7]))
def test_each_part_is_given_its_own_records(case):
    case.study["measure"][case.study["areas"]["levels"][-1]] = {"share": 1, "tables": {"detailed": 1}}
    with TemporaryDirectory() as out:
        options = {"areas": case.areas, "records": case.records.reverse(), "seed": 0, "workers": 1}
        both = beside_the_truth(case, tallyveil.release({**case.study, "plan": {"part": 2}}, out, **options).counts)
    assert both["released"].equals(both["count"])


def test_topdown_gives_the_same_counts_in_parts_as_whole(region, tmp_path):
    whole = {**load_study(region[0]).document.data, "plan": {}}
    files = {name: region[0] / f"{name}.parquet" for name in ("areas", "records")}
    studies = {"whole": whole, "parts": region[0]}
    first, second = (
        tallyveil.release(study, tmp_path / name, seed=2, estimator="topdown", workers=1, **files)
        for name, study in studies.items()
    )
    assert first.counts.equals(second.counts)


@pytest.mark.slow
def test_processes_give_the_same_counts_as_one_thread(region, tmp_path, monkeypatch):
    ran_here, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda task, *given: ran_here.append(task.depths.start) or run(task, *given))
    assert tallyveil.release(region[0], tmp_path / "out", seed=1, workers=2).counts.equals(region[1])
    assert ran_here == [0]
    assert sorted(path.name for path in (tmp_path / "out/private").iterdir() if path.name != "lock") == ["run.json"]


def test_records_in_many_files_and_batches_give_the_same_counts(region, tmp_path, monkeypatch):
    for module, name in ((reader, "BATCH_ROWS"), (reader, "BATCH_CHARACTERS"), (spill, "ENTRIES_AT_ONCE")):
        monkeypatch.setattr(module, name, 1200)
    records, folder = (
        pl.read_parquet(region[0] / "records.parquet").sample(fraction=1, shuffle=True, seed=0),
        tmp_path / "records",
    )
    records[:2000].write_parquet(folder / "batch=1/a.parquet", mkdir=True)
    records[2000:2800].with_columns(note=pl.lit("two\nlines")).write_csv(folder / "b.csv")
    records[2800:].write_csv(folder / "c.csv.gz", compression="gzip")
    (folder / "_SUCCESS").touch()
    assert tallyveil.release(region[0], tmp_path / "out", records=folder, seed=1, workers=1).counts.equals(region[1])
    with (folder / "b.csv").open("a") as file:
        file.write("010010001011000,household,18+,no,Whte,1,\n")
    with pytest.raises(tallyveil.InputError, match=r'records/b\.csv, line 1602: cenrace is "Whte"'):
        tallyveil.release(region[0], tmp_path / "refused", records=folder)
    assert not (tmp_path / "refused").exists()


def test_intervals_are_made_for_a_release_in_parts(example):
    result = tallyveil.release(example.append("study.toml", "[plan]\npart = 2\n"), example.out, seed=0)
    table = tallyveil.tabulate(result, area="block", interval=0.9)
    assert ((table["low"] <= table["count"]) & (table["count"] <= table["high"]) & (table["high"] > table["low"])).any()


@pytest.mark.slow
def test_a_killed_command_finishes_with_the_same_noise_and_one_charge(region, tmp_path, ledger_path):
    out, copy, name = tmp_path / "out", tmp_path / "copy", "people in a synthetic population of 40,000, seed 0"
    moments = [
        (out / "private/scratch").exists,
        (out / "private/frozen.json").exists,
        lambda: checkpoints(out) >= 1,
        lambda: checkpoints(out) >= 8,
        (out / "private/staging").exists,
    ]
    for moment in moments:
        process = subprocess.Popen(
            [BIN / "tallyveil", "release", region[0], "-o", out, "--workers=1", "--microdata"],
            stderr=subprocess.DEVNULL,
        )
        wait_until(moment)
        process.kill()
        assert process.wait() != 0
        assert not (out / "public").exists()
        if (out / "private/frozen.json").exists() and not copy.exists():  # the same key, to be run without a break
            (copy / "private").mkdir(parents=True)
            shutil.copy(out / "private/frozen.json", copy / "private")
    finished = tallyveil.release(region[0], out, workers=1)
    assert finished.counts.equals(tallyveil.release(region[0], copy, workers=1).counts)
    assert len(Accountant().account(DataSet(name)).charges) == finished.statement["dataset"]["releases"] == 1
    assert {path.name for path in (out / "private").iterdir()} <= {"lock", "run.json"}


@pytest.mark.slow
def test_no_worker_outlives_a_killed_command(region, tmp_path):
    command = [BIN / "tallyveil", "release", region[0], "-o", tmp_path / "out", "--workers=2"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: checkpoints(tmp_path / "out") >= 3)
        children = process.children()
        process.kill()

    def has_ended(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert len(children) >= 2
    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.parametrize(("change", "kept"), [({}, 4), ({"estimator": "topdown"}, 0), ({"seed": 2}, 0)])
def test_after_a_full_disk_only_unfinished_tasks_of_the_same_run_are_repeated(
    region, tmp_path, monkeypatch, change, kept
):
    saved, save = [], np.savez

    def save_until_full(file, *arrays, **named):
        if len(saved) == 4:
            saved.append(None)
            file.write(b"PK")
            raise OSError(28, "No space left on device")
        saved.append(save(file, *arrays, **named))

    monkeypatch.setattr("tallyveil.releases.checkpoints.np", SimpleNamespace(savez=save_until_full, load=np.load))
    with pytest.raises(OSError, match="same command"):
        tallyveil.release(region[0], tmp_path / "out", seed=1, workers=1)
    counts = tallyveil.release(region[0], tmp_path / "out", **{"seed": 1, "workers": 1, **change}).counts
    assert len(saved) - 5 == len(parts_of(load_study(region[0])).edges) - kept
    assert counts.equals(region[1]) == (not change)


@pytest.fixture
def dask(tmp_path):
    """A scheduler's address, and its two workers' processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    with ExitStack() as stack:
        processes = []
        for arguments in (["scheduler", "--host", address], worker, worker):
            processes.append(
                stack.enter_context(subprocess.Popen([BIN / "dask", *arguments, *local], stderr=subprocess.DEVNULL))
            )
            stack.callback(processes[-1].kill)
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_counts_of_a_local_run(region, tmp_path, dask, example, monkeypatch):
    address, (first, _) = dask
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(tallyveil.release, region[0], tmp_path / "remote", seed=1, cluster=address)
        wait_until(lambda: checkpoints(tmp_path / "remote") >= 4 or running.done())
        first.kill()
        assert not running.done()
        assert running.result().counts.equals(region[1])
    small = (
        tallyveil.release(example, tmp_path / name, seed=1, cluster=at) for name, at in (("a", address), ("b", None))
    )
    assert next(small).counts.equals(next(small).counts)
    monkeypatch.setattr(workers, "SAMPLER_VERSION", 0)
    with pytest.raises(tallyveil.InputError, match="Every worker of the cluster needs"):
        tallyveil.release(example, example.out, cluster=address)


@pytest.mark.parametrize(
    "address",
    [
        "tcp://192.0.2.1:8786",
        "192.0.2.1:8786",
        "tcp://0.0.0.0:8786",
        "ws://127.0.0.1:1",
        "127.0.0.1.example:1",
        "127.0.0.1@example:1",
        "",
    ],
)
def test_an_address_that_is_not_private_is_refused_without_a_connection(example, ledger_path, monkeypatch, address):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("It tried to connect."))
    with pytest.raises(tallyveil.InputError, match="without encryption"):
        tallyveil.release(example, example.out, cluster=address)
    assert not ledger_path.exists()


@pytest.mark.parametrize(
    "address", ["tls://192.0.2.1:8786", "localhost:8786", "tcp://127.0.0.2:8786", "tcp://[::1]:8786"]
)
def test_an_encrypted_or_local_address_is_private(address):
    assert cluster.require_private(address) is None
