"""A release's output folder: its lock, its scratch space, and the key that outlives a crash."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tallyveil.errors import InputError
from tallyveil.files.layout import NOTES, PRIVATE, PUBLIC, SIMULATION
from tallyveil.files.publishing import DRAFTS, STAGING, replacing
from tallyveil.files.writer import write_table
from tallyveil.records.loading import Records

LOCK, FROZEN, LOG = "lock", "frozen.json", "run.json"
SCRATCH, CHECKPOINTS, DROPPED = "scratch", "checkpoints", "dropped.csv"


@dataclass(frozen=True)
class Frozen:
    """What must not change between the charge and the end of the release."""

    id: str
    key: str
    digests: dict[str, str]
    plan: dict[str, Any]  # the study's `measure` and `regroup`, so that a resume never plans again


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.private = path, path / PRIVATE

    @property
    def is_unfinished(self) -> bool:
        return (self.private / FROZEN).exists()

    def refuse_if_used(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file. The output needs a new or empty folder.")
        if self.is_unfinished:
            return
        ours = {
            self.private,
            *(self.private / name for name in (LOCK, STAGING, LOG, SCRATCH, CHECKPOINTS, NOTES, DROPPED)),
            *self.private.glob(DRAFTS),
        }
        if found := sorted({*self.path.iterdir(), *self.private.glob("*")} - ours):
            name = found[-1].relative_to(self.path)
            what = f"a finished release, in {name}" if str(name) in (PUBLIC, SIMULATION) else name
            raise InputError(f"{self.path} is already in use: it holds {what}. Choose a new or empty folder.")

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """Hold the folder against other releases, and leave nothing behind if this one is refused.

        Yield a private folder for files that do not outlast this run.
        """
        created = [path for path in (self.private, self.path) if not path.exists()]
        lock = FileLock(self.private / LOCK, blocking=False)
        try:
            self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.private.chmod(0o700)
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.path} is already in use: another release is running there.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}.") from None
        try:
            self.refuse_if_used()
            with self._scratch() as scratch:
                yield scratch
        except InputError:
            with suppress(OSError):
                if created:
                    (self.private / LOCK).unlink()
                for path in created:
                    path.rmdir()
            raise
        except OSError as error:
            error.add_note("Once that is put right, the same command will finish the release, and charge only once.")
            raise
        finally:
            lock.release()

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = self.private / SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
        scratch.mkdir(exist_ok=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def thaw(self) -> Frozen:
        try:
            return Frozen(**json.loads((self.private / FROZEN).read_bytes()))
        except ValueError, TypeError:
            raise InputError(
                f"{self.private / FROZEN} is damaged, so this release cannot be finished. Put back a copy of that "
                "file, or release to a new folder with `again=True`, which spends the budget a second time."
            ) from None

    def freeze(self, frozen: Frozen) -> None:
        with replacing(self.private / FROZEN, private=True) as file:
            file.write(json.dumps(asdict(frozen)).encode())

    def keep_notes(self, records: Records) -> None:
        if records.notes:
            with replacing(self.private / NOTES, private=True) as file:
                file.write("".join(f"{note}\n" for note in records.notes).encode())
        if records.dropped is not None:
            write_table(records.dropped, self.private / DROPPED, confidential=True)

    def destroy_key(self) -> None:
        """Delete the key last, because while it exists the same command can come back and finish cleaning up."""
        for name in (SCRATCH, CHECKPOINTS):
            shutil.rmtree(self.private / name, ignore_errors=True)
        for path in (*self.private.glob(DRAFTS), self.private / FROZEN):
            path.unlink(missing_ok=True)
