"""Write files and folders atomically and durably: they appear whole or not at all, and survive a power cut."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import polars as pl

from tallyveil.errors import InputError, writing
from tallyveil.files.layout import MATRIX, PROTECTION, STATEMENT

STAGING = "staging"
DRAFTS = "*.new"  # files that a killed process may have left half written


def is_for_publication(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (STATEMENT, PROTECTION, MATRIX))


def refuse_inside_a_release(out: str | PathLike[str]) -> None:
    if inside := list(filter(is_for_publication, (Path(out).resolve(), *Path(out).resolve().parents))):
        raise InputError(
            f"{inside[0]} holds a release's public files, and the report is confidential. Choose another folder."
        )


@contextmanager
def private_folder(out: str | PathLike[str]) -> Iterator[Path]:
    """Yield a new or empty folder to fill. Only its owner can read it, or the files in it."""
    refuse_inside_a_release(out)
    with new_folder(out) as folder:
        folder.chmod(0o700)
        yield folder
        for path in folder.iterdir():
            path.chmod(0o600)


@contextmanager
def replacing(path: Path, *, private: bool) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is renamed to `path` on success. On failure, any earlier file is untouched."""
    path = path.resolve()  # so that a symbolic link still points to the new file
    draft = path.with_name(f".{uuid.uuid4().hex}.new")
    try:
        draft.touch(mode=0o600 if private else 0o666)
        if path.exists() and not private:
            draft.chmod(path.stat().st_mode)
        with draft.open("wb") as file:
            yield file
        _rename_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _rename_durably(draft: Path, path: Path) -> None:
    """Flush a finished file or folder to disk, and then give it its name by one atomic rename."""
    for each in (*draft.rglob("*"), draft):
        flush(each)
    draft.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    """Force a file's content, or a folder's entries, onto the disk."""
    if os.name != "posix" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
            import fcntl

            with suppress(OSError):  # network drives do not offer it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already in use. Choose a new or empty folder.")


@contextmanager
def new_folder(out: str | PathLike[str]) -> Iterator[Path]:
    """Yield a new or empty folder to fill. On failure, whatever was made is removed."""
    folder = Path(out)
    require_unused(folder)
    existed = folder.exists()
    with writing(folder):
        folder.mkdir(exist_ok=True)
    try:
        yield folder
    except BaseException:
        for path in folder.iterdir() if existed else [folder]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


@contextmanager
def published_whole(folder: Path, *, private: bool, room: Path | None = None) -> Iterator[Path]:
    """Yield a staging folder to fill, and then rename it to `folder`. Every result is published this way.

    It is staged in `room`, or else in a temporary folder. Either way, its parent may be used for scratch files.
    """
    with nullcontext(room) if room else TemporaryDirectory(dir=folder.parent) as scratch, full_disk_as_os_error():
        staging = Path(scratch) / STAGING
        shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
        staging.mkdir(mode=0o700 if private else 0o777)
        yield staging
        _rename_durably(staging, folder)


@contextmanager
def full_disk_as_os_error() -> Iterator[None]:
    """Raise `OSError` for the write failures that Polars reports as its own errors."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        if "os error" not in str(error):
            raise
        raise OSError(str(error)) from None
