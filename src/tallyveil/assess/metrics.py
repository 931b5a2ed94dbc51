"""Measures of error, on plain arrays with a row for each area. One that is not defined is NaN."""

import numpy as np
from scipy.special import entr

from tallyveil.arrays import Bools, Floats, Histograms, Ints, ratio

SHARE_MOVES = 0.05


def mean(values: Floats | Bools) -> float:
    return float(values.mean()) if values.size else np.nan


def percent_errors(true: Ints, released: Ints) -> Floats:
    """As the Census Bureau has it: where the truth is 0, the divisor is the mean of the two counts."""
    return np.nan_to_num(100 * ratio(released - true, np.where(true > 0, true, released / 2)))


def summary(true: Ints, released: Ints) -> dict[str, float]:
    """The Census Bureau's Detailed Summary Metrics, and the mean signed error. Means are unweighted."""
    errors, percents = (released - true).astype(float), percent_errors(true, released)
    rmse, sizes = mean(errors**2) ** 0.5, np.abs(percents)
    return {
        "areas": len(true),
        "mae": mean(np.abs(errors)),
        "rmse": rmse,
        "mape": mean(sizes),
        "malpe": mean(percents),
        "cv": 100 * rmse / true.mean() if true.any() else np.nan,
        "bias": mean(errors),
        "off_2_to_5_percent": int(((sizes >= 2) & (sizes <= 5)).sum()),
        "off_over_5_percent": int((sizes > 5).sum()),
        "off_over_10_percent": int((sizes > 10).sum()),
        "off_over_200": int((np.abs(errors) > 200).sum()),
    }


def one_minus_tvd(true: Histograms, released: Histograms) -> float:
    """1 less the L1 error over twice the population: roughly the share of people who are in the right cell."""
    return float(1 - abs(released - true).sum() / (2 * true.sum())) if true.nnz else np.nan


def quantile_errors(true: Ints, released: Ints, values: Floats) -> tuple[Floats, Floats]:
    """For each row with people in both: the mean distance between like quantiles, and that between the medians.

    The first is the area between the two cumulative distributions.
    """
    both = true.any(axis=1) & released.any(axis=1)
    first, second = (
        counts[both].cumsum(axis=1) / counts[both].sum(axis=1, keepdims=True) for counts in (true, released)
    )
    medians = [values[(shares >= 0.5).argmax(axis=1)] for shares in (first, second)]
    return np.abs(first - second)[:, :-1] @ np.diff(values), np.abs(medians[0] - medians[1])


def largest_group_holds(true: Ints, released: Ints) -> Bools:
    """Whether the share of the largest released group moved by at most 5 points. It does not in an emptied area."""
    rows, largest = np.arange(len(true)), released.argmax(axis=1)
    before, after = (ratio(counts[rows, largest], counts.sum(axis=1)) for counts in (true, released))
    return np.abs(after - before) <= SHARE_MOVES + 1e-12


def theil_h(groups: Ints) -> float:
    """0 if every area has the same mix, and 1 if no area has two groups."""

    def entropy(rows: Ints) -> float:
        totals = rows.sum(axis=1, keepdims=True)
        return float((totals * entr(rows / np.maximum(totals, 1))).sum())

    whole = entropy(groups.sum(axis=0, keepdims=True))
    return 1 - entropy(groups) / whole if whole else np.nan


def dissimilarity(groups: Ints) -> Floats:
    """For each group, the share of it that would have to move to be spread as everyone else is."""
    others = groups.sum(axis=1, keepdims=True) - groups
    return np.asarray(np.abs(ratio(groups, groups.sum(axis=0)) - ratio(others, others.sum(axis=0))).sum(axis=0) / 2)


def burdens(true: Ints, released: Ints) -> dict[str, Floats]:
    """For each group: its own error per 100 members, and the percent error of the total where they live."""
    members, of_total = true.sum(axis=0), np.abs(percent_errors(true.sum(axis=1), released.sum(axis=1)))
    return {
        "members": members.astype(float),
        "error_per_100": 100 * ratio(np.abs(released - true).sum(axis=0), members),
        "net_per_100": 100 * ratio((released - true).sum(axis=0), members),
        "area_error_percent": ratio(of_total @ true, members),
    }


def housing_faults(residents: Ints, homes: Ints) -> dict[str, int]:
    """How many areas have each kind of disagreement between household residents and occupied homes."""
    return {
        "residents but no occupied home": int(((residents > 0) & (homes == 0)).sum()),
        "an occupied home but no residents": int(((residents == 0) & (homes > 0)).sum()),
        "fewer residents than occupied homes": int((residents < homes).sum()),
        "over 10 people a home": int(((homes > 0) & (residents > 10 * homes)).sum()),
    }
