"""The main job on an invented region."""

from itertools import chain, count
from os import PathLike
from pathlib import Path

from tallyveil.files.publishing import require_unused
from tallyveil.progress import progress_bar
from tallyveil.releases.release import Release
from tallyveil.releases.run import release
from tallyveil.synthetic.region import write_region
from tallyveil.tradeoffs.evaluate import Evaluation, evaluate


class Demo(Release):
    """The demo's release, with its `accuracy` against the invented records."""

    def __init__(self, release: Release, accuracy: Evaluation) -> None:
        super().__init__(release.folder, release.statement)
        self.accuracy = accuracy


def demo(out: str | PathLike[str] | None = None, *, progress: bool = False) -> Demo:
    """Invent a region of about 100,000 people, release it, and evaluate the release.

    Args:
        out: A new folder, by default `tallyveil-demo`. It gets `study/`, `release/` and a ledger of its own.
        progress: Show progress on standard error.

    Raises:
        InputError: The folder is in use.

    Examples:
        >>> tv.demo("out").accuracy.report.name
        'accuracy.html'
    """
    folder = _unused_folder() if out is None else Path(out)
    require_unused(folder)
    with progress_bar("Inventing a region", None, progress):
        write_region(folder / "study")
    result = release(folder / "study", folder / "release", ledger=folder / "ledger.sqlite", progress=progress)
    return Demo(result, evaluate(folder / "study", result, simulate=["topdown"], progress=progress))


def _unused_folder() -> Path:
    names = chain(["tallyveil-demo"], (f"tallyveil-demo-{number}" for number in count(2)))
    return next(Path(name) for name in names if not Path(name).exists())
