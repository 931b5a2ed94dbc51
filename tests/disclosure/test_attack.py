import json
import stat

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import tallyveil
from tallyveil import InputError
from tallyveil.disclosure.attacks import reconstruct
from tallyveil.disclosure.attacks.adversary import MatchKey, People, match
from tallyveil.disclosure.tables.selection import choose_tables
from tallyveil.study.public import load_study, preset_settings

STUDY = {
    "areas": {"levels": ["town", "block"]},
    "attributes": {"sex": ["f", "m"], "age": {"from": 0, "to": 9}, "group": ["a", "b", "c"]},
}
AREAS = pl.DataFrame({"town": "T", "block": ["1", "2"]})


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    folder = tmp_path_factory.mktemp("region") / "study"
    tallyveil.synth(folder, preset="ddp2010-persons", people=6000, households=True)
    return folder


def line(figures, people, guess="reconstruction"):
    return next(row for row in figures["linkage"] if (row["people"], row["guess"]) == (people, guess))


def nine_and_one():
    """In block 1, nine of group a and one of b, each of an age of their own."""
    return pl.DataFrame(
        {"block": "1", "sex": "f", "age": range(10), "group": ["a"] * 9 + ["b"], "id": list("ABCDEFGHIJ")}
    )


def attack(tmp_path, records, **options):
    return tallyveil.attack(STUDY, tmp_path / "out", areas=AREAS, records=records, **options)


def test_the_output_is_private_and_in_the_layout_of_counts(example):
    result = tallyveil.attack(example.folder, example.out, tables="detailed")
    assert result.reconstruction.sort(pl.all()).equals(
        pl.read_csv(example.folder / "records.csv", schema_overrides={"block": pl.String}).sort(pl.all())
    )
    assert stat.S_IMODE(example.out.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in example.out.iterdir()} == {0o600}
    assert "as sensitive as the records" in result.report.read_text()
    assert json.loads((example.out / "attack.json").read_text()) == result.figures


def test_the_reconstruction_depends_on_the_tables_alone(tmp_path):
    records = nine_and_one()
    other = records.with_columns(pl.col("group").reverse())
    one, two = (attack(tmp_path / name, own, tables="sex*age,group") for name, own in (("1", records), ("2", other)))
    assert one.reconstruction.equals(two.reconstruction)
    assert one.figures["variability"]["at_most"] == 20


def test_the_baselines_are_as_worked_by_hand(tmp_path):
    figures = attack(tmp_path, nine_and_one(), tables="detailed").figures
    assert [line(figures, "everyone", guess)["precision"] for guess in ("reconstruction", "modal guess")] == [100, 90]
    alone = [line(figures, "unlike, and alone", guess) for guess in ("reconstruction", "modal guess")]
    assert [(row["listed"], row["confirmed"]) for row in alone] == [(1, 1), (1, 0)]


def test_the_order_of_the_records_does_not_leak(tmp_path):
    """Of 4,000 alike in all that is known, half are in each group. No link can do better than a coin."""
    records = pl.DataFrame({"block": "1", "sex": "f", "age": 3, "group": ["a"] * 2000 + ["b"] * 2000})
    figures = attack(tmp_path, records, tables="detailed").figures
    for guess in ("reconstruction", "proportional guess", "no tables", "the true records"):
        assert line(figures, "everyone", guess)["precision"] == pytest.approx(50, abs=3)


@pytest.mark.parametrize("tolerance", [0, 1, 3])
def test_matching_makes_as_many_pairs_as_there_can_be(tolerance):
    rng, schema = np.random.default_rng(tolerance), load_study(STUDY, AREAS).schema
    left, right = (People(rng.integers(2, size=size), rng.integers(60, size=size)) for size in (70, 90))
    (sex, age, group), (other_sex, other_age, other_group) = (
        np.unravel_index(side.cells, (2, 10, 3)) for side in (left, right)
    )
    agree = (left.leaves[:, None] == right.leaves) & (sex[:, None] == other_sex) & (group[:, None] == other_group)
    agree &= abs(age[:, None] - other_age) <= tolerance
    partner = match(left, right, [MatchKey(schema, schema.attributes, schema.variable("age"), tolerance)], rng)
    linked = np.flatnonzero(partner >= 0)
    assert agree[linked, partner[linked]].all()
    assert len(set(partner[linked])) == len(linked) == (maximum_bipartite_matching(csr_array(agree)) >= 0).sum()


def test_a_given_list_is_confirmed_by_its_identifiers(tmp_path):
    outside = pl.DataFrame(
        [("J", "1", "f", 9, "a"), ("A", "1", "f", 0, "a"), ("B", "1", "f", 5, "a"), ("Z", "2", "m", 1, "a")],
        ["id", "block", "sex", "age", "group"],
        orient="row",
    )
    figures = attack(tmp_path, nine_and_one(), tables="detailed", outside=outside, identifier="id").figures
    assert [line(figures, "everyone")[name] for name in ("listed", "putative", "confirmed")] == [4, 3, 2]
    assert line(figures, "everyone", "the list's own guess")["confirmed"] == 1
    nameless = attack(tmp_path / "2", nine_and_one(), tables="detailed", outside=outside).figures
    assert [line(nameless, "everyone")[name] for name in ("putative", "confirmed", "precision")] == [3, None, None]


def test_a_simulated_list_has_its_coverage_and_errors(region, tmp_path):
    options = {"tables": "sex*age*race7", "levels": "block", "variability": False}
    figures = tallyveil.attack(region, tmp_path / "out", coverage=0.5, error_rate=0.4, **options).figures
    perfect = tallyveil.attack(region, tmp_path / "perfect", **options).figures
    assert line(figures, "everyone")["listed"] == pytest.approx(3000, abs=150)
    assert line(figures, "everyone")["confirmed_rate"] == pytest.approx(
        0.6 * line(perfect, "everyone")["confirmed_rate"], abs=5
    )


def test_the_sf1_preset_has_the_bureaus_tables(region):
    _, wanted = choose_tables(load_study(region), ["sf1"])
    assert len(wanted["tract"]) == 16 * 209
    # P1; P6 and P7 less their tallies; P8 to P11; P12 and A to I; P14. Five cells repeat one of an earlier table.
    assert len(wanted["block"]) == 1 + 6 + 12 + 2 * (71 + 73) + 10 * 49 + 43 - 5
    assert preset_settings("ddp2010-persons")[1].size == load_study(region).schema.size


def test_the_bureaus_pattern_appears(region, tmp_path):
    figures = tallyveil.attack(region, tmp_path / "out", tables="sf1-blocks").figures
    assert figures["cells_not_reproduced"] == 0
    assert line(figures, "everyone")["putative_rate"] == 100
    assert abs(line(figures, "everyone")["precision"] - line(figures, "everyone", "modal guess")["precision"]) < 12
    assert (
        line(figures, "unlike, and alone")["precision"]
        > 70
        > 30
        > line(figures, "unlike, and alone", "proportional guess")["precision"]
    )
    assert line(figures, "unlike, alone, proved area")["precision"] == 100
    ranked = [row["match_rate"] for row in figures["ranking"] if row["ranked_by"] == "confidence"]
    assert ranked[10] == 100 > ranked[-1]
    with_tracts = tallyveil.attack(region, tmp_path / "both", tables="sf1", variability=False).figures
    assert with_tracts["cells_not_reproduced"] == 0
    assert with_tracts["agreement"][0]["exact"] > figures["agreement"][0]["exact"]


def test_a_release_is_attacked_and_not_the_truth(example, tmp_path):
    released = tallyveil.release(example.edit("study.toml", "rho = 0.5", "rho = 0.02").folder, example.out, seed=1)
    result = tallyveil.attack(example.folder, tmp_path / "attack", release=example.out, tables="detailed")
    assert result.reconstruction.sort(pl.all()).equals(released.counts.sort(pl.all()))
    assert result.figures["agreement"][0]["exact"] < 100
    with pytest.raises(InputError, match="holds a release's public files"):
        tallyveil.attack(example.folder, released.folder / "attack")


def test_a_release_in_memory_is_attacked_and_evaluated_as_it_is_on_disk(tmp_path):
    study = tallyveil.Study.example().with_budget(tallyveil.Budget(rho=0.02))
    releases = {
        "memory": study.simulate(1, "topdown"),
        "disk": study.release(tmp_path / "r", seed=1, estimator="topdown"),
    }
    attacks = [tallyveil.attack(study, tmp_path / name, release=each) for name, each in releases.items()]
    assert attacks[0].reconstruction.sort(pl.all()).equals(releases["memory"].counts.sort(pl.all()))
    assert attacks[0].figures["linkage"] == attacks[1].figures["linkage"]
    in_memory, on_disk = (tallyveil.evaluate(study, each, out=tmp_path / "report") for each in releases.values())
    assert in_memory.metrics.equals(on_disk.metrics)


def test_a_release_in_memory_of_other_areas_is_refused(tmp_path):
    with pytest.raises(InputError, match="The release is by ward, and the study by block"):
        attack(tmp_path, nine_and_one(), release=tallyveil.Study.example().simulate(estimator="topdown"))


def test_results_show_their_notice_in_a_notebook(tmp_path):
    study = tallyveil.Study.example()
    protected = tallyveil.protect(study, tmp_path / "round", method="round", tables="sex", seed=1)
    results = [tallyveil.attack(study, tmp_path / "out", release=protected), tallyveil.audit(protected, study=study)]
    assert all("Do not publish" in result._repr_html_() for result in results)
    assert protected.figures["notice"] in protected._repr_html_()


def test_noisy_tables_get_a_fit_that_is_nearer_the_truth_than_they_are(tmp_path):
    rng = np.random.default_rng(0)
    areas = pl.DataFrame({"town": "T", "block": [str(number) for number in range(60)]})
    records = pl.DataFrame(
        {
            "block": rng.integers(60, size=900),
            "sex": rng.choice(["f", "m"], 900),
            "age": rng.integers(10, size=900),
            "group": rng.choice(list("abc"), 900, p=[0.9, 0.1, 0]),
        }
    )
    unchanged = {
        "method": "swap",
        "rate": 0.0001,
        "seed": 1,
        "tables": "total,sex,age,group,detailed",
        "levels": "block",
    }
    true = tallyveil.protect(STUDY, tmp_path / "true", areas=areas, records=records, **unchanged).tables
    noisy = true.with_columns(count=pl.col("count") + rng.normal(0, 2, len(true)).round().astype(int), low=0, high=None)
    fitted = tallyveil.attack(STUDY, tmp_path / "out", release=noisy, areas=areas, records=records).reconstruction
    again = tallyveil.protect(
        {**STUDY, "records": {"count": "count"}},
        tmp_path / "again",
        areas=areas,
        records=fitted,
        **unchanged,
    ).tables
    assert (again["count"] - true["count"]).abs().sum() < 0.4 * (noisy["count"] - true["count"]).abs().sum()


@pytest.mark.parametrize("method", ["random-round", "cell-key"])
def test_blurred_tables_are_fitted_from_a_sample_of_classes(region, tmp_path, method):
    blurred = tallyveil.protect(region, tmp_path / "blurred", method=method, tables="sf1-blocks", seed=1)
    figures = tallyveil.attack(region, tmp_path / "out", release=blurred).figures
    assert figures["cells_not_reproduced"] < 5
    assert figures["reconstructed"] == 6000
    assert pl.read_parquet(tmp_path / "out" / "confidence.parquet")["confidence"].max() < 1
    assert figures["agreement"][0]["at_detail"] > 1.2 * figures["agreement"][-1]["at_detail"]
    assert (figures["variability"]["unique_areas"], figures["variability"]["at_most"]) == (0, 100)


def test_tables_that_tie_too_much_together_are_left_out_and_named(example, monkeypatch):
    tallyveil.protect(example.folder, example.out, method="round", tables="detailed", seed=1)
    monkeypatch.setattr(reconstruct, "MOST_ENTRIES", 240)
    result = tallyveil.attack(example.folder, example.out / "attack", release=example.out)
    assert "tied too many unknowns together" in result.report.read_text()
    assert result.figures["variability"]["at_least"] == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"tables": "sex*aeg"}, 'Did you mean "age"'),
        ({"tables": "sf1"}, "SF1 tables need"),
        ({"levels": "blok"}, 'Did you mean "block"'),
        ({"coverage": 0}, "coverage"),
        ({"error_rate": float("nan")}, "error rate"),
        ({"identifier": "id"}, "goes with an outside list"),
        ({"outside": nine_and_one().with_columns(id=pl.lit("A")), "identifier": "id"}, "already on row 1"),
    ],
)
def test_bad_options_leave_nothing_behind(tmp_path, options, said):
    with pytest.raises(InputError, match=said):
        attack(tmp_path, nine_and_one(), **options)
    assert not (tmp_path / "out").exists()
