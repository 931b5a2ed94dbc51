"""How every Numba kernel is compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

# Sums of floats may be reordered, which lets them use vector instructions. Infinities keep their meaning.
REORDER = {"reassoc", "contract"}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, keep the result on disk, and run without the GIL so that threads scale.

    A kernel calls only kernels in its own file, because Numba's cache does not notice edits to others.
    """
    return cast(Callable[P, R], numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=REORDER)(function))
