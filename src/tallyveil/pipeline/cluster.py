"""A Dask cluster as the workers. Records and the key travel to it, so the way there must be private."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from tallyveil.errors import InputError
from tallyveil.pipeline.workers import Workers, versions

PATIENCE = 30  # seconds


def require_private(address: str, what: str = "The cluster") -> None:
    """Refuse an address that is neither encrypted nor on this machine."""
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
        raise InputError("--cluster needs Dask. Install tallyveil with its extra: pip install '.[cluster]'") from None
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
