"""Long stages: a progress bar on standard error, and lines for the "tallyveil" logger."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

logger = logging.getLogger("tallyveil")


@contextmanager
def progress_bar(label: str, total: int | None, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A log file gets one line in place of the bar.

    The logger gets the label and the time taken. A label is fixed text, so that no log holds a true count.
    """
    logger.info("%s...", label)
    started = time.perf_counter()
    console = Console(stderr=True)
    if show and not console.is_terminal:
        console.print(f"{label}...", markup=False)
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not (show and console.is_terminal)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)
        bar.update(task, total=1, completed=1)
    logger.info("%s took %.1f s", label, time.perf_counter() - started)
