"""Microdata and noisy measurements in the Census Bureau's layouts."""

import json
import shutil
import stat

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.census.microdata import LAYOUTS
from tallyveil.files import reader
from tallyveil.files.layout import RELEASE_FORMAT
from tallyveil.releases.outputs import write_study
from tallyveil.study.public import load_study, preset_settings


def as_release(folder, preset, counts):
    """These counts in one block, in a folder that passes for a release."""
    settings = preset_settings(preset)[0]
    numbers = {rule.per: 0 for rule in settings.bounds} | {"housing_units": counts["count"].sum() + 2}
    areas = pl.DataFrame(
        {"block": "010030201001005", **dict.fromkeys(["tribal_area", "locality", "school_district"]), **numbers}
    )
    folder.mkdir()
    write_study(folder, load_study({"extends": preset}, areas))
    counts.select(pl.lit(areas["block"][0]).alias("block"), pl.all()).write_parquet(folder / "counts.parquet")
    (folder / "statement.json").write_text(json.dumps({"format": RELEASE_FORMAT, "notice": None, "date": "2030-04-01"}))
    return folder


PLACE = "01|003|020100|1|1005"
HOME = {
    "hhsex": "female",
    "hhage": "35-44",
    "hisp": "yes",
    "hhrace": "asian",
    "size": 4,
    "elderly": "65-74",
    "multi": "yes",
}


@pytest.mark.parametrize(
    ("preset", "values", "heading", "row"),
    [
        (
            "pl94-persons",
            {"hhgq": "college", "votingage": "18+", "hispanic": "yes", "cenrace": "BA"},
            "EPNUM|RTYPE|GQTYPE_PL|VOTING_AGE|CENHISP|CENRACE",
            f"MPD|1.1.0|{PLACE}|1|5|5|2|2|13",
        ),
        ("pl94-units", {"h1": "vacant"}, "RTYPE|HH_STATUS", f"MUD|1.1.0|{PLACE}|2|2"),
        (
            "ddp2010-persons",
            {"hhgq": "nursing", "sex": "female", "age": 88, "hispanic": "no", "cenrace": "B", "citizen": "yes"},
            "EPNUM|RTYPE|GQTYPE|RELSHIP|QSEX|QAGE|CENHISP|CENRACE|CITIZEN|LIVE_ALONE",
            f"MPD|1.1.0|{PLACE}|999999999|5|301|99|2|88|1|02|1|9",
        ),
        (
            "dhc-persons",
            {"relgq": "grandchild", "sex": "male", "age": 7, "hispanic": "no", "cenrace": "WBIANS"},
            "EPNUM|RTYPE|GQTYPE|RELSHIP|QSEX|QAGE|CENHISP|CENRACE|LIVE_ALONE",
            f"MPD|1.1.0|{PLACE}|1|3|000|30|1|7|1|63|2",
        ),
        (
            "ddp2010-households",
            {**HOME, "hhtype": "cohabiting same-sex, children 6-17"},
            "RTYPE|GQTYPE|TEN|VACS|HHSIZE|HHT|HHT2|CPLT|UPART|MULTG|HHLDRAGE|HHSPAN|HHRACE|PAOC|P18|P60|P65|P75|PAC|HHSEX",
            f"MUD|1.1.0|{PLACE}|2|000|9|0|4|3|03|4|3|2|3|2|04|2|9|1|1|0|9|2",
        ),
    ],
)
def test_a_record_has_the_bureaus_codes(tmp_path, preset, values, heading, row):
    tallyveil.export(
        as_release(tmp_path / "out", preset, pl.DataFrame({**values, "count": 1})), "mdf", tmp_path / "mdf.txt"
    )
    lines = (tmp_path / "mdf.txt").read_text().splitlines()
    assert lines[:2] == [
        f"SCHEMA_TYPE_CODE|SCHEMA_BUILD_ID|TABBLKST|TABBLKCOU|TABTRACTCE|TABBLKGRPCE|TABBLK|{heading}",
        row,
    ]
    vacant = f"MUD|1.1.0|{PLACE}|2|000|0|9|0|0|00|0|0|0|0|0|00|0|9|0|0|0|9|0"
    assert lines[2:] == [vacant] * 2 * (preset == "ddp2010-households")


@pytest.mark.parametrize("layout", ["mdf", "ppmf"])
@pytest.mark.parametrize("preset", LAYOUTS)
def test_any_possible_record_comes_back_as_it_went(tmp_path, monkeypatch, preset, layout):
    monkeypatch.setattr(reader, "BATCH_CHARACTERS", 100_000)
    study = load_study(as_release(tmp_path / "empty", preset, pl.DataFrame({"count": [0]})))
    cells = np.unique(np.random.default_rng(0).choice(np.flatnonzero(study.rules.possible), 3000))
    counts = pl.DataFrame([*study.schema.detailed.labels(cells), pl.Series("count", 1 + cells % 3)])
    tallyveil.export(as_release(tmp_path / "out", preset, counts), layout, tmp_path / "file.txt")
    tallyveil.import_census("ppmf", tmp_path / "file.txt", tmp_path / "back")
    assert pl.read_parquet(tmp_path / "back/public/counts.parquet").equals(
        pl.read_parquet(tmp_path / "out/counts.parquet")
    )


def test_a_ppmf_has_the_headings_of_2020_and_both_spellings_are_read(tmp_path):
    values = {"hhgq": "college", "votingage": "18+", "hispanic": "yes", "cenrace": "BA", "count": 2}
    tallyveil.export(as_release(tmp_path / "out", "pl94-persons", pl.DataFrame(values)), "ppmf", tmp_path / "new.csv")
    text = (tmp_path / "new.csv").read_text()
    assert text.startswith("VINTAGE,TABBLKST,TABBLKCOU,TABTRACTCE,TABBLKGRPCE,TABBLK,RTYPE,")
    (tmp_path / "old.csv").write_text(text.replace("CE,TAB", ",TAB"))
    for name in ("new", "old"):
        tallyveil.import_census("ppmf", tmp_path / f"{name}.csv", tmp_path / name)
        assert tallyveil.tabulate(tmp_path / name, area="block").rows() == [("010030201001005", 2)]


def test_a_household_with_no_couple_has_no_type_of_couple(tmp_path):
    kind = preset_settings("ddp2010-households")[0].attributes["hhtype"][19]
    release = as_release(tmp_path / "out", "ddp2010-households", pl.DataFrame({**HOME, "hhtype": kind, "count": 1}))
    tallyveil.export(release, "ppmf", tmp_path / "homes.csv")
    assert pl.read_csv(tmp_path / "homes.csv").select("HHT", "CPLT").row(0) == (3, 0)


def test_the_2020_ppmf_of_homes_gives_its_households_and_does_not_say_that_none_is_vacant(tmp_path):
    (tmp_path / "units.csv").write_text(
        "RTYPE,GQTYPE,HHSIZE,THHLDRAGE,THHSPAN,THHRACE,TP60,TP65,TP75,HH_STATUS,TABBLKST,TABBLKCOU,TABTRACTCE,TABBLK\n"
        "2,000,4,3,2,04,1,1,0,1,01,003,020100,1005\n"
        "2,000,0,0,0,00,0,0,0,2,01,003,020100,1005\n"
        "4,301,0,0,0,00,0,0,0,0,01,003,020100,1005\n"
    )
    tallyveil.import_census("ppmf", tmp_path / "units.csv", tmp_path / "out")
    assert tallyveil.tabulate(tmp_path / "out", "detailed", zeros=False).to_dicts() == [
        {**{name: HOME[name] for name in ("hhage", "hisp", "hhrace", "size", "elderly")}, "count": 1}
    ]


def test_the_bureaus_own_microdata_errs_as_published(reference_data, tmp_path):
    source = reference_data / "data/guernsey_2010"
    truth = pl.read_csv(source / "guernsey_P1.csv.gz", infer_schema=False)
    truth = truth.select(block=pl.concat_str("STATE", "COUNTY", "TRACT", "BLOCK"), true=pl.col("P0010001").cast(int))
    result = tallyveil.import_census("ppmf", source / "ppmf_20210608_guernsey.csv.gz", tmp_path / "out", areas=truth)
    assert result["records"] == 40_085
    blocks = tallyveil.tabulate(tmp_path / "out", area="block").join(truth, "block").filter(pl.col("true") > 0)
    assert round((blocks["count"] - blocks["true"]).abs().mean(), 2) == 3.19


def test_a_code_that_the_layout_lacks_is_refused_with_its_line(tmp_path):
    (tmp_path / "file.csv").write_text("CENRACE,TABBLK,TABTRACT,TABBLKCOU,TABBLKST\n1,1000,100,1,1\n64,1000,100,1,1\n")
    with pytest.raises(tallyveil.InputError, match='line 3: CENRACE is "64"'):
        tallyveil.import_census("ppmf", tmp_path / "file.csv", tmp_path / "out")


def test_a_misspelt_column_is_not_taken_to_be_absent(tmp_path):
    (tmp_path / "file.csv").write_text("GEOID,CENRACE,Voting Age\n010010001001000,1,2\n")
    with pytest.raises(tallyveil.InputError, match=r'no column "VOTING_AGE"\. Did you mean "Voting Age"'):
        tallyveil.import_census("ppmf", tmp_path / "file.csv", tmp_path / "out")


@pytest.fixture(scope="module")
def two_states(tmp_path_factory):
    """Real releases with their measurements, of a state with a tribal area and one without."""
    folder = tmp_path_factory.mktemp("two_states")
    codes = [
        f"{county}{tract:06}{1000 + block}"
        for county in ("01001", "01003", "02001")
        for tract in (1, 2)
        for block in range(6)
    ]
    blocks = pl.DataFrame({"block": codes, "population": np.arange(36) * 9, "tribal_area": ["1"] * 3 + [None] * 33})
    studies = tallyveil.synth(folder / "study", blocks=blocks)["studies"]
    tallyveil.synth(folder / "homes", preset="pl94-units", blocks=blocks)
    for name, study in (("persons", studies["pl94-persons"]), ("units", folder / "homes")):
        tallyveil.release(study, folder / name, measurements=True, estimator="topdown", ledger=folder / "ledger")
        tallyveil.export(folder / name, "nmf", folder / f"{name}-nmf")
    return folder


def test_the_measurements_are_laid_out_as_the_bureaus(two_states):
    counties = pl.read_parquet(two_states / "persons-nmf/County.parquet/DPQuery", hive_partitioning=False)
    row = counties.filter(geocode="00110003", query_name="hispanic * cenrace_dpq").row(0, named=True)
    assert [row[name] for name in ("hhgq", "votingage", "hispanic", "query_shape")] == [
        "*",
        "*",
        "hispanic",
        [1, 1, 2, 63],
    ]
    assert row["variance"] == pytest.approx(114921 / 293764 * 4099 / 447 * 4097 / 28)
    ours = pl.read_parquet(two_states / "persons/public/measurements")
    assert (
        row["value"]
        == ours.filter(measured_level="county_part", county_part="01003", measured_table="hispanic*cenrace")[
            "noisy_count"
        ].to_list()
    )
    limits = pl.read_parquet(two_states / "persons-nmf/Block.parquet/Constraint/State=101")
    assert {code[-16:] for code in limits["geocode"]} == {f"01001000001110{block:02}" for block in range(3)}
    assert set(limits["sign"]) == {"=", "<=", ">="}


@pytest.mark.parametrize("name", ["persons", "units"])
def test_counts_are_estimated_from_the_bureaus_layout_with_no_records_and_no_charge(
    two_states, tmp_path, ledger_path, name
):
    tallyveil.import_census("nmf", two_states / f"{name}-nmf", tmp_path / "study")
    again = tallyveil.release(tmp_path / "study", tmp_path / "out", estimator="topdown")
    first = pl.read_parquet(two_states / name / "public/counts.parquet")
    assert again.counts.sort(pl.all()).equals(first.sort(pl.all()))
    assert again.statement["stored_measurements"]
    assert not ledger_path.exists()


def test_one_states_files_are_enough(two_states, tmp_path):
    source = shutil.copytree(
        two_states / "persons-nmf", tmp_path / "source", ignore=shutil.ignore_patterns("State=?01")
    )
    tallyveil.import_census("nmf", source, tmp_path / "study")
    assert tallyveil.tabulate(tallyveil.release(tmp_path / "study", tmp_path / "out"), area="state").rows() == [
        ("02", 9 * sum(range(24, 36)))
    ]


STATES = {"01": 9 * sum(range(24)), "02": 9 * sum(range(24, 36))}


def constraints(folder, level):
    return pl.read_parquet(folder / f"{level}.parquet/Constraint", hive_partitioning=False)


def as_the_bureaus(two_states, tmp_path, *left_out):
    """The files of persons, without the states' totals beside them."""
    ignore = shutil.ignore_patterns("*.csv", *left_out)
    return shutil.copytree(two_states / "persons-nmf", tmp_path / "source", ignore=ignore)


def with_state_constraints(source, totals):
    for part, total in totals.items():
        row = {"geocode": part, "query_name": "total_con", "value": [total]}
        pl.DataFrame([row]).write_parquet(source / f"State.parquet/Constraint/State={part}/total.parquet", mkdir=True)
    return source


def exact_totals(study):
    rows = pl.read_parquet(study / "measurements").filter(noise_variance=0)
    return dict(rows.select(pl.col("state").cast(pl.String).fill_null("all"), "noisy_count").rows())


def test_the_constraints_say_what_the_bureaus_do(two_states):
    for level in ("US", "State", "County", "Block"):
        rows = constraints(two_states / "persons-nmf", level)
        axes = rows.filter(query_name="nurse_nva_0_con").select("hhgq", "votingage", "hispanic", "cenrace", "value")
        assert axes.unique().rows() == [("gqNursingTotal", "nonvoting", "*", "*", [0])]
        totals = rows.filter(query_name="total_con")["value"].to_list()
        assert totals == ([[sum(STATES.values())]] if level == "US" else [])
    homes = constraints(two_states / "units-nmf", "State")["value"].list.first()
    assert (len(homes), homes.sum()) == (3, tallyveil.tabulate(two_states / "units").item())


@pytest.mark.parametrize(
    ("left_out", "exact", "states"),
    [([], {"all": sum(STATES.values())}, ["01", "02"]), (["State=?02"], {}, ["01"])],
)
def test_without_the_states_totals_only_what_the_files_give_is_exact(two_states, tmp_path, left_out, exact, states):
    result = tallyveil.import_census("nmf", as_the_bureaus(two_states, tmp_path, *left_out), tmp_path / "study")
    assert "--state-totals" in result["notes"][0]
    assert exact_totals(tmp_path / "study") == exact
    release = tallyveil.release(tmp_path / "study", tmp_path / "out", estimator="least-squares")
    assert len(release.statement["exact"]) == len(exact)
    assert bool(load_study(tmp_path / "study").settings.measure["nation"].share) == (not left_out)
    assert dict(tallyveil.tabulate(release, area="state").rows()) == pytest.approx(
        {state: STATES[state] for state in states}, abs=6
    )


def test_published_state_totals_are_held_exact_unless_they_are_of_other_people(two_states, tmp_path):
    source, totals = as_the_bureaus(two_states, tmp_path), tmp_path / "totals.csv"
    totals.write_text(f"Name,State,Population\nA,1,{STATES['01']}\nB,2,{STATES['02']}\nC,4,7\n,Total,4\n")
    tallyveil.import_census("nmf", source, tmp_path / "study", state_totals=totals)
    assert exact_totals(tmp_path / "study") == {**STATES, "all": sum(STATES.values())}
    for rows, cause in {
        f"01,{STATES['01']}": "no population for state 02",
        f"01,{STATES['01'] + 50}\n02,{STATES['02'] - 50}": "gives state 01 2,534 people, but its measurements show",
        f"01,{STATES['01'] + 1}\n02,{STATES['02']}": "add up to 5,671, but the nation's total_con is 5,670",
        "Alabama,5": "line 2: .* FIPS code",
    }.items():
        totals.write_text(f"state,population\n{rows}\n")
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.import_census("nmf", source, tmp_path / "refused", state_totals=totals)


@pytest.mark.parametrize("parts", [(STATES["01"], STATES["01"]), (STATES["01"] - 27, 27)])
def test_a_states_total_on_each_of_its_parts_or_each_parts_own_is_read(two_states, tmp_path, parts):
    totals = {"001": parts[0], "101": parts[1], "002": STATES["02"]}
    source = with_state_constraints(as_the_bureaus(two_states, tmp_path), totals)
    tallyveil.import_census("nmf", source, tmp_path / "study")
    assert exact_totals(tmp_path / "study") == {**STATES, "all": sum(STATES.values())}


def test_a_states_total_is_not_forced_on_one_of_its_parts(two_states, tmp_path):
    source = with_state_constraints(as_the_bureaus(two_states, tmp_path, "State=00?"), {"101": STATES["01"]})
    with pytest.raises(tallyveil.InputError, match="gives state 01 2,484 people, but its measurements show"):
        tallyveil.import_census("nmf", source, tmp_path / "study")


def test_another_budget_comes_back_with_its_measurements(tmp_path):
    tallyveil.synth(tmp_path / "homes", preset="pl94-units", people=200)
    study = tmp_path / "homes/study.toml"
    study.write_text(study.read_text() + '[privacy]\nrho = "1/100"\n')
    release = tallyveil.release(study, tmp_path / "out", seed=0, measurements=True, estimator="topdown")
    tallyveil.export(release, "nmf", tmp_path / "nmf")
    tallyveil.import_census("nmf", tmp_path / "nmf", tmp_path / "back")
    assert tallyveil.budget(tmp_path / "back")["rho"] == 0.01


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.slice(1), "missing or repeated"),
        (lambda rows: pl.concat([rows, rows.head(1)]), "missing or repeated"),
        (lambda rows: rows.filter(pl.col("noise_variance") > 0), 'lacks the exact "total"'),
        (lambda rows: rows.with_columns(pl.col("noise_variance") / 2), "has less noise than"),
        (lambda rows: rows.with_columns(town=pl.lit("North")), "an unknown area"),
        (lambda rows: rows.drop("sex"), "cannot be read as this study's measurements"),
    ],
)
def test_measurements_that_are_not_the_studys_are_refused(example, change, cause):
    folder = tallyveil.release(example, example.out / "a", measurements=True).folder
    rows = pl.read_parquet(folder / "measurements").sort(pl.col("measured_table").cast(pl.String))
    shutil.rmtree(folder / "measurements")
    change(rows).write_parquet(folder / "measurements/all.parquet", mkdir=True)
    with pytest.raises(tallyveil.InputError, match=cause):
        tallyveil.release(folder, example.out / "b")


def test_a_simulation_stays_one_through_every_layout(tmp_path):
    tallyveil.synth(tmp_path / "study", people=300)
    result = tallyveil.release(tmp_path / "study", tmp_path / "out", seed=0, measurements=True)
    for layout in ("mdf", "ppmf", "nmf"):
        tallyveil.export(result, layout, tmp_path / layout)
        assert stat.S_IMODE((tmp_path / layout).stat().st_mode) & 0o077 == 0
        tallyveil.import_census("nmf" if layout == "nmf" else "ppmf", tmp_path / layout, tmp_path / f"{layout}-back")
    estimated = [
        tallyveil.release(study, tmp_path / name) for study, name in ((result, "a"), (tmp_path / "nmf-back", "b"))
    ]
    for release in (tmp_path / "mdf-back", tmp_path / "ppmf-back", *estimated):
        assert tallyveil.tabulate(release).rows() == [(300, result.statement["notice"])]


def test_export_refuses_what_it_cannot_write_and_overwrites_nothing(example, two_states, tmp_path):
    with pytest.raises(tallyveil.InputError, match="need census blocks"):
        tallyveil.export(tallyveil.release(example, example.out), "mdf", tmp_path / "file")
    (tmp_path / "file").write_text("mine")
    with pytest.raises(tallyveil.InputError, match="already exists"):
        tallyveil.export(two_states / "persons", "ppmf", tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"


def test_export_says_why_it_cannot_take_a_release_in_memory_or_a_table(tmp_path):
    trial = tallyveil.Study.example().simulate(estimator="topdown")
    for given, cause in ((trial, "in memory.*`Study.release`"), (trial.counts, "must be a Release")):
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.export(given, "mdf", tmp_path / "file")
    assert not (tmp_path / "file").exists()
