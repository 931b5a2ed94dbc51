"""Wall time and peak memory of whole commands, and the time of the same work from Python. Needs Linux.

python benchmarks/commands.py STUDY [STUDY ...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import tallyveil

PROGRAM = Path(sys.executable).with_name("tallyveil")
REPEATS = 3


def command(arguments, environment=None):
    """Seconds and megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [PROGRAM, *arguments], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tallyveil {arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def function(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def jobs(study, folders):
    """For each job, its command's arguments and its Python call."""
    done, table = next(folders), next(folders).with_suffix(".csv")
    command(["release", study, "--seed", "0", "-o", done])
    finest = list(tallyveil.budget(study)["levels"])[-1]

    def release(*options):
        return (
            lambda: ["release", study, "--seed", "0", "-o", next(folders), *(f"--{option}" for option in options)],
            lambda: tallyveil.release(study, next(folders), seed=0, **dict.fromkeys(options, True)),
        )

    return {
        "check": (lambda: ["check", study], lambda: tallyveil.check(study)),
        "budget": (lambda: ["budget", study], lambda: tallyveil.budget(study)),
        "release": release(),
        "release --microdata": release("microdata"),
        "release --measurements": release("measurements"),
        "tabulate, finest totals": (
            lambda: ["tabulate", done, "--area", finest, "-o", table],
            lambda: tallyveil.tabulate(done, area=finest, out=table),
        ),
    }


def main(studies, scratch):
    folders = (scratch / str(number) for number in count())
    uncompiled = {**os.environ, "NUMBA_CACHE_DIR": str(next(folders))}
    print(f"--help {statistics.median(command(['--help'])[0] for _ in range(9)):.2f} s (target 0.4)")
    print(f"first demo {command(['demo', '-o', next(folders)], uncompiled)[0]:.1f} s (target 90)")
    print(f"next demo {command(['demo', '-o', next(folders)], uncompiled)[0]:.1f} s")
    # Commands go first: a child starts with its parent's peak memory, so this process must stay small.
    work = {(study, name): job for study in studies for name, job in jobs(study, folders).items()}
    commands = {key: sorted(command(job[0]()) for _ in range(REPEATS))[REPEATS // 2] for key, job in work.items()}
    print(f"{'':44}{'command, s':>12}{'MB':>8}{'Python, s':>12}")
    for (study, name), (seconds, megabytes) in commands.items():
        warm = statistics.median(function(work[study, name][1]) for _ in range(REPEATS))
        print(f"{Path(study).name:18}{name:26}{seconds:12.2f}{megabytes:8.0f}{warm:12.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or sys.exit(__doc__), Path(scratch))
