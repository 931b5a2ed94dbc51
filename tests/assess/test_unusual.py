"""The truth's unusual counts are found, and the report says what became of them."""

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.assess.assessor import Assessor
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

DISEASES, AGES = ["flu", "mumps", "<b>measles"], ["child", "student", "adult"]
MEASLES, CHILD, STUDENT = 2, 0, 1


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """Drawing takes most of a report's time, and other tests cover it."""
    monkeypatch.setattr("tallyveil.report.pages.as_svg", lambda _: "")


class Register:
    """Overdispersed cases as [ward, disease, age], for tests to plant things in."""

    def __init__(self, seed=0, wards=200, size="people"):
        random = np.random.default_rng(seed)
        people = np.rint(random.lognormal(8.6, 0.7, wards)).astype(int)
        people[:3] = 8000, 8000, 30_000
        means = np.outer(people, [0.012, 0.003, 0.00005]) * random.gamma(12, 1 / 12, (wards, 3))
        self.cases = random.poisson(means[..., None] * [0.3, 0.1, 0.6])
        self.areas = pl.DataFrame({"ward": range(wards), "people": people, "unrelated": random.permutation(people)})
        self.study = {
            "areas": {"levels": ["ward"], **({"size": size} if size else {})},
            "records": {"count": "count"},
            "attributes": {"disease": DISEASES, "age": AGES},
            "privacy": {"epsilon": 1, "neighbours": "add-remove"},
        }

    def records(self):
        ward, disease, age = np.nonzero(self.cases)
        labels = {"disease": np.array(DISEASES)[disease], "age": np.array(AGES)[age]}
        return pl.DataFrame({"ward": ward, **labels, "count": self.cases[self.cases > 0]})

    def unusual(self):
        study = load_study(self.study, self.areas)
        found = Assessor(study, read_records(study, self.records()).truth).unusual
        return {found.names(at): found.excess[at] for at in range(len(found))}

    def with_measles(self, *counts):
        self.cases[: len(counts), MEASLES] = np.outer(counts, [1, 1, 2]) // 4
        return self.records()

    def evaluate(self, out, *releases, **options):
        return tallyveil.evaluate(self.study, *releases, out=out, areas=self.areas, records=self.records(), **options)


def overall(result, metric, **where):
    return result.metrics.filter(topic="unusual", area="", metric=metric, **where)["value"].to_list()


@pytest.mark.parametrize("size", ["people", "unrelated", None])
def test_ordinary_data_has_few_unusual_counts(size):
    assert sum(len(Register(seed, wards, size).unusual()) for seed in range(3) for wards in (5, 30, 200)) <= 2


@pytest.mark.parametrize("size", ["people", "unrelated", None])
def test_an_outbreak_a_campus_and_a_hole_are_found_and_nothing_elsewhere(size):
    register = Register(size=size)
    register.with_measles(16)
    register.cases[1, :, STUDENT] += [400, 100, 0]
    register.cases[2, :, CHILD] = 0
    found = register.unusual()
    assert found["ward 0", "disease: <b>measles"] == pytest.approx(16, abs=1)
    assert found["ward 1", "age: student"] == pytest.approx(500, abs=15)
    assert found["ward 2", "age: child"] < -20
    assert {area for area, _ in found} == {"ward 0", "ward 1", "ward 2"}
    assert ("ward 1", "age: adult") not in found  # It is low only as a share of the swollen total.
    assert (("ward 1", "total") in found) == (size == "people")


def test_an_empty_area_is_unusual_beside_its_public_size():
    register = Register()
    register.cases[0] = 0
    assert register.unusual()["ward 0", "total"] == pytest.approx(-120, rel=0.1)


@pytest.mark.parametrize(("wards", "outbreaks"), [(3, 1), (8, 1), (200, 30)])
def test_outbreaks_are_found_among_few_areas_and_do_not_mask_each_other(wards, outbreaks):
    register = Register(wards=wards)
    register.with_measles(*[40] * outbreaks)
    assert sum("measles" in cell for _, cell in register.unusual()) == outbreaks


def test_families_are_not_outbreaks():
    register = Register()
    register.cases *= 5
    assert len(register.unusual()) <= 1


def test_the_report_says_what_was_lost_and_one_excess_does_not_make_up_for_another(tmp_path):
    register = Register()
    erased, halved, truth = (register.with_measles(*counts) for counts in ((0, 80), (24, 24), (40, 24)))
    result = register.evaluate(tmp_path, {"erased": [erased], "faithful": [truth], "both": [erased, halved]})
    assert overall(result, "counts") == [2, 2, 2]
    assert overall(result, "lost") == [1, 0, 0.5]
    assert overall(result, "excess_kept") == pytest.approx([24 / 64, 1, 36 / 64], abs=0.01)
    lost, worst = result.summary["erased"][-2:]
    assert lost.startswith("Unusual counts were lost: more than half of the excess is gone from 1 of the truth's 2")
    assert worst.startswith("The worst loss is in ward 0 (disease: <b>measles): 40 in truth")
    assert worst.endswith("released as 0.")
    assert result.summary["both"][-1].endswith("released as 12 on average.")
    assert result.summary["faithful"][-1].startswith("It keeps 100% of the excess")
    page = result.report.read_text()
    assert "<b>" not in page
    assert "<td>40</td><td>0</td><td>40</td><td>12</td>" in page


def test_a_hole_that_is_filled_in_is_lost(tmp_path):
    register = Register()
    filled = register.records()
    register.cases[0] = 0
    result = register.evaluate(tmp_path, filled)
    assert overall(result, "excess_kept")[0] < 0.5
    assert "The worst loss is in ward 0 (total): 0 in truth" in result.summary["counts"][-1]


def test_a_sweep_says_at_which_budgets_they_were_lost(tmp_path):
    register = Register(wards=30)
    register.with_measles(24, 24, 24)
    result = register.evaluate(tmp_path, simulate=["bottom-up"], sweep=[0.001, 100])
    assert overall(result, "excess_kept", epsilon=100) == [1]
    assert result.summary["bottom-up"][-1].startswith("Unusual counts were lost")
    assert result.summary["bottom-up"][-1].endswith("at epsilon 0.001.")
    assert "Released at epsilon 100" in result.report.read_text()


@pytest.mark.parametrize(("table", "said"), [("disease", "It keeps"), ("age", "It has none of the tables")])
def test_protected_tables_are_judged_on_the_tables_that_they_have(tmp_path, table, said):
    register = Register(wards=12)
    given = {"areas": register.areas, "records": register.with_measles(24)}
    study = {**register.study, "title": "cases", "publish": {"tables": [table]}}
    result = register.evaluate(tmp_path, tallyveil.protect(study, tmp_path / "rounded", method="round", **given))
    assert result.summary["round"][-1].startswith(said)


def test_a_population_is_not_taken_for_the_number_of_homes(tmp_path):
    register = Register(wards=5)
    register.study["privacy"]["unit"] = "household"
    assert register.evaluate(tmp_path, register.records()).metrics.filter(topic="housing").is_empty()


def test_the_peak_weeks_of_real_measles_are_found(reference_data):
    rows = pl.read_csv(reference_data / "data/health/weser_ems_measles.csv", infer_schema=False)
    settings = {
        "areas": {"levels": ["district"], "size": "population"},
        "records": {"count": "cases"},
        "attributes": {"year": [2001, 2002], "week": {"from": 1, "to": 52}},
        "publish": {"tables": ["year*week"]},
    }
    study = load_study(settings, rows.select("district", "population").unique(maintain_order=True))
    found = Assessor(study, read_records(study, rows).truth).unusual
    assert found.true.max() == 51
    assert (found.true >= 20).sum() >= 13  # The truth has 17 such weeks.
    assert (found.true < 10).sum() <= 3


def test_the_worst_areas_are_labelled_by_method_and_name(example):
    page = tallyveil.evaluate(example.folder, simulate=["topdown"], out=example.out).report.read_text(encoding="utf-8")
    assert '<th class="label">Method</th><th class="label">Name</th>' in page
