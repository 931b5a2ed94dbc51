"""What readers could work out from the output of `protect`, found by brute force."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog

import tallyveil
from tallyveil import InputError

WARDS = pl.DataFrame({"county": "C", "ward": ["A", "B", "D"]})
BY_WARD = {"areas": {"levels": ["county", "ward"]}, "attributes": {"sex": ["f", "m"]}, "records": {"count": "n"}}
THREE_WARDS = pl.DataFrame({"ward": ["A", "B", "D"], "sex": "f", "n": [2, 20, 25]})
PATIENTS = {**BY_WARD, "records": {"identifier": "id"}, "privacy": {"unit": "patient", "max_rows": 2}}


@pytest.fixture
def protect(tmp_path):
    numbers = itertools.count()

    def run(study=BY_WARD, records=THREE_WARDS, areas=WARDS, method="suppress", **options):
        out = tmp_path / f"out{next(numbers)}"
        return tallyveil.protect(study, out, method=method, areas=areas, records=records, **options)

    return run


def counts(result):
    return dict(result.tables.select("area", "count").rows())


def shown_sums(results, inner):
    """A row for each shown cell, with a 1 for each row of `inner` that it counts."""
    rows = []
    for result in results:
        areas = pl.read_parquet(result.folder / "areas.parquet")
        cells = inner.join(areas, on="ward", maintain_order="left")
        for cell in result.tables.drop_nulls("count").to_dicts():
            asked = {name: value for name, value in cell.items() if name in cells and value is not None}
            meets = [pl.col(name).eq_missing(value) for name, value in {**asked, cell["level"]: cell["area"]}.items()]
            rows.append(cells.select(pl.all_horizontal(meets)).to_series().to_numpy())
    return np.array(rows, float).reshape(-1, len(inner))


def smallest_determined(results, inner, records):
    """The fewest units in any non-empty set of rows of `inner` whose count the shown cells determine."""
    sums, names = shown_sums(results, inner), inner.columns
    is_open = ~sums[
        sums
        @ inner.join(records.group_by(names).len(), on=names, how="left", maintain_order="left")["len"]
        .fill_null(0)
        .to_numpy()
        == 0
    ].any(axis=0)
    free = null_space(np.vstack([sums, np.eye(len(inner))[~is_open]]))
    sets = (np.arange(1, 2 ** len(inner))[:, None] >> np.arange(len(inner))) & 1
    located = records.join(inner.with_row_index("row"), on=names)
    owned = np.zeros((len(inner), located["id"].max() + 1), int)
    owned[located["row"], located["id"]] = 1
    sizes = (sets[(np.abs(sets @ free) < 1e-8).all(axis=1)] @ owned > 0).sum(axis=1)
    return sizes[sizes > 0].min(initial=10**6)


def random_case(seed, *, wards=7, people=70):
    rng = np.random.default_rng(seed)
    areas = pl.DataFrame(
        {
            "town": [f"T{at // 3}" for at in range(wards)],
            "ward": [f"W{at}" for at in range(wards)],
            "grid": rng.choice(["G1", "G2", "G3"], wards),
            "zone": pl.Series(rng.choice(["Z1", "Z2", ""], wards)).replace("", None),
        }
    )
    study = {"areas": {"levels": ["town", "ward"], "overlays": ["grid", "zone"]}, "attributes": {"sex": ["f", "m"]}}
    records = pl.DataFrame(
        {
            "ward": rng.choice(areas["ward"], people, p=rng.dirichlet(np.ones(wards))),
            "sex": rng.choice(["f", "m"], people, p=[0.7, 0.3]),
            "id": rng.integers(0, 14, people) if seed % 2 else np.arange(people),
        }
    )
    if seed % 2:
        study |= {"records": {"identifier": "id"}, "privacy": {"max_rows": 1}}
    return study, records, areas, areas.select("ward").join(pl.DataFrame({"sex": ["f", "m"]}), how="cross")


def test_thresholds_count_patients_and_not_their_rows(protect):
    records = pl.DataFrame({"ward": ["A"] * 6 + ["B"] * 30, "sex": "f", "id": [0] * 6 + list(range(1, 31))})
    result = protect(PATIENTS, records, tables="total", levels="ward", seed=1)
    assert counts(result) == {"A": None, "B": 30, "D": 0}
    assert "1 to 4 patients" in result.figures["rule"]
    alone = protect(PATIENTS, records, tables="total", levels="ward", complements=False, seed=1)
    assert alone.tables.select("low", "high").row(0) == (1, None)
    merged = protect(PATIENTS, records, method="merge", min_size=5, tables="total", levels="ward", seed=1)
    assert counts(merged) == {"A to D": 36}


def test_merging_counts_a_patient_of_two_areas_once(protect):
    records = pl.DataFrame({"ward": list("AABBDDDD"), "sex": "f", "id": [1, 2, 1, 2, 3, 4, 5, 6]})
    assert counts(protect(PATIENTS, records, method="merge", min_size=4, tables="total@ward")) == {"A to D": 8}


def test_cell_keys_go_by_distinct_patients(protect):
    areas = pl.DataFrame({"county": "C", "ward": map(str, range(50))})
    once = pl.DataFrame({"ward": areas["ward"].to_list() * 10, "sex": "f", "id": range(500)})
    noises = [
        protect(PATIENTS, pl.concat([once] * times), areas, "cell-key", tables="total@ward", seed=1).tables["count"]
        - 10 * times
        for times in (1, 3)
    ]
    assert noises[0].equals(noises[1])
    assert noises[0].n_unique() > 3


def test_a_person_between_a_municipality_and_a_grid_square_is_protected(protect):
    areas = pl.DataFrame({"town": ["M1", "M1", "M2", "M2"], "ward": list("1234"), "grid": ["G1", "G2", "G2", "G3"]})
    study = {"areas": {"levels": ["town", "ward"], "overlays": ["grid"]}, "attributes": {"sex": ["f", "m"]}}
    records = pl.DataFrame({"ward": list("1" * 10 + "2" + "3" * 10 + "4" * 10), "sex": "f"}).with_row_index("id")
    result = protect(study, records, areas, tables="total", levels="town,grid")
    assert result.figures["hidden"] in (1, 2)
    assert smallest_determined([result], areas.select("ward"), records) >= 5


@pytest.mark.parametrize("seed", range(12))
def test_no_small_count_of_any_set_of_areas_is_determined(protect, seed):
    study, records, areas, inner = random_case(seed)
    levels = ["town,grid", "town,grid,zone", "ward,town,zone"][seed % 3]
    result = protect(study, records, areas, tables="total,sex", levels=levels, seed=seed)
    assert smallest_determined([result], inner, records) >= 5
    assert result.tables["count"].is_not_null().any()


@pytest.mark.parametrize("seed", range(6))
def test_merging_leaves_no_small_area_between_overlays(protect, seed):
    study, records, areas, _ = random_case(seed, wards=12, people=150)
    result = protect(study, records, areas, "merge", min_size=12, tables="total", seed=seed)
    assert smallest_determined([result], areas.select("ward"), records) >= 12


def test_merging_to_a_level_hides_the_overlays_that_cut_it(protect):
    areas = pl.DataFrame({"county": list("CCE"), "ward": list("ABD"), "grid": ["G1", "G2", "G3"]})
    study = {**BY_WARD, "areas": {"levels": ["county", "ward"], "overlays": ["grid"]}}
    result = protect(study, THREE_WARDS, areas, "merge", merge="county", tables="total")
    assert counts(result) == {"C": 22, "E": 25, "G1": None, "G2": None, "G3": 25}


def test_two_sets_of_age_bands_cannot_be_differenced(protect):
    recodes = {"school": {"of": "age", "starts": [0, 16]}, "voting": {"of": "age", "starts": [0, 18]}}
    study = {**BY_WARD, "attributes": {"age": [10, 17, 40]}, "recodes": recodes}
    records = pl.DataFrame({"ward": "A", "age": [10] * 20 + [17] + [40] * 30}).with_row_index("id")
    result = protect({**study, "records": {}}, records, tables="school,voting", levels="county")
    shown = result.tables.drop_nulls("count")
    assert not {20, 21} <= set(shown["count"])
    assert not {30, 31} <= set(shown["count"])


def test_a_count_that_three_tables_determine_together_is_protected(protect):
    """Every cell of the three tables is 0 or at least 5, but they show that 2 people have a, b and c all 0."""
    inner = pl.DataFrame(list(itertools.product(["A"], *[[0, 1]] * 3)), ["ward", "a", "b", "c"], orient="row")
    records = inner[np.arange(8).repeat([2, 8, 9, 0, 7, 0, 10, 0])].with_row_index("id")
    study = {"areas": {"levels": ["ward"]}, "attributes": dict.fromkeys("abc", (0, 1))}
    result = protect(study, records, WARDS.head(1), tables="a*b,a*c,b*c")
    assert result.figures["small_cells"] == 0
    assert smallest_determined([result], inner, records) >= 5


def test_a_count_that_a_cycle_of_tables_fixes_only_as_none_is_negative_is_protected(protect):
    inner = pl.DataFrame(
        list(itertools.product(["A"], range(3), range(2), range(2))), ["ward", "a", "b", "c"], orient="row"
    )
    true = np.array([0, 20, 20, 1, 0, 20, 20, 20, 20, 20, 20, 0])
    study = {"areas": {"levels": ["ward"]}, "attributes": {"a": [0, 1, 2], "b": [0, 1], "c": [0, 1]}}
    sums = shown_sums([protect(study, inner[np.arange(12).repeat(true)], WARDS.head(1), tables="a*b,a*c,b*c")], inner)
    assert -linprog(-np.eye(12)[3], A_eq=sums, b_eq=sums @ true, bounds=(0, 99)).fun > 4.99


@pytest.mark.parametrize("is_binned_by_the_study", [True, False])
def test_two_attributes_that_band_one_age_cannot_be_differenced(protect, is_binned_by_the_study):
    records = pl.DataFrame({"ward": "A", "age": [10] * 30 + [18] + [40] * 30})
    study = {**BY_WARD, "records": {}, "attributes": {"one": [0, 1], "other": [0, 1]}}
    if is_binned_by_the_study:
        study["columns"] = {"one": {"heading": "age", "edges": [0, 18]}, "other": {"heading": "age", "edges": [0, 19]}}
    else:
        records = records.with_columns(one=1 * (pl.col("age") >= 18), other=1 * (pl.col("age") >= 19))
    assert protect(study, records, tables="one", levels="county").tables["count"].to_list() == [30, 31]
    assert protect(study, records, tables="other", levels="county").tables["count"].to_list() == [None, None]


def test_the_same_records_are_known_under_another_geography(protect):
    records = pl.DataFrame({"ward": list("A" * 21 + "B" * 30), "grid": list("G" * 20 + "H" * 31), "sex": "f", "age": 1})
    protect({**BY_WARD, "title": "By ward", "records": {}}, records, tables="total")
    by_grid = {"title": "By grid", "areas": {"levels": ["grid"]}, "attributes": {"age": [1, 2]}}
    with pytest.raises(InputError, match='those of the data set "by ward"'):
        protect(by_grid, records, pl.DataFrame({"grid": ["G", "H"]}), tables="total")


def test_record_keys_that_are_dealt_anew_are_refused(protect):
    study, records = {**BY_WARD, "records": {"key": "row"}}, THREE_WARDS[np.arange(3).repeat(THREE_WARDS["n"])]
    protect(study, records.drop("n").with_row_index("row"), method="cell-key")
    with pytest.raises(InputError, match="their keys have changed"):
        protect(study, records.drop("n").reverse().with_row_index("row"), method="cell-key")


def test_cell_key_noise_hides_a_lone_patient_and_does_not_cancel(protect):
    areas = pl.DataFrame({"county": "C", "ward": map(str, range(400))})
    eight = pl.DataFrame({"ward": areas["ward"][:200].to_list() * 8, "sex": "f", "id": range(1600)})
    alone = pl.DataFrame({"ward": areas["ward"][200:], "sex": "f", "id": range(2000, 2200)})
    records = pl.concat([eight, eight[:200].with_columns(sex=pl.lit("m")), *[alone] * 9])
    shown = protect(PATIENTS, records, areas, "cell-key", tables="total,sex", levels="ward").tables
    shown = shown.sort(pl.col("area").cast(int), maintain_order=True)
    totals, women = shown.filter(table="total"), shown.filter(sex="f")
    assert (totals["count"] - women["count"])[:200].eq(1).mean() < 0.35
    assert 0.25 < totals["count"][200:].eq(0).mean() < 0.6
    assert (totals["high"][200:].fill_null(9) >= 9).all()


def test_adopted_tables_that_leak_are_not_repeated_and_do_not_block_harmless_runs(protect, tmp_path):
    """Suppression with no complements stands for a weaker method of an earlier version."""
    records = pl.concat([THREE_WARDS, THREE_WARDS[1:].with_columns(sex=pl.lit("m"))])
    leaky = protect(records=records, tables="total", complements=False, seed=1).folder / "protection.json"
    leaky.write_text(leaky.read_text().replace("are hidden.", "are hidden. So are others."))
    tallyveil.ledger("adopt", BY_WARD, tables=leaky.parent, areas=WARDS, records=records)
    with pytest.raises(InputError, match="No way was found to protect"):
        protect(records=records, tables="total,sex")
    assert list(counts(protect(records=records, tables="total")).values()).count(None) == 2


def test_a_later_run_is_protected_together_with_an_earlier_one(protect):
    assert counts(protect(tables="total", levels="ward")) == {"A": None, "B": 20, "D": 25}
    assert counts(protect(tables="total", levels="county")) == {"C": None}
    assert counts(protect(tables="total")) == {"C": None, "A": None, "B": 20, "D": 25}


def test_a_total_that_came_first_makes_the_later_run_hide_more(protect):
    assert counts(protect(tables="total", levels="county")) == {"C": 47}
    assert list(counts(protect(tables="total", levels="ward")).values()) in ([None, None, 25], [None, 20, None])


def test_a_study_of_another_shape_is_protected_together_too(protect):
    records = THREE_WARDS.with_columns(age=30)
    protect(records=records, tables="sex", levels="ward")
    other = {
        "title": "Another",
        "areas": {"levels": ["region", "ward"]},
        "attributes": {"age": [30, 60], "sex": ["x", "m", "f"]},
        "records": {"count": "n"},
    }
    result = protect(other, records, WARDS.rename({"county": "region"}).reverse(), tables="total,age", levels="region")
    assert result.tables["count"].to_list() == [None, None, 0]


@pytest.mark.parametrize("seed", range(8))
def test_several_runs_together_determine_no_small_count(protect, seed):
    study, records, areas, inner = random_case(seed)
    asked = np.random.default_rng(seed).permutation(["sex@town", "total@ward", "sex@grid", "total@zone", "sex@ward"])
    results = [protect(study, records, areas, tables=[asked[0]])]
    for tables in asked[1:]:
        try:
            results.append(protect(study, records, areas, tables=[tables]))
        except InputError as error:
            assert "which is shown already" in str(error)  # noqa: PT017
    assert len(results) >= 3
    assert smallest_determined(results, inner, records) >= 5


def test_an_overlay_that_a_later_study_lacks_still_binds_it(protect):
    areas = pl.DataFrame({"town": ["M1", "M1", "M2", "M2"], "ward": list("1234"), "grid": ["G1", "G2", "G2", "G3"]})
    study = {"title": "Cases", "areas": {"levels": ["town", "ward"]}, "attributes": {"sex": ["f", "m"]}}
    records = pl.DataFrame({"ward": list("1" * 10 + "2" + "3" * 10 + "4" * 10), "sex": "f"}).with_row_index("id")
    with_grid = {**study, "areas": {**study["areas"], "overlays": ["grid"]}}
    first = protect(with_grid, records, areas, tables="total@grid")
    second = protect(study, records, areas.drop("grid"), tables="total@town")
    assert protect(study, records, areas.drop("grid"), tables="total@town", seed=1).figures["hidden"] == 0
    assert (first.figures["hidden"], second.figures["hidden"] > 0) == (0, True)
    assert smallest_determined([first, second], areas.select("ward"), records) >= 5


def test_bands_that_a_later_study_lacks_still_bind_it(protect):
    def banded(young):
        recodes = {"band": {"of": "age", "groups": {"young": young}, "rest": "old"}}
        return {**BY_WARD, "title": "Cases", "attributes": {"age": [1, 2, 3]}, "recodes": recodes}

    records = pl.DataFrame({"ward": "A", "age": [1, 2, 3], "n": [20, 1, 30]})
    assert protect(banded([1]), records, tables="band@county").figures["hidden"] == 0
    assert protect(banded([1, 2]), records, tables="band@county", seed=1).figures["hidden"] == 0
    # Either count of the new bands, beside the old ones, would give the one person aged 2.
    assert protect(banded([1, 2]), records, tables="band@county").tables["count"].null_count() == 2


def test_a_run_whose_copy_is_lost_blocks_later_ones(protect, ledger_path):
    protect(tables="total@ward")
    (copy,) = (path for path in ledger_path.parent.rglob("tables.parquet") if "out0" not in path.parts)
    copy.unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        protect(tables="total@county")


@pytest.mark.parametrize("text", ["", "not a key", "ab" * 16])
def test_a_damaged_key_is_never_used_or_replaced(protect, tmp_path, text):
    (key := tmp_path / "own.key").write_text(text)
    with pytest.raises(InputError, match="is not a key"):
        protect(method="random-round", tables="total", key=key)
    assert key.read_text() == text


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({}, {"method": "round"}, "Keep to suppress, threshold 5"),
        ({}, {"threshold": 2}, "Two methods or settings"),
        ({}, {"complements": False}, "Two methods or settings"),
        ({"method": "round"}, {"method": "round", "base": 3}, "Keep to round, base 5"),
        ({}, {"study": {**BY_WARD, "exact": [{"level": "county", "table": "total"}]}}, r"\[\[exact\]\] tables differ"),
        ({}, {"records": THREE_WARDS.with_columns(n=pl.Series([2, 21, 25]))}, "nearly those of the data set"),
        (
            {"study": {**BY_WARD, "title": "Cases"}},
            {"study": {**BY_WARD, "title": "Cases"}, "records": THREE_WARDS.with_columns(n=pl.Series([2, 21, 25]))},
            "records or their keys have changed",
        ),
        (
            {"study": {**BY_WARD, "title": "Cases"}, "records": THREE_WARDS.with_columns(county=pl.lit("C"))},
            {
                "study": {**BY_WARD, "title": "Cases", "areas": {"levels": ["county"]}},
                "records": THREE_WARDS.with_columns(county=pl.lit("C")),
                "areas": WARDS.head(1),
            },
            "same list of ward areas",
        ),
        ({"method": "cell-key"}, {"method": "cell-key", "records": THREE_WARDS.with_row_index()}, "other keys"),
        ({"method": "random-round"}, {"method": "random-round", "key": "other.key"}, "other keys"),
    ],
)
def test_a_run_that_could_undo_an_earlier_one_is_refused(protect, tmp_path, monkeypatch, first, second, said):
    monkeypatch.chdir(tmp_path)
    protect(tables="total", **first)
    with pytest.raises(InputError, match=said):
        protect(tables="total", **second)
    assert not (tmp_path / "out1").exists()


def test_a_study_with_other_areas_and_no_name_is_still_known(protect):
    records = THREE_WARDS.with_columns(county=pl.lit("C"))
    protect(records=records, tables="total", levels="ward")
    with pytest.raises(InputError, match=r"not safe|nearly those"):
        protect({**BY_WARD, "areas": {"levels": ["county"]}}, records, WARDS.head(1), tables="total")


def test_a_run_that_was_never_published_can_be_withdrawn(protect, tmp_path):
    given = {"areas": WARDS, "records": THREE_WARDS}
    protect(tables="total", levels="ward")
    assert [run["method"] for run in tallyveil.ledger("show", BY_WARD, **given)["protections"]] == ["suppress"]
    with pytest.raises(InputError, match="No run of protect"):
        tallyveil.ledger("withdraw", BY_WARD, tables=tmp_path / "elsewhere", **given)
    assert tallyveil.ledger("withdraw", BY_WARD, tables=tmp_path / "out0", **given)["protections"] == []
    assert counts(protect(tables="total", levels="county", method="round")) == {"C": 45}


def test_simulations_are_not_recorded(protect, ledger_path):
    protect(seed=1)
    assert not list(ledger_path.parent.glob("ledger*"))


def test_two_runs_at_once_see_each_other(protect):
    with ThreadPoolExecutor(2) as pool:
        shown = list(pool.map(lambda level: counts(protect(tables="total", levels=level)), ["ward", "county"]))
    assert [shown[0]["B"], shown[0]["D"], shown[1]["C"]].count(None) == 1


@pytest.mark.parametrize("method", ["cell-key", "random-round"])
@pytest.mark.parametrize("keys", [{}, {"key": "rkey"}])
def test_the_same_records_get_the_same_noise_in_every_study(protect, method, keys):
    rng = np.random.default_rng(0)
    areas = pl.DataFrame({"county": [f"C{at % 20}" for at in range(40)], "ward": map(str, range(40))})
    records = areas[rng.integers(0, 40, 900)].with_columns(sex=rng.choice(["f", "m"], 900), age=rng.integers(0, 3, 900))
    records = records.with_columns(rkey=rng.random(900)) if keys else records
    study = {"areas": {"levels": ["county", "ward"]}, "attributes": {"sex": ["f", "m"], "age": [0, 1, 2]}}
    binned = {"attributes": {"band": ["young", "old"]}, "columns": {"band": {"heading": "age", "edges": [0, 2]}}}
    runs = [
        (study, records, areas),
        ({**study, "attributes": {"age": [2, 1, 0, 7], "sex": ["x", "m", "f"]}}, records.reverse(), areas.reverse()),
        ({**study, **binned}, records.select(records.columns[::-1]), areas),
        ({**study, "areas": {"levels": ["county"]}}, records, areas.head(20)),
        *([(study, records.with_row_index("added"), areas)] if keys else []),
    ]
    shown = [
        counts(protect({"title": "Cases", **own, "records": keys}, rows, where, method, tables="total@county"))
        for own, rows, where in runs
    ]
    assert all(each == shown[0] for each in shown)
    assert shown[0] != dict(records["county"].value_counts().rows())


def test_counted_rows_get_the_noise_of_the_records_that_they_stand_for(protect):
    one_by_one = THREE_WARDS.drop("n")[np.arange(3).repeat(THREE_WARDS["n"])]
    first = protect(method="cell-key")
    assert protect({**BY_WARD, "records": {}}, one_by_one, method="cell-key").tables.equals(first.tables)


@pytest.mark.parametrize("method", ["swap", "targeted-swap", "merge"])
def test_methods_that_show_small_counts_ask_which_tables_are_wanted(protect, tmp_path, method):
    with pytest.raises(InputError, match="Which tables are wanted"):
        protect(method=method)
    assert not (tmp_path / "out0").exists()
    assert set(protect(method=method, tables="total").tables["table"]) == {"total"}
