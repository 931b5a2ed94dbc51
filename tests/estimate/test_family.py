import numpy as np
import peers
import pytest
from families import random_family
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import block_array, eye_array, kron, vstack

from tallyveil.estimate.family import Family, Limits
from tallyveil.estimate.least_squares import fit
from tallyveil.estimate.rounding.apportionment import apportion, round_root
from tallyveil.estimate.rounding.controlled import round_controlled
from tallyveil.estimate.topdown import fit_in_passes
from tallyveil.study.groupings import Queries


def dealt(x, parent, limits):
    return apportion(x, parent, limits, True) if len(parent) else round_root(x, limits, [], True)


def assert_feasible(counts, parent, limits):
    sums = peers.summing_matrix(limits.row_of_cell, len(limits.lower)) @ counts
    assert counts.min() >= 0
    assert not len(parent) or np.array_equal(counts.sum(axis=1), parent)
    assert (limits.lower <= sums).all()
    assert (sums <= limits.upper).all()


@pytest.mark.parametrize("seed", range(60))
def test_least_squares_agrees_with_piqp(seed):
    parent, measured, limits, _ = random_family(seed, root=seed % 6 == 0)
    theirs = peers.piqp_fit(parent, measured, limits)
    assert fit(parent, measured, limits) == pytest.approx(theirs, abs=0.1)
    assert fit(parent, measured, limits, tolerance=1e-6) == pytest.approx(theirs, abs=0.005)


@pytest.mark.parametrize("seed", range(20))
def test_least_squares_copes_with_tables_of_very_different_precision(seed):
    parent, measured, limits, _ = random_family(seed, spread=10_000)
    error = fit(parent, measured, limits) - peers.piqp_fit(parent, measured, limits)
    assert np.abs(error).max() < 0.05 * measured.precision[-1].min() ** -0.5


@pytest.mark.parametrize("seed", range(20))
def test_least_squares_keeps_its_limits_when_noise_dwarfs_the_counts(seed):
    parent, measured, limits, _ = random_family(seed)
    noisy = np.random.default_rng(seed).normal(0, 3000, measured.noisy.shape)
    measured = measured._replace(noisy=noisy)
    x = fit(parent, measured, limits)
    sums = peers.summing_matrix(limits.row_of_cell, len(limits.lower)) @ x
    assert sums == pytest.approx(sums.clip(limits.lower, limits.upper), abs=0.01)
    assert x == pytest.approx(peers.piqp_fit(parent, measured, limits), abs=0.5)


@pytest.mark.parametrize("seed", range(20))
def test_totals_first_agrees_with_piqp(seed):
    family = Family(None, None, *random_family(seed)[:3], totals_first=True)
    assert fit_in_passes(family) == pytest.approx(fit_in_passes(family, peers.piqp_fit), abs=0.1)


def test_totals_first_ignores_what_the_other_tables_say_of_totals():
    parent, measured, limits, truth = random_family(1)
    measured.noisy[0] = truth.sum(axis=0)
    measured.noisy[1:, 0] += 5
    free = limits._replace(lower=0 * limits.lower, upper=limits.upper + np.inf)
    first, together = (
        fit_in_passes(Family(None, None, parent, measured, free, choice)).sum(axis=0) for choice in (True, False)
    )
    assert first == pytest.approx(truth.sum(axis=0), abs=0.11)
    assert together[0] > first[0] + 5


class Rounding:
    """The rounding problem as the Bureau states it: an integer programme with absolute values."""

    def __init__(self, x, parent, limits, totals_first):
        self.x, self.parent, self.limits = x, parent, limits
        by_row = peers.summing_matrix(limits.row_of_cell, limits.row_of_cell.max() + 1)
        self.sums = vstack([kron(by_row, eye_array(x.shape[1])), eye_array(x.size)], format="csr")
        self.targets = np.rint(self.sums @ x.ravel())
        self.weights = np.ones(len(self.targets))
        self.weights[: x.shape[1]] = 1000 if totals_first else 1

    def cost(self, counts):
        return self.weights @ np.abs(self.sums @ counts.ravel() - self.targets)

    def least_cost(self):
        x, gaps = np.round(self.x, 7), eye_array(len(self.targets))
        shared = kron(eye_array(len(self.parent), len(x)), np.ones((1, x.shape[1])))
        matrix = block_array(
            [[self.sums, -gaps, gaps], [self.sums[: self.limits.lower.size], None, None], [shared, None, None]]
        )
        sides = ([*self.targets, *side.ravel(), *self.parent] for side in self.limits[1:])
        spare = 2 * len(self.targets)
        return milp(
            [*np.zeros(x.size), *self.weights, *self.weights],
            constraints=LinearConstraint(matrix, *sides),
            integrality=1,
            bounds=Bounds([*np.floor(x).ravel(), *[0] * spare], [*np.ceil(x).ravel(), *[np.inf] * spare]),
            options={"mip_rel_gap": 0},
        ).fun


@pytest.mark.parametrize("seed", range(60))
def test_rounding_agrees_with_an_integer_programme(seed):
    parent, measured, limits, _ = random_family(seed, root=seed % 6 == 0)
    x, totals_first = fit(parent, measured, limits), seed % 2 == 1
    counts, problem = round_controlled(x, parent, limits, totals_first), Rounding(x, parent, limits, totals_first)
    assert_feasible(counts, parent, limits)
    assert np.abs(counts - x).max() < 1
    assert problem.cost(counts) == pytest.approx(problem.least_cost())


@pytest.mark.parametrize("seed", range(10))
def test_the_benchmarks_peer_rounds_as_well_as_we_do(seed):
    parent, measured, limits, _ = random_family(seed)
    x = fit(parent, measured, limits)
    x = np.where(np.abs(x - np.rint(x)) < 1e-3, np.rint(x), x)
    problem = Rounding(x, parent, limits, True)
    theirs = peers.ortools_round(x, parent, limits, True)
    assert_feasible(theirs, parent, limits)
    assert problem.cost(theirs) == problem.cost(round_controlled(x, parent, limits, True))


@pytest.mark.parametrize("seed", range(30))
def test_rounding_keeps_every_limit_however_bad_the_estimate(seed):
    parent, _, limits, truth = random_family(seed, root=seed % 6 == 0)
    x = np.random.default_rng(seed).gamma(0.3, 10.0 ** (seed % 7), truth.shape)
    assert_feasible(round_controlled(x, parent, limits, True), parent, limits)


def test_limits_that_nothing_meets_are_never_passed_off_as_met():
    parent, _, limits, truth = random_family(1)
    limits.lower[0], limits.upper[0] = parent.sum(), np.inf
    with pytest.raises(AssertionError, match="No whole numbers"):
        round_controlled(truth.astype(float), parent, limits, False)


@pytest.mark.parametrize("seed", range(30))
def test_apportionment_keeps_every_limit_however_bad_the_estimate(seed):
    parent, _, limits, truth = random_family(seed, root=seed % 3 == 0)
    x = np.random.default_rng(seed).gamma(0.3, 10.0 ** (seed % 7), truth.shape)
    assert_feasible(dealt(x, parent, limits), parent, limits)
    assert np.array_equal(dealt(truth.astype(float), parent, limits), truth)


def test_a_thin_root_keeps_the_margin_of_its_last_variable():
    """Each of 300 groups has one person, and the likeliest of ten values is the same in all."""
    cells, chances = np.arange(3000), np.arange(1, 11) / 55
    rows = Queries([cells * 0, cells // 10], [1, 300]).rows(cells).of_cell
    limits = Limits(rows, np.zeros((1, 1)), np.full((1, 1), np.inf))
    counts = round_root(np.tile(chances, 300)[:, None], limits, [cells // 10, cells % 10], True).reshape(300, 10)
    assert (counts.sum(axis=1) == 1).all()
    assert counts.sum(axis=0) == pytest.approx(300 * chances, abs=2)


@pytest.mark.parametrize("children", [1, 12])
def test_apportionment_thin_means_keeps_the_nested_sums_close(children):
    rng, cells = np.random.default_rng(0), np.arange(1200)
    rows = Queries([cells // size for size in (1200, 120, 12, 2)], [1, 10, 100, 600]).rows(cells).of_cell
    parent = 1 + rng.poisson(0.5, len(cells))
    x = rng.dirichlet(np.arange(1, 13), len(cells))[:, :children] * parent[:, None]
    limits = Limits(rows, np.zeros((1, children)), np.full((1, children), np.inf))
    counts = dealt(x, parent if children > 1 else parent[:0], limits)
    gaps = np.abs(peers.summing_matrix(rows, rows.max() + 1) @ (counts - x))
    assert gaps[:111].max() <= 1.5
    assert gaps.max() < 2
    assert children == 1 or np.array_equal(counts.sum(axis=1), parent)


@pytest.mark.parametrize("seed", range(20))
def test_rounding_cell_by_cell_is_nearest_to_the_real_values(seed):
    parent, measured, limits, _ = random_family(seed)
    x = fit(parent, measured, limits)
    counts = round_controlled(x, parent, limits, True, keep_sums=False)
    assert_feasible(counts, parent, limits)
    limited = kron(peers.summing_matrix(limits.row_of_cell, len(limits.lower)), eye_array(x.shape[1]))
    shared = kron(eye_array(len(x)), np.ones((1, x.shape[1])))
    rules = [
        LinearConstraint(limited, limits.lower.ravel(), limits.upper.ravel()),
        LinearConstraint(shared, parent, parent),
    ]
    best = milp(
        1 - 2 * (x % 1).ravel(),
        constraints=rules,
        integrality=1,
        bounds=Bounds(np.floor(x).ravel(), np.ceil(x).ravel()),
    )
    assert np.abs(counts - x).sum() == pytest.approx(np.abs(best.x - x.ravel()).sum(), abs=0.03)
