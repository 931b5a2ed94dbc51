"""Each measure of error, on a case worked out on paper."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import wasserstein_distance

from tallyveil.assess import metrics
from tallyveil.report.pages import rounded
from tallyveil.tradeoffs.bottom_up import highest


def test_the_bureaus_summary():
    true, released = np.array([100, 50, 0, 0, 10_000]), np.array([98, 53, 4, 0, 9700])
    assert metrics.percent_errors(true, released).tolist() == [-2, 6, 200, 0, -3]
    rmse = ((4 + 9 + 16 + 0 + 90_000) / 5) ** 0.5
    assert metrics.summary(true, released) == pytest.approx(
        {
            "areas": 5,
            "mae": 309 / 5,
            "rmse": rmse,
            "mape": 211 / 5,
            "malpe": 201 / 5,
            "cv": 100 * rmse / 2030,
            "bias": -295 / 5,
            "off_2_to_5_percent": 2,
            "off_over_5_percent": 2,
            "off_over_10_percent": 1,
            "off_over_200": 1,
        }
    )


def test_one_minus_tvd_is_the_share_left_in_place():
    assert metrics.one_minus_tvd(csr_array([[6, 2], [0, 2]]), csr_array([[3, 2], [1, 4]])) == pytest.approx(0.7)


def test_error_over_quantiles_knows_a_near_miss_from_a_far_one():
    true = np.array([[0, 0, 4], [0, 0, 4], [2, 2, 0], [1, 0, 0]])
    released = np.array([[0, 4, 0], [8, 0, 0], [1, 3, 0], [0, 0, 0]])
    quantiles, medians = metrics.quantile_errors(true, released, np.array([1.0, 99, 100]))
    assert (quantiles.tolist(), medians.tolist()) == ([1, 99, 98 / 4], [1, 99, 98])


def test_error_over_quantiles_agrees_with_scipy():
    rng = np.random.default_rng(0)
    (true, released), ages = rng.poisson(2, (2, 20, 9)), np.sort(rng.random(9))
    theirs = [wasserstein_distance(ages, ages, *pair) for pair in zip(true, released, strict=True)]
    assert metrics.quantile_errors(true, released, ages)[0] == pytest.approx(theirs)


def test_the_largest_group_may_move_five_points():
    true, released = np.array([[60, 40], [60, 40], [49, 51], [5, 5]]), np.array([[65, 35], [66, 34], [26, 24], [0, 0]])
    assert metrics.largest_group_holds(true, released).tolist() == [True, False, True, False]


def test_segregation():
    assert metrics.theil_h(np.array([[5, 0], [0, 9], [0, 0]])) == 1
    assert metrics.theil_h(np.array([[1, 2], [3, 6]])) == pytest.approx(0)
    # Half of the people live in an area that is as mixed as the whole, and half where there is one group.
    assert metrics.theil_h(np.array([[2, 2], [2, 0], [0, 2]])) == pytest.approx(0.5)
    assert metrics.dissimilarity(np.array([[30, 10], [10, 30]])).tolist() == [0.5, 0.5]


def test_who_bears_the_error():
    burdens = metrics.burdens(np.array([[90, 10], [0, 10]]), np.array([[89, 12], [2, 11]]))
    assert {name: values.tolist() for name, values in burdens.items()} == {
        "members": [90, 20],
        "error_per_100": pytest.approx([100 * 3 / 90, 15]),
        "net_per_100": pytest.approx([100 / 90, 15]),
        "area_error_percent": pytest.approx([1, (1 + 30) / 2]),
    }


def test_homes_that_cannot_hold_their_residents():
    faults = metrics.housing_faults(np.array([3, 3, 0, 1, 21, 20, 0]), np.array([0, 0, 2, 2, 2, 2, 0]))
    assert list(faults.values()) == [2, 1, 2, 1]


@pytest.mark.parametrize(("total", "counts"), [(1, [1, 0, 0, 0]), (5, [4, 0, 1, 0]), (30, [12, 3, 9, 6])])
def test_bottom_up_takes_the_nearest_counts_with_a_total(total, counts):
    kept, found = highest(np.array([6.1, -3.2, 3.3, 0.4]), total)
    assert np.bincount(kept, found, 4).tolist() == counts


def test_figures_are_rounded_for_reading():
    figures = [(3.1876, None), (12_345.6, None), (7.0, None), (-0.00001, None), (0.98765, 0.0021), (np.nan, None)]
    assert [rounded(*pair) for pair in figures] == ["3.19", "12,346", "7", "0.0000", "0.988 ± 0.002", ""]
