import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import root

from tallyveil.estimate.pooling import pool
from tallyveil.proportional_fitting import fit_proportionally


@pytest.mark.parametrize("has_totals", [True, False])
def test_proportional_fitting_is_the_log_linear_model_with_those_margins(has_totals):
    """The limit is start * exp(A'y) for the y that gives the margins, which a general root finder can solve for."""
    rng, rows = np.random.default_rng(0), np.arange(12)
    truth, start = rng.integers(1, 30, (12, 3)), rng.uniform(0.5, 2, (12, 3))
    truth[4, 1] = start[4, 1] = 0
    indicators = [np.eye(4)[rows // 3].T, np.eye(3)[rows % 3].T]
    sums = np.vstack([np.kron(each, np.eye(3)) for each in indicators])
    if has_totals:
        sums = np.vstack([sums, np.kron(np.eye(12), np.ones(3))])

    def model(y):
        return start.ravel() * np.exp(y @ sums)

    solved = root(lambda y: np.log(sums @ model(y) / (sums @ truth.ravel())), np.zeros(len(sums)), method="lm")
    values, margins = start.copy(), [(each.argmax(axis=0), each @ truth) for each in indicators]
    fit_proportionally(values, margins, truth.sum(axis=1) if has_totals else rows[:0], passes=200)
    assert values.ravel() == pytest.approx(model(solved.x), rel=1e-6)


def test_proportional_fitting_leaves_empty_rows_and_groups_empty():
    values = np.array([[0.0, 0.0], [1.0, 3.0]])
    fit_proportionally(values, [(np.arange(2), np.array([[1e9, 1e9], [2.0, 6.0]]))], np.array([0, 4]), passes=2)
    assert values.tolist() == [[0, 0], [1, 3]]


def test_pooling_is_the_weighted_mean_and_ignores_what_was_not_measured():
    estimates, precisions = np.array([[10.0, 7, 3], [20, 99, 5]]), np.array([[3.0, 2, 0], [1, 0, 0]])
    pooled, precision = pool(estimates[0], precisions[0], estimates[1], precisions[1])
    assert (pooled.tolist(), precision.tolist()) == ([12.5, 7, 3], [4, 2, 0])


def test_a_cached_kernel_is_compiled_again_when_one_that_it_calls_changes(tmp_path):
    def write(name, imports, result):
        lines = ["from tallyveil.jit import kernel", imports, "@kernel", f"def {name}(): return {result}"]
        (tmp_path / f"{name}.py").write_text("\n".join(lines))

    def result_and_cache_hits():
        script = "from outer import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    write("inner", "", 1)
    write("middle", "from inner import inner", "inner()")
    write("outer", "from middle import middle", "middle()")
    assert [result_and_cache_hits(), result_and_cache_hits()] == [["1", "0"], ["1", "1"]]
    write("inner", "", 2)
    assert result_and_cache_hits() == ["2", "0"]
