"""Failures of the disk lose nothing."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.releases import outputs


def full_disk(*_, **__):
    raise OSError(28, "No space left on device")


def flipped(content):
    middle = len(content) // 8
    return content[:middle] + bytes(byte ^ 1 for byte in content[middle : middle + 4]) + content[middle + 4 :]


@pytest.fixture
def interrupted(example, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_statement", full_disk)
        with pytest.raises(OSError, match="same command"):
            tallyveil.release(example, example.out)
    return pl.read_parquet(example.out / "private/staging/counts.parquet")


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-100], flipped, lambda _: b"x" * 900])
def test_a_damaged_checkpoint_is_worked_out_again(example, interrupted, damage):
    (checkpoint,) = example.out.glob("private/checkpoints/*/*.npz")
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert tallyveil.release(example, example.out).counts.equals(interrupted)
    assert len(tallyveil.ledger("show", example)["charges"]) == 1


@pytest.mark.usefixtures("interrupted")
def test_a_damaged_key_is_named(example):
    (example.out / "private/frozen.json").write_text('{"id"')
    with pytest.raises(InputError, match=r"frozen\.json is damaged"):
        tallyveil.release(example, example.out)


@pytest.mark.parametrize(("name", "writer"), [("table.csv", "write_csv"), ("table.parquet", "write_parquet")])
def test_a_failed_write_leaves_the_earlier_table(example, tmp_path, monkeypatch, name, writer):
    result, path = tallyveil.release(example, example.out), tmp_path / "tables" / name
    tallyveil.tabulate(result, "sex", out=path)
    good = path.read_bytes()
    monkeypatch.setattr(pl.DataFrame, writer, lambda _, file, **__: file.write(b"half") and full_disk())
    with pytest.raises(InputError, match="No space left"):
        tallyveil.tabulate(result, "age", out=path)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, good)]


@pytest.mark.parametrize("command", ["matrix", "protect"])
def test_files_are_on_the_disk_before_they_are_published(example, monkeypatch, command):
    flushed, fsync = {}, os.fsync
    public = example.out / "public"
    monkeypatch.setattr(os, "fsync", lambda own: flushed.update({os.fstat(own).st_ino: public.exists()}) or fsync(own))
    if command == "matrix":
        tallyveil.matrix("sex", study=example.folder, out=example.out)
    else:
        tallyveil.protect(example, example.out, method="round")
    assert {flushed[path.stat().st_ino] for path in (public, *public.iterdir())} == {False}
    assert flushed[example.out.stat().st_ino]


def test_a_failure_after_the_charge_does_not_claim_that_nothing_was_spent(example, monkeypatch):
    monkeypatch.setattr(pl.DataFrame, "write_csv", full_disk)
    with pytest.raises(InputError, match="No space left") as raised:
        tallyveil.matrix("sex", study=example.folder, out=example.out)
    assert "no budget was spent" not in str(raised.value)


@pytest.mark.parametrize(
    "fault",
    [
        "caching._CacheLocator.ensure_cache_path = refuse",  # no folder can be written to
        "caching.IndexDataCacheFile.save = refuse",  # the disk is full
    ],
)
def test_kernels_run_with_no_cache(tmp_path, fault):
    lines = ["from numba.core import caching", "def refuse(*_): raise OSError(13, 'No')", fault]
    lines += ["from tallyveil.jit import kernel", "print(kernel(lambda x: x + 1)(2))"]
    Path(script := tmp_path / "script.py").write_text("\n".join(lines))
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=False).stdout == "3\n"
