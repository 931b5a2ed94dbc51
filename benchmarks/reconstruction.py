"""Reconstruction from the SF1 block tables, beside one plain `scipy.optimize.milp` call for each block.

python benchmarks/reconstruction.py [PEOPLE]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import command
from scipy.optimize import LinearConstraint, milp

import tallyveil
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.tables.classes import classes_of
from tallyveil.disclosure.tables.published import publish
from tallyveil.disclosure.tables.selection import choose_tables
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

SAMPLE = 300  # blocks for the peer, which would take many minutes over all


def timed(function, *arguments):
    wall, processor = time.perf_counter(), time.process_time()
    return function(*arguments), time.perf_counter() - wall, time.process_time() - processor


def plain_milp(published, blocks):
    """The histogram form, over the same classes as ours."""
    (grid,) = published.grids
    matrix = grid.questions.covering(classes_of(published).cells).T.tocsc().astype(float)
    for counts in grid.shown[blocks]:
        result = milp(np.zeros(matrix.shape[1]), constraints=LinearConstraint(matrix, counts, counts), integrality=1)
        assert np.array_equal(matrix @ result.x.round(), counts)


def main(people):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tallyveil.synth(folder / "small", preset="ddp2010-persons", people=5000)
        tallyveil.attack(folder / "small", folder / "compiled", tables="sf1-blocks")
        tallyveil.synth(folder / "study", preset="ddp2010-persons", people=people, seed=7)
        study = load_study(folder / "study")
        published = publish(*choose_tables(study, ["sf1-blocks"]), read_records(study).truth)

        found, wall, ours = timed(reconstruct, published, 1, 0, 600)
        print(f"Reconstruction: {wall:.1f} s, {ours:.1f} CPU s, {published.missed_by(found.records)} cells missed")
        populated = np.flatnonzero(published.grids[0].shown.any(axis=1))
        sample = np.random.default_rng(0).permutation(populated)[:SAMPLE]
        theirs = timed(plain_milp, published, sample)[2] * len(populated) / len(sample)
        print(f"milp: {theirs:.0f} CPU s, from {len(sample)} of {len(populated):,} blocks: {theirs / ours:.0f} times")

        for number, options in enumerate(
            (["sf1-blocks", "--no-variability"], ["sf1-blocks"], ["sf1", "--no-variability"], ["sf1"])
        ):
            seconds, megabytes = command(
                "attack", [folder / "study", "-o", folder / str(number), "--tables", *options], {}
            )
            print(f"attack --tables {' '.join(options)}: {seconds:.1f} s, {megabytes:,.0f} MB")
            print("   ", json.loads((folder / str(number) / "attack.json").read_text())["variability"])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
