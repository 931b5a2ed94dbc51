"""How the ledger recognises a data set: by its name, by digests of its records, or by a sketch of its histogram.

Two years of a register have much the same histogram, so likeness alone shows nothing. But they differ by chance, as
two Poisson draws do, and an edited copy differs by far less. A sketch folds the histogram into a few buckets, whose
sums are Poisson draws too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
lazy from scipy.special import bdtrc, ndtr

from tallyveil.arrays import Floats
from tallyveil.errors import InputError

NEEDS_A_NAME = (
    "The study has no title, and no dataset under [records]. Give it one of them: the ledger adds up what is spent "
    "under that name, however the records are edited."
)


# The buckets' counts in each view: of a level's areas by all attributes, by one or by none, or of a column's values.
type Views = dict[str, list[int]]
type Sketch = dict[str, Views]  # for each level, finest first, and then for the file's own `COLUMNS`

BUCKETS = 128
COLUMNS = "*columns"  # no level has a star in its name
JOINT, SINGLE, TOTALS, COLUMN = "joint", "single", "totals", "column"  # how the name of each kind of view begins
# The mean square of standardised differences is about the share of rows that only one of the two data sets has.
MOST_UNSHARED = 0.05
# The quarter of the buckets that differ most are set aside, since one edit to a file of counts can be of any size.
# Of a chi-square with one degree of freedom, the other three quarters have this mean.
TRIMMED_MEAN = 0.368
OFTEN_CLOSE = 0.25  # how often, at most, one bucket of two independent draws is that close
COINCIDENCE = 0.001


def is_close(one: Sketch, other: Sketch) -> bool:
    """Whether two sketches of one study could be of the same records. Very small tables rule out little."""
    level = next(iter(one))
    return all(_chance_of_being_so_close(*pair) <= 1 for pair in _shared_views(one[level], other.get(level, {}))[1])


def is_near_copy(one: Sketch, other: Sketch) -> bool:
    """Compare the files' columns, and the finest level that both have. If they share none, try every pair."""
    ours, theirs = ([level for level in sketch if level != COLUMNS] for sketch in (one, other))
    levels = [(level, level) for level in ours if level in theirs][:1] or list(product(ours, theirs))
    return any(_are_near(one.get(own, {}), other.get(its, {})) for own, its in (*levels, (COLUMNS, COLUMNS)))


def _are_near(ours: Views, theirs: Views) -> bool:
    """Whether they are closer than chance would explain, or are neighbouring data sets."""
    kind, pairs = _shared_views(ours, theirs)
    if pairs and kind in (JOINT, COLUMN) and all(np.abs(one - other).sum() <= 2 for one, other in pairs):
        return True
    chances = [_chance_of_being_so_close(*pair) for pair in pairs]
    return max(chances, default=math.inf) <= 1 and math.prod(chances) <= COINCIDENCE


def _shared_views(ours: Views, theirs: Views) -> tuple[str, list[tuple[Floats, Floats]]]:
    """The views of the most detailed kind that both sketches have."""
    for kind in (JOINT, SINGLE, TOTALS, COLUMN):
        if names := [name for name in ours if name in theirs and name.startswith(kind)]:
            return kind, [(np.array(ours[name], float), np.array(theirs[name], float)) for name in names]
    return "", []


def _chance_of_being_so_close(one: Floats, other: Floats) -> float:
    """A rough chance that independent draws are this close, or infinity if too many rows differ for a copy."""
    both = one + other
    one, both = one[both > 0], both[both > 0]
    if len(both) < 2:  # a mere number of rows shows nothing, unless it is far off
        return 1.0 if np.all(np.abs(2 * one - both) <= 1 + both / 10) else math.inf
    kept, chances = len(both) - max(1, len(both) // 4), [math.inf]
    # Given its sum, a bucket is split binomially: evenly, or in proportion if rows were dropped throughout.
    for share in (0.5, float(np.clip(one.sum() / both.sum(), 0.45, 0.55))):
        residuals, deviations = np.abs(one - share * both), np.sqrt(both * share * (1 - share))
        closest = np.argsort(residuals / deviations)[:kept]
        if np.mean((residuals / deviations)[closest] ** 2) <= TRIMMED_MEAN * MOST_UNSHARED:
            each = 2 * ndtr((residuals + 0.5) / deviations)[closest] - 1
            chances.append(math.comb(len(both), kept) * float(each.prod()))  # tight for a few large buckets
            chances.append(float(bdtrc(kept - 1, len(both), OFTEN_CLOSE)))  # tight for many small ones
    return min(chances)


@dataclass(frozen=True)
class DataSet:
    """It matches the ledger's data set of this name, and any that has one of these digests of its records.

    Records that are only nearly those of another data set are refused. So a change of one person can make the ledger
    refuse the curator, but cannot put a release or a question in another account, which the public would see.
    """

    name: str | None
    digests: Sequence[str] = ()
    make_sketch: Callable[[], Sketch] | None = None
    distinct_from: Sequence[str] = ()  # the names of data sets that the curator declares to be other people

    @cached_property
    def sketch(self) -> Sketch | None:
        return self.make_sketch() if self.make_sketch else None

    def require_name(self) -> None:
        if self.name is None:
            raise InputError(NEEDS_A_NAME)
