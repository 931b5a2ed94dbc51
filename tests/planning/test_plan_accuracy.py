"""The floors of a plan, and the accuracy that it states."""

import itertools

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.estimate.topdown import TopDown
from tallyveil.planning.accuracy import accuracy_of
from tallyveil.planning.candidates import candidates
from tallyveil.planning.goals import published_goals
from tallyveil.planning.planner import invented_population, planned
from tallyveil.planning.simulation import mean_errors, simulate
from tallyveil.planning.split import allocate, evenly_split
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.randomness import simulation_key
from tallyveil.study.public import load_study

BUDGETS = [{"rho": 0.08}, {"epsilon": 1}]


def register(privacy, wards=120, **sections):
    settings = {
        "title": "Cases",
        "areas": {"levels": ["state", "county", "ward"]},
        "attributes": {"disease": list("abcde"), "age": ["young", "middle", "old"], "sex": ["f", "m"]},
        "privacy": {**privacy, "neighbours": "add-remove"},
        "publish": {"tables": ["total", "disease", "age", "sex"]},
    }
    ward = np.arange(wards)
    return settings | sections, pl.DataFrame({"state": "S", "county": ward // min(12, wards // 2), "ward": ward})


def accuracy(study):
    return {(goal.area, goal.table.name): own for goal, own in accuracy_of(study, published_goals(study)).items()}


def least_squares(study, area, table):
    """By brute force: the weights of the unbiased estimates as [count, measurement], and each measurement's noise."""
    allocation, tree = allocate(study), study.tree

    def queries(members, table):
        return np.kron(members.toarray(), np.eye(table.size)[study.schema.grouping(table)].T)

    measured = [
        (queries(tree.members(depth), each), allocation.budget.part(share).noise())
        for depth in range(len(tree.levels))
        for each, share in allocation.shares_at(depth).items()
    ]
    design = np.vstack([rows for rows, _ in measured])
    noises = [noise for rows, noise in measured for _ in rows]
    spread = np.sqrt([noise.variance for noise in noises])
    wanted = queries(study.members(area), study.schema.table(table))
    return wanted @ np.linalg.pinv(design / spread[:, None], rtol=1e-10) / spread, noises


MEASURE = {
    "state": {"share": 1, "tables": {"detailed": 1}},
    "county": {"share": 2, "tables": {"total": 1, "age*sex": 1}},
    "ward": {"share": 6, "tables": {"disease": 4, "age*sex": 2, "disease*sex": 1}},
}


@pytest.mark.parametrize("privacy", BUDGETS)
@pytest.mark.parametrize(
    ("area", "table"), [("ward", "disease"), ("ward", "age"), ("county", "total"), ("state", "sex")]
)
def test_the_stated_accuracy_is_that_of_least_squares_on_real_noise(privacy, area, table):
    study = load_study(*register(privacy, wards=8, measure=MEASURE))
    stated, (weights, noises) = accuracy(study)[area, table], least_squares(study, area, table)
    variances = weights**2 @ [noise.variance for noise in noises]
    assert stated.standard_error == pytest.approx(np.sqrt(variances.mean()))

    runs = [(noise, len(list(same))) for noise, same in itertools.groupby(noises)]
    zeros = [np.zeros((count, 4000), np.int64) for _, count in runs]
    errors = weights @ np.vstack(with_noise(zeros, [noise for noise, _ in runs], simulation_key(1)))
    assert stated.error == pytest.approx(np.abs(errors).mean() * study.schema.table(table).size, rel=0.05)
    threshold = np.quantile(errors.max(axis=0), 0.95)
    assert stated.excess == pytest.approx(threshold - np.quantile(errors, 0.2), rel=0.08)


def test_slight_geometric_noise_keeps_its_long_tail():
    measure = {"ward": {"share": 1, "tables": {"disease": 1}}}
    study = load_study(*register({"epsilon": 3}, wards=2000, measure=measure))
    # Among 10,000 counts, noise reaches 4 in 6% of releases, and 5 in 0.3%.
    assert accuracy(study)["ward", "disease"].as_stated()["detectable"] == 5


@pytest.mark.parametrize("privacy", [*BUDGETS, {}])
def test_no_published_table_is_much_worse_than_under_an_even_split(privacy):
    targets = [] if privacy else [{"area": "ward", "table": "sex", "error": 6}]
    settings, areas = register(privacy, plan={"targets": targets})
    study = load_study(tallyveil.plan(settings, areas=areas)["study"], areas)
    plan, even = accuracy(study), accuracy(evenly_split(study))
    assert max(plan[key].standard_error / even[key].standard_error for key in even) < 1.26
    if privacy:
        assert plan["ward", "disease"].standard_error < 0.85 * even["ward", "disease"].standard_error


@pytest.mark.parametrize("pure", [False, True])
def test_a_detectable_target_gets_about_the_smallest_budget_that_meets_it(pure):
    targets = [
        {"area": "ward", "table": "disease", "detectable": 30},
        {"area": "ward", "table": "disease", "error": 99},
    ]
    settings, areas = register({}, plan={"targets": targets, "people": 3000})
    result = tallyveil.plan(settings, areas=areas, pure=pure)
    (row,) = (row for row in result["expected"] if row["detectable_target"])
    assert 28 <= row["detectable"] <= row["detectable_target"] == 30
    assert row["target"] == 99
    assert row["share"] == result["levels"]["ward"]["tables"]["disease"]["share"] > 0.3
    assert result["study"]["plan"]["targets"] == targets


def test_a_target_must_ask_for_something():
    with pytest.raises(tallyveil.InputError, match="give error, detectable or both"):
        load_study(*register({}, plan={"targets": [{"area": "ward", "table": "sex"}]}))


def test_no_budget_shows_an_excess_in_a_level_that_is_capped_at_nothing():
    settings, areas = register(
        {}, plan={"targets": [{"area": "ward", "table": "sex", "detectable": 9}], "caps": {"ward": 0}}
    )
    with pytest.raises(tallyveil.InputError, match="a cap of 0 leaves sex unmeasured in each ward"):
        tallyveil.plan(settings, areas=areas)


def test_a_target_for_an_error_keeps_the_digest_of_an_unfinished_release():
    study = load_study(*register({"rho": 1}, plan={"targets": [{"area": "ward", "table": "sex", "error": 2}]}))
    assert '"targets":[{"area":"ward","table":"sex","error":2}]' in study.settings.model_dump_json()


def test_topdown_does_not_go_badly_wrong_under_a_plan():
    publish = {"tables": ["total", "disease", "age", "sex"], "areas": ["county", "ward"]}
    study = load_study(*register({"epsilon": 1}, publish=publish))
    truth, goals = invented_population(study), published_goals(study)

    def errors(study):
        return sum(mean_errors(study, simulate(study, truth, TopDown(), seed) - truth, goals) for seed in range(4))

    assert (errors(planned(study)) < 2.5 * errors(evenly_split(study))).all()


def test_joins_of_published_tables_are_candidates():
    recodes = {"adult": {"of": "age", "groups": {"no": ["young"]}, "rest": "yes"}}
    study = load_study(*register({"rho": 1}, recodes=recodes, publish={"tables": ["adult*sex", "age", "disease"]}))
    names = [table.name for table in candidates(study.schema, published_goals(study))]
    assert names == ["total", "adult*sex", "age", "disease", "age*sex", "disease*age", "disease*adult*sex", "detailed"]


def test_the_statement_says_what_is_invariant_measured_and_unmeasured(tmp_path):
    measure = {"county": {"share": 1, "tables": {"detailed": 1}}, "ward": {"share": 1, "tables": {"disease": 1}}}
    settings, areas = register({}, wards=8, measure=measure)
    records = pl.DataFrame({"ward": [1], "disease": "a", "age": "old", "sex": "f"})
    settings["privacy"] = {"rho": 0.125}
    release = tallyveil.release(settings, tmp_path / "out", areas=areas, records=records, seed=0)
    rows = {(row["area"], row["table"]): row for row in release.statement["accuracy"]}
    assert len(rows) == 12
    assert (rows["state", "total"]["error"], rows["state", "total"]["detectable"]) == (0, 1)
    assert 3.5 < rows["ward", "disease"]["standard_error"] < 4
    assert rows["ward", "age"]["error"] is rows["ward", "age"]["detectable"] is None
    assert "Not measured" in (release.folder / "statement.html").read_text()
