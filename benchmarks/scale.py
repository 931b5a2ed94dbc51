"""Wall time and peak memory of the presets at full size, reading and writing included.

python benchmarks/scale.py BLOCKS COUNTIES [CASE ...]

BLOCKS has the 2020 blocks with their populations, and COUNTIES the county estimates that `synth` takes.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

import tallyveil

PROGRAM = Path(sys.executable).with_name("tallyveil")
# The preset, the states or the number of people, and the target in seconds and gigabytes.
CASES = {
    "dhc": ("dhc-persons", 1_000_000, "90 s, 3 GB"),
    "virginia": ("ddp2010-persons", ["51"], "600 s"),
    "hundredth": ("pl94-persons", ["49"], ""),
    "tenth": ("pl94-persons", ["39", "42", "51"], ""),
    "nation": ("pl94-persons", None, "600 s, 8 GB, 12 times the tenth"),
}


def command(*arguments):
    """Seconds, and the most gigabytes that the command and its workers held together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([PROGRAM, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"tallyveil {arguments} failed")
    return time.perf_counter() - start, peak / 1e9


def main(blocks, counties, cases):
    blocks = pl.scan_parquet(blocks)
    for case in cases or CASES:
        preset, who, target = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            study, earlier, out = (Path(scratch) / name for name in ("study", "earlier", "out"))
            some = blocks.filter(pl.col("block").str.head(2).is_in(who)) if isinstance(who, list) else blocks
            where = {"people": who} if isinstance(who, int) else {"blocks": some}
            made = tallyveil.synth(study, preset=preset, counties=counties, **where)
            link = []
            if preset == "dhc-persons":
                command("release", made["studies"]["pl94-persons"], "--seed", 0, "-o", earlier)
                link = ["--link", earlier]
            seconds, gigabytes = command("release", study, "--seed", 0, "-o", out, *link)
        size = f"{made['people']:,} people, {made['blocks']:,} blocks, {made['non_zero_cells']:,} non-zero cells"
        print(f"{case}: {preset}, {size}: {seconds:.0f} s, {gigabytes:.1f} GB (target: {target or 'none'})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:3], sys.argv[3:]) if len(sys.argv) > 2 else sys.exit(__doc__)
