import io
import re
import stat
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study
from tallyveil.tradeoffs.bottom_up import bottom_up


def figure(result, metric, column="value", size="all", **where):
    return result.metrics.filter(metric=metric, size=size, **where)[column].item()


def embedded(result, kind):
    return [
        b64decode(content)
        for content in re.findall(rf'"data:{re.escape(kind)}[^,]*,([^"]+)"', result.report.read_text())
    ]


@pytest.fixture
def moved(example):
    """The example's records, with 6 men of block 011 moved to prison in the empty block, and made a year older."""
    records = pl.read_csv(example.folder / "records.csv", schema_overrides={"block": pl.String})
    extra = pl.DataFrame({"block": "112", "home": "prison", "age": 3, "sex": "male", "count": 6})
    return pl.concat([records.with_columns(pl.col("count").replace(30, 24)), extra], how="vertical_relaxed")


def test_the_figures_for_counts_from_elsewhere(example, moved):
    example.append(
        "study.toml", '[roles]\ngroup = "home"\nchildren = { stage = "child" }\nin_households = { home = "house" }\n'
    )
    result = tallyveil.evaluate(example, moved, out=example.out)
    totals = {"topic": "totals", "area": "block"}
    assert [figure(result, "mae", size=size, **totals) for size in ("all", "populated", "0")] == [12 / 5, 6 / 4, 6]
    assert figure(result, "bias", size="10 to 49", **totals) == -2
    assert figure(result, "mae", topic="totals", area="school") == 0  # both blocks go to Oak
    assert figure(result, "one_minus_tvd", area="school", table="detailed") == pytest.approx(1 - 6 / 91)
    assert figure(result, "quantile_l1", area="school") == pytest.approx(6 / 55 / 3)
    assert figure(result, "error_per_100", area="town", group="prison") == 24
    faults = result.metrics.filter(topic="faults", metric="released")
    assert dict(faults.select("group", "value").rows()) == {
        "children but no adult in households": 1,
        "an impossible record": 0,
        "a broken bound": 1,
        'an inexact "total"': 0,
    }
    assert "It shows a broken bound in 1 of the block areas, where the truth has 0." in result.summary["counts"]


def test_runs_of_one_method_give_a_mean_and_its_standard_error(example, moved):
    truth = example.folder / "records.csv"
    result = tallyveil.evaluate(example, {"swapping": [moved, truth]}, truth, out=example.out)
    where = {"topic": "totals", "area": "block", "method": "swapping"}
    assert [figure(result, "mae", column, **where) for column in ("value", "standard_error", "runs")] == pytest.approx(
        [1.2, 1.2, 2]
    )
    assert figure(result, "mae", **where | {"method": "records"}) == 0


def test_releases_at_different_budgets_are_not_averaged(example):
    releases = [tallyveil.release(example, example.out / str(seed), seed=seed) for seed in range(2)]
    releases.append(tallyveil.release(example.without_noise(), example.out / "exact", seed=0))
    result = tallyveil.evaluate(example, *releases)
    assert dict(result.metrics.group_by("method").agg(pl.max("runs")).rows()) == {"bayes (1)": 2, "bayes (2)": 1}


def test_the_report_is_private_says_so_and_leaves_the_release_alone(example):
    release = tallyveil.release(example, example.out)
    before = sorted(release.folder.iterdir())
    result = tallyveil.evaluate(example, release, simulate=["bottom-up"])
    assert result.report == example.out / "private/accuracy.html"
    assert {
        stat.S_IMODE((example.out / "private" / name).stat().st_mode) for name in ("accuracy.html", "metrics.csv")
    } == {0o600}
    page, tables = result.report.read_text(), embedded(result, "text/csv")
    assert page.index("Confidential:") < page.index("In short") < page.index("<img")
    assert len(tables) == page.count("<figure") > 10
    assert all(b"Confidential" in table for table in tables)
    assert not re.search(r"<script|(src|href)=\"(?!data:)", page)
    assert sorted(release.folder.iterdir()) == before
    with pytest.raises(tallyveil.InputError, match="holds a release's public files"):
        tallyveil.evaluate(example, release, out=release.folder / "report")


def test_labels_stay_text_in_the_page_the_charts_and_the_spreadsheets(example):
    for name in ("study.toml", "records.csv"):
        example.edit(name, "female", "<script>")
    example.edit("areas.csv", "Oak", "=1+1").edit("study.toml", "Two towns", "<img src=x>")
    result = tallyveil.evaluate(
        example, {"</svg><script>": [example.folder / "records.csv"]}, out=example.out, area="school"
    )
    page = result.report.read_text()
    assert "<script>" not in page
    assert "<img src=x" not in page
    charts = [ElementTree.fromstring(svg) for svg in embedded(result, "image/svg+xml")]
    assert not [node for chart in charts for node in chart.iter() if "script" in node.tag]
    assert any(node.text == "</svg><script>" for node in charts[0].iter())
    tables = [pl.read_csv(io.BytesIO(table), infer_schema=False) for table in embedded(result, "text/csv")]
    cells = {cell for table in tables for row in table.rows() for cell in row if cell}
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_the_page_does_not_grow_with_the_number_of_blocks(tmp_path):
    def size(blocks):
        number = np.arange(blocks)
        areas = pl.DataFrame({"town": number % 200, "block": number})
        records = pl.DataFrame(
            {"block": number, "sex": number % 7 % 2, "age": number % 90, "race": number % 3, "count": 1 + number % 50}
        )
        attributes = {"sex": [0, 1], "age": {"from": 0, "to": 89}, "race": [0, 1, 2]}
        study = {"areas": {"levels": ["town", "block"]}, "records": {"count": "count"}, "attributes": attributes}
        noisy = records.with_columns(pl.col("count") + np.random.default_rng(0).integers(-1, 2, blocks))
        return (
            tallyveil.evaluate(study, noisy, out=tmp_path / str(blocks), areas=areas, records=records)
            .report.stat()
            .st_size
        )

    assert size(100_000) < 1.15 * size(5000)


def test_a_sweep_shows_accuracy_rising_with_the_budget(example, ledger_path):
    result = tallyveil.evaluate(
        example, out=example.out, sweep=[0.1, 3, 1000], simulate=["topdown", "bottom-up"], runs=3
    )
    for method in ("topdown", "bottom-up"):
        rows = result.metrics.filter(method=method, metric="one_minus_tvd", area="block", table="detailed")
        assert rows["epsilon"].to_list() == [0.1, 3, 1000]
        assert rows["value"][0] < rows["value"][1] < rows["value"][2] == 1
    assert "converted from zCDP at delta = 1e-10" in result.report.read_text()
    assert not ledger_path.exists()


def test_bottom_up_error_grows_with_the_number_of_blocks():
    study = {
        "areas": {"levels": ["block"]},
        "records": {"count": "count"},
        "attributes": {"a": [0, 1]},
        "privacy": {"rho": 0.08},
    }
    study = load_study(study, pl.DataFrame({"block": range(6400)}))
    truth = read_records(study, pl.DataFrame({"block": range(6400), "a": 0, "count": 50})).truth
    errors = (bottom_up(study, truth, 0) - truth).sum(axis=1)
    assert [errors.reshape(-1, blocks).sum(axis=1).std() for blocks in (1, 16)] == pytest.approx([5, 20], rel=0.1)


def test_independent_homes_disagree_with_persons_and_bound_ones_do_not(tmp_path):
    studies = tallyveil.synth(tmp_path / "town", people=6000)["studies"]
    tallyveil.synth(tmp_path / "alone", people=6000, preset="pl94-units")
    persons = tallyveil.release(studies["pl94-persons"], tmp_path / "a", seed=0)
    homes = [
        tallyveil.release(studies["housing-units"], tmp_path / "b", seed=0, link=persons),
        tallyveil.release(tmp_path / "alone", tmp_path / "c", seed=0),
    ]
    result = tallyveil.evaluate(
        studies["pl94-persons"], {"bound": [persons], "apart": [persons]}, homes_study=tmp_path / "alone", homes=homes
    )
    fault = {"group": "residents but no occupied home"}
    assert (
        figure(result, "released", method="apart", **fault) > figure(result, "released", method="bound", **fault) == 0
    )
    assert 2 < figure(result, "true", method="bound", area="tract", group="household size") < 3


def test_the_vacancy_rate_on_paper(tmp_path):
    study = {
        "areas": {"levels": ["block"]},
        "records": {"count": "count"},
        "attributes": {"use": ["vacant", "occupied"]},
    }
    true = pl.DataFrame({"block": ["a", "a", "b"], "use": ["vacant", "occupied", "occupied"], "count": [2, 8, 4]})
    released = pl.DataFrame({"block": ["a", "b", "b"], "use": ["occupied", "vacant", "occupied"], "count": [10, 1, 3]})
    result = tallyveil.evaluate(study, released, out=tmp_path, areas=true.select("block").unique(), records=true)
    assert [figure(result, name, topic="housing") for name in ("true", "mae", "bias")] == [10, 22.5, 2.5]


def test_guernseys_real_microdata_errs_as_published(reference_data, tmp_path):
    source = reference_data / "data/guernsey_2010"
    studies = tallyveil.import_census("sf1", source, tmp_path / "tables")["studies"]
    tallyveil.import_census("ppmf", source / "ppmf_20210608_guernsey.csv.gz", tmp_path / "ppmf")
    for study in (studies["pl94-persons"], tmp_path / "tables"):  # the second has none of the file's attributes
        result = tallyveil.evaluate(study, tmp_path / "ppmf")
        assert round(figure(result, "mae", topic="totals", area="block", size="populated"), 2) == 3.19
        assert figure(result, "mae", topic="totals", area="tract") == pytest.approx(2.4)
    assert "does not have the study&#39;s sex, age, race" in result.report.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give a release"),
        ({"simulate": ["best"]}, "not a method to simulate"),
        ({"sweep": [1, 0]}, "each from 1e-6"),
        ({"sweep": True, "area": "street"}, "not a level or an overlay"),
        ({"sweep": True, "out": None}, "Say with `out=`"),
    ],
)
def test_bad_options_are_refused(example, options, cause):
    with pytest.raises(tallyveil.InputError, match=cause):
        tallyveil.evaluate(example, **{"out": example.out, **options})
    assert not example.out.exists()
