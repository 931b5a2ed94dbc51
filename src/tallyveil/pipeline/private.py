"""Folders for what was computed from the true records."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from tallyveil.errors import InputError
from tallyveil.pipeline.drafts import new_folder
from tallyveil.pipeline.layout import MATRIX, PROTECTION, STATEMENT


def is_for_publication(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (STATEMENT, PROTECTION, MATRIX))


def refuse_inside_a_release(out: str | PathLike[str]) -> None:
    if inside := list(filter(is_for_publication, (Path(out).resolve(), *Path(out).resolve().parents))):
        raise InputError(
            f"{inside[0]} holds a release's public files, and the report is confidential. Choose another folder."
        )


@contextmanager
def private_folder(out: str | PathLike[str]) -> Iterator[Path]:
    """A new or empty folder that only its owner can read, as with each file in it."""
    refuse_inside_a_release(out)
    with new_folder(out) as folder:
        folder.chmod(0o700)
        yield folder
        for path in folder.iterdir():
            path.chmod(0o600)
