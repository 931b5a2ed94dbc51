"""Finding areas by their codes."""

import numpy as np
import polars as pl

from tallyveil.arrays import Ints


class CodeIndex:
    """Sorted once, because a long file looks up millions of codes in each of its batches."""

    def __init__(self, codes: pl.Series) -> None:
        self.codes, self._order = codes, codes.arg_sort().to_numpy().astype(np.int64)
        self._sorted = codes.gather(self._order)

    def positions(self, text: pl.Series) -> Ints:
        """Each one's position among the codes, or -1."""
        lengths, values = text.rle().struct.unnest()  # files tend to list an area's rows together
        at = self._sorted.search_sorted(values).clip(upper_bound=len(self._sorted) - 1)
        found = self._sorted.gather(at).eq_missing(values).to_numpy()
        return np.where(found, self._order[at.to_numpy()], -1).repeat(lengths.to_numpy())
