"""Background jobs that stream their progress as lines of JSON, and stop when the client disconnects."""

import asyncio
import json
import threading
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from tallyveil.errors import InputError, with_flags

REPORT_SECONDS = 0.25


class Job:
    """The progress of one piece of work. Once it is cancelled, its next `advance` raises `CancelledError`."""

    def __init__(self) -> None:
        self.label, self.done, self.total, self.is_cancelled = "Starting", 0, 0, False

    def begin(self, label: str, total: int = 0) -> None:
        """Start a stage of `total` steps, where 0 means that the number is unknown."""
        self.label, self.done, self.total = label, 0, total
        self.advance(0)

    def advance(self, steps: int) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.done += steps


async def streamed(work: Callable[[Job], dict[str, Any]]) -> AsyncIterator[str]:
    """Run `work` in a thread and yield its progress. The last line holds the `result` or an `error`."""
    job, last = Job(), Future[str]()
    last.set_running_or_notify_cancel()
    # The thread is a daemon, so that Ctrl+C does not wait for a long simulation.
    threading.Thread(target=lambda: last.set_result(_last_line(work, job)), daemon=True).start()
    ended = asyncio.wrap_future(last)
    try:
        while not (await asyncio.wait([ended], timeout=REPORT_SECONDS))[0]:
            yield json.dumps({"label": job.label, "done": job.done, "total": job.total}) + "\n"
        yield ended.result() + "\n"
    finally:
        job.is_cancelled = True


def _last_line(work: Callable[[Job], dict[str, Any]], job: Job) -> str:
    try:
        return json.dumps({"result": work(job)}, allow_nan=False)
    except (InputError, CancelledError) as error:
        return json.dumps({"error": with_flags(str(error))})
    except Exception:
        traceback.print_exc()
        return json.dumps({"error": "tallyveil failed. The terminal has the details."})
