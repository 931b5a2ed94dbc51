"""Microdata and noisy measurements in the Census Bureau's layouts."""

import json
import shutil
import stat

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.census.microdata import LAYOUTS
from tallyveil.pipeline.layout import RELEASE_FORMAT
from tallyveil.pipeline.outputs import write_study
from tallyveil.study import reader
from tallyveil.study.study import load_study, preset_settings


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
    vacant = f"MUD|1.1.0|{PLACE}|2|000|0|9|0|0|00|0|0|0|0|0|00|0|0|0|0|0|0|0"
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
    with pytest.raises(tallyveil.InputError, match="cannot be written"):
        tallyveil.export(two_states / "persons", "ppmf", tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"
