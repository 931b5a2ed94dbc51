"""How every Numba kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

# Sums of floats may be reordered, which lets them use vector instructions. Infinities keep their meaning.
REORDER = {"reassoc", "contract"}


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # Numba checks only the kernel's own file for edits, though it compiles in the kernels of other files too.
        self._cache_file._source_stamp = (self._cache_file._source_stamp, _imported_sources(function.__globals__))

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # a full disk costs only the time to compile again
            super().save_overload(signature, compiled)


def _imported_sources(namespace: dict[str, Any]) -> list[bytes]:
    """Return a hash of each file from which a module imports kernels, directly or through those files."""
    functions = [each.py_func for each in namespace.values() if is_jitted(each)]
    others = {each.__code__.co_filename: each.__globals__ for each in functions if each.__globals__ is not namespace}
    return [
        digest
        for file, theirs in others.items()
        for digest in (sha256(Path(file).read_bytes()).digest(), *_imported_sources(theirs))
    ]


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, keep the result on disk, and run without the GIL so that threads scale.

    To call a kernel of another file, import it by name at the top. The cache then notices edits to that file too.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=REORDER)(function)
    with suppress(RuntimeError):  # Numba found no folder to write to, so each run compiles anew
        compiled._cache = _Cache(function)
    return cast(Callable[P, R], compiled)
