"""Running a release's tasks on threads, in processes or on a Dask cluster. The counts are the same on each."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

lazy from loky import ProcessPoolExecutor

from tallyveil.arrays import Histograms
from tallyveil.errors import InputError
from tallyveil.estimate.sweep import Estimate
from tallyveil.estimate.tasks import Task
from tallyveil.privacy.sampler import SAMPLER_VERSION
from tallyveil.releases.checkpoints import Checkpoints
from tallyveil.spill import stacked
from tallyveil.version import __version__

# Threads share the work more evenly, but lose time to Python's lock. Processes pay when each has many parts.
PARTS_A_PROCESS = 4
PATIENCE = 30  # seconds


class Workers(NamedTuple):
    threads: int  # on this machine
    executor: Executor | None = None
    at_once: int = 1  # tasks that the executor is given


def versions() -> tuple[str, int]:
    return __version__, SAMPLER_VERSION


@contextmanager
def local_workers(count: int, parts: int) -> Iterator[Workers]:
    if count == 1 or parts < PARTS_A_PROCESS * count:
        yield Workers(count)
        return
    # Unlike the standard executor, loky's does not run the caller's script again.
    executor = ProcessPoolExecutor(
        count, initializer=_end_with, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield Workers(count, executor, count + 1)
    finally:
        executor.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A worker holds records and the key, so it must not outlive a release that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":  # elsewhere the parent's number does not change when it ends
        threading.Thread(target=watch, daemon=True).start()


def run_tasks(
    top: Task, workers: Workers, done: Checkpoints, scratch: Path, advance: Callable[[int], None]
) -> Estimate:
    """The leaves' counts. Tasks that are already done are not run again."""
    # The top reads from every part, so it is sent away only if it is the whole of a small study.
    _finish(iter([(0, top)]), workers if top.is_whole else Workers(workers.threads), done, advance)
    estimate = done.load(0)
    if top.is_whole:
        return estimate
    parts, fallbacks = _finish(enumerate(top.below(estimate.counts), 1), workers, done, advance), [estimate.fallbacks]

    def counts_of(part: int) -> Histograms:
        counts, own = done.load(part)
        fallbacks.append(own)
        return counts

    return Estimate(stacked(map(counts_of, range(1, parts + 1)), scratch), sum(fallbacks))


def _finish(
    tasks: Iterator[tuple[int, Task]], workers: Workers, done: Checkpoints, advance: Callable[[int], None]
) -> int:
    """Run and save the tasks, making only a few ahead so that few are in memory. Return the last one's number."""
    running: dict[Future[Estimate], tuple[int, int]] = {}

    def wait_for_room(most: int) -> None:
        while len(running) > most:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                finished, nodes = running.pop(future)
                done.save(finished, future.result())
                advance(nodes)

    try:
        for number, task in tasks:
            if number in done:
                advance(task.nodes)
            elif workers.executor is None:
                done.save(number, task.run(workers.threads, advance))
            else:
                threads = workers.threads if task.is_whole else 1
                running[workers.executor.submit(_run, task, threads, versions())] = number, task.nodes
                wait_for_room(workers.at_once - 1)
        wait_for_room(0)
    except (BrokenExecutor, CancelledError) as error:
        raise OSError(f"A worker was lost, perhaps for lack of memory ({type(error).__name__}).") from None
    return number


def _run(task: Task, threads: int, expected: tuple[str, int]) -> Estimate:
    if versions() != expected:  # another sampler would measure the same cells a second time
        raise OSError(f"A worker has tallyveil {__version__}, and the release needs {expected[0]}.")
    return task.run(threads)


def require_private(address: str, what: str = "The cluster") -> None:
    """Tasks carry records and the key, so refuse an address that is neither encrypted nor on this machine."""
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme == "tls":
            return
        is_plain = parts.scheme == "tcp" and parts.username is None and parts.port is not None
        if is_plain and (parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback):
            return
    raise InputError(
        f"{what} at {address} would be sent the records and the key without encryption. "
        "Use a tls:// address, or one on this machine such as tcp://127.0.0.1:8786."
    )


@contextmanager
def cluster_workers(address: str, threads: int) -> Iterator[Workers]:
    require_private(address)
    try:
        import dask
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("A cluster needs Dask. Install tallyveil with its extra: pip install '.[cluster]'") from None
    # A task carries its records with it, so that the scheduler can hand it to another worker if one is lost.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        try:
            client = Client(address, timeout=PATIENCE, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"The cluster at {address} cannot be reached: {error}") from None
        with client:
            try:
                client.wait_for_workers(1, timeout=PATIENCE)
                slots = client.nthreads()
                for worker in slots:
                    require_private(worker, "The worker")
                if set(client.run(versions).values()) != {versions()}:
                    raise ImportError
            except TimeoutError:
                raise InputError(f"The cluster at {address} has no workers. Start one with `dask worker`.") from None
            except ImportError:
                raise InputError(f"Every worker of the cluster needs tallyveil {versions()[0]}.") from None
            # Only the machines that were checked get tasks. A worker that restarts there still does.
            hosts = {str(urlsplit(worker).hostname) for worker in slots}
            try:
                yield Workers(threads, client.get_executor(pure=False, workers=hosts), 2 * sum(slots.values()))
            except KilledWorker:
                raise OSError(
                    "Several workers died on one task, perhaps for lack of memory. Run the command again."
                ) from None
