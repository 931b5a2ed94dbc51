"""Error metrics, on plain arrays with a row for each area. A metric that is undefined is NaN."""

import numpy as np
from scipy.special import entr

from tallyveil.arrays import Bools, Floats, Histograms, Ints, ratio

SHARE_MOVES = 0.05  # the Census Bureau's limit for the change in the largest group's share


def mean(values: Floats | Bools) -> float:
    return float(values.mean()) if values.size else np.nan


def percent_errors(true: Ints, released: Ints) -> Floats:
    """Compute signed percent errors. Where the truth is 0, the Census Bureau divides by the mean of both counts."""
    return np.nan_to_num(100 * ratio(released - true, np.where(true > 0, true, released / 2)))


def summary(true: Ints, released: Ints) -> dict[str, float]:
    """Compute the Census Bureau's Detailed Summary Metrics, and the mean signed error. Means are unweighted."""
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
    """Compute 1 - total variation distance, which is roughly the share of people who are in the right cell."""
    return float(1 - abs(released - true).sum() / (2 * true.sum())) if true.nnz else np.nan


def quantile_errors(true: Ints, released: Ints, values: Floats) -> tuple[Floats, Floats]:
    """Compute the mean distance between matching quantiles, and the distance between the medians, for each row.

    The first is the Wasserstein distance: the area between the two cumulative distributions. A row that is empty on
    either side is left out.
    """
    both = true.any(axis=1) & released.any(axis=1)
    first, second = (
        counts[both].cumsum(axis=1) / counts[both].sum(axis=1, keepdims=True) for counts in (true, released)
    )
    medians = [values[(shares >= 0.5).argmax(axis=1)] for shares in (first, second)]
    return np.abs(first - second)[:, :-1] @ np.diff(values), np.abs(medians[0] - medians[1])


def largest_group_holds(true: Ints, released: Ints) -> Bools:
    """Test whether the largest released group's share moved by at most 5 points. An emptied area fails."""
    rows, largest = np.arange(len(true)), released.argmax(axis=1)
    before, after = (ratio(counts[rows, largest], counts.sum(axis=1)) for counts in (true, released))
    return np.abs(after - before) <= SHARE_MOVES + 1e-12


def theil_h(groups: Ints) -> float:
    """Compute Theil's (1972) segregation index: 0 if every area has the same mix, and 1 if no area has two groups."""

    def entropy(rows: Ints) -> float:
        totals = rows.sum(axis=1, keepdims=True)
        return float((totals * entr(rows / np.maximum(totals, 1))).sum())

    whole = entropy(groups.sum(axis=0, keepdims=True))
    return 1 - entropy(groups) / whole if whole else np.nan


def dissimilarity(groups: Ints) -> Floats:
    """Compute each group's dissimilarity index (Duncan and Duncan, 1955): the share who must move to match the rest."""
    others = groups.sum(axis=1, keepdims=True) - groups
    return np.asarray(np.abs(ratio(groups, groups.sum(axis=0)) - ratio(others, others.sum(axis=0))).sum(axis=0) / 2)


def burdens(true: Ints, released: Ints) -> dict[str, Floats]:
    """Compute each group's error per 100 members, and the percent error of the totals where its members live."""
    members, of_total = true.sum(axis=0), np.abs(percent_errors(true.sum(axis=1), released.sum(axis=1)))
    return {
        "members": members.astype(float),
        "error_per_100": 100 * ratio(np.abs(released - true).sum(axis=0), members),
        "net_per_100": 100 * ratio((released - true).sum(axis=0), members),
        "area_error_percent": ratio(of_total @ true, members),
    }


def housing_faults(residents: Ints, homes: Ints) -> dict[str, int]:
    """Count the areas with each kind of disagreement between household residents and occupied homes."""
    return {
        "residents but no occupied home": int(((residents > 0) & (homes == 0)).sum()),
        "an occupied home but no residents": int(((residents == 0) & (homes > 0)).sum()),
        "fewer residents than occupied homes": int((residents < homes).sum()),
        "over 10 people a home": int(((homes > 0) & (residents > 10 * homes)).sum()),
    }
