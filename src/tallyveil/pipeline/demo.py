"""The main job on an invented region."""

from dataclasses import dataclass
from itertools import chain, count
from os import PathLike
from pathlib import Path

from tallyveil.pipeline.drafts import require_unused
from tallyveil.pipeline.evaluate import Evaluation, evaluate
from tallyveil.pipeline.release import Release, release
from tallyveil.progress import progress_bar
from tallyveil.synthetic.region import write_region


@dataclass(frozen=True)
class Demo(Release):
    accuracy: Evaluation


def demo(out: str | PathLike[str] | None = None, *, progress: bool = False) -> Demo:
    """Invent a region of about 100,000 people in `out/study`, release it to `out/release`, and evaluate that.

    The release is a real one, charged to a ledger of its own in `out`.
    """
    folder = _unused_folder() if out is None else Path(out)
    require_unused(folder)
    with progress_bar("Inventing a region", None, progress):
        write_region(folder / "study")
    result = release(folder / "study", folder / "release", ledger=folder / "ledger.sqlite", progress=progress)
    return Demo(result.folder, evaluate(folder / "study", result, simulate=["topdown"], progress=progress))


def _unused_folder() -> Path:
    names = chain(["tallyveil-demo"], (f"tallyveil-demo-{number}" for number in count(2)))
    return next(Path(name) for name in names if not Path(name).exists())
