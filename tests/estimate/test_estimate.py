from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import beside_the_truth, broken_rules, cases

import tallyveil
from tallyveil.estimate.pooling import Pooled
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.releases.inputs import read_inputs
from tallyveil.study.public import load_study
from tallyveil.synthetic.population import synthesize


def simulate(case, **options):
    with TemporaryDirectory() as out:
        return tallyveil.release(case.study, out, areas=case.areas, records=case.records, seed=0, **options).counts


ESTIMATORS = st.sampled_from(["bayes", "least-squares", "topdown"])


@settings(max_examples=80)
@given(cases(), ESTIMATORS)
def test_a_feasible_study_always_meets_every_rule(case, estimator):
    assert broken_rules(case, simulate(case, estimator=estimator)) == []


@settings(max_examples=5)
@given(cases())
def test_any_feasible_study_can_be_planned(case):
    case.study["measure"] = {}
    assert broken_rules(case, simulate(case)) == []


@settings(max_examples=30)
@given(cases(budgets=[1e7, 1e20]), ESTIMATORS)
def test_the_release_is_the_truth_when_the_budget_has_no_limit(case, estimator):
    finest = case.study["areas"]["levels"][-1]
    case.study["measure"][finest] = {"share": 1, "tables": {"detailed": 1}}
    both = beside_the_truth(case, simulate(case, estimator=estimator))
    assert both["released"].equals(both["count"])


@settings(max_examples=12)
@given(cases())
def test_a_seed_gives_the_same_counts_with_one_worker_or_two(case):
    assert simulate(case, workers=1).equals(simulate(case, workers=2))


@settings(max_examples=30)
@given(cases())
def test_a_synthetic_population_keeps_the_rules_of_any_study(case):
    case.study.update(exact=[], privacy={"rho": 1, "neighbours": "add-remove"})
    study = load_study(case.study, case.areas)
    assert broken_rules(case, study.as_frame(synthesize(study, 300, np.random.default_rng(0)))) == []


def test_error_falls_as_the_budget_grows(example):
    def error(rho):
        study = {**load_study(example).document.data, "privacy": {"rho": rho}}
        files = {name: example.folder / f"{name}.csv" for name in ("areas", "records")}
        runs = (tallyveil.release(study, example.out / f"{rho}-{seed}", seed=seed, **files) for seed in range(5))
        return sum(np.abs(tallyveil.tabulate(run, area="block")["count"].to_numpy() - truth).sum() for run in runs)

    truth = [42, 29, 9, 20, 0]
    assert error(0.01) > error(0.3) > error(10) > error(1000) == 0


def pooled_and_raw(example):
    inputs = read_inputs(load_study(example))
    raw = NoisyMeasurements(inputs.records.truth, inputs.study.schema, inputs.allocation, simulation_key(0))
    return Pooled(raw, inputs.study.tree, upward=False), raw, inputs.study.tree


def test_only_an_only_child_is_pooled_with_a_parent_that_is_measured(example):
    pooled, raw, tree = pooled_and_raw(example)
    queries, towns = np.arange(raw.queries.size), tree.nodes(1)
    (east, west), wests_only_ward = raw.read(towns, queries).T, raw.read(tree.nodes(2), queries)[:, -1]
    assert pooled.read(towns, queries) == pytest.approx(np.column_stack([east, (west + wests_only_ward) / 2]))
    assert pooled.precisions(towns) == pytest.approx(np.tile([1 / 18, 2 / 18], (3, 1)))


def test_a_level_that_is_not_measured_reads_the_sum_of_its_children(example):
    pooled, raw, tree = pooled_and_raw(
        example.unplanned().append("study.toml", "[measure.block]\nshare=1\ntables={detailed=1}")
    )
    queries = np.arange(raw.queries.size)
    assert pooled.read(range(1), queries)[:, 0] == pytest.approx(raw.read(tree.nodes(3), queries).sum(axis=1))
    assert pooled.precisions(range(1)) == pytest.approx(1 / (5 * 2), rel=1e-6)


def test_the_total_is_estimated_under_add_remove(example):
    example.edit("study.toml", "rho = 0.5", 'rho = 0.01\nneighbours = "add-remove"')
    totals = {tallyveil.release(example, example.out / str(seed), seed=seed).counts["count"].sum() for seed in range(6)}
    assert len(totals) > 3


def test_a_parent_leaves_room_for_its_childrens_invariant_totals(tmp_path):
    """Summed limits would let the top put all 100 people in prison, though the prison's block holds 2."""
    study = {
        "areas": {"levels": ["town", "block"]},
        "records": {"count": "count"},
        "attributes": {"home": ["house", "prison"]},
        "privacy": {"rho": 1e-6},
        "measure": {"town": {"share": 1, "tables": {"detailed": 1}}},
        "exact": [{"level": "block", "table": "total"}],
        "bounds": [{"where": {"home": "prison"}, "per": "prisons"}],
    }
    areas = pl.DataFrame({"town": "T", "block": ["a", "b"], "prisons": [0, 1]})
    records = pl.DataFrame({"block": ["a", "b"], "home": ["house", "prison"], "count": [98, 2]})
    for seed in range(8):
        counts = tallyveil.release(study, tmp_path / str(seed), areas=areas, records=records, seed=seed).counts
        assert counts.filter(block="a").rows() == [("a", "house", 98)]
