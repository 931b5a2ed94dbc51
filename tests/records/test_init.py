import json
import tomllib
from fractions import Fraction

import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import tallyveil
from tallyveil import InputError
from tallyveil.cli import app
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

CHOSEN = {"rho": 1e9, "unit": "person"}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wards.csv").write_text(
        "Wards, 2026\n\nname;ward;county;people\nAsh;01;N;9\nBay;02;N;7\nCol;03;S;8\nDee;04;S;6\n"
    )
    (tmp_path / "book.csv").write_text('attribute,value,label\nsex,1,"fe""male"\nsex,2,male\nage,0 to 99,\n')
    (tmp_path / "cases.csv").write_text(
        "ward,sex,age,germ\n01,1,5,Flu\n02,2,70,flu\n02,2,71,Flu\n03,1,30,rare\n04,1,8,\n"
    )
    return {"areas": "wards.csv", "codebook": "book.csv", "records": "cases.csv"}


def test_a_draft_from_public_files_opens_no_records_and_is_ready_once_chosen(files, tmp_path):
    result = tallyveil.init("early", **files | {"records": "not yet.csv"})
    assert (result["levels"], result["unconfirmed"]) == (["county", "ward"], ["privacy.budget", "privacy.unit"])
    tallyveil.init("ready", **files, rho=0.1, unit="person", headings={"ward": "ward"})
    assert tallyveil.check("ready")["cells"] == 200
    settings = load_study("ready").settings
    assert (settings.attributes["sex"], settings.privacy.rho) == (['fe"male', "male"], Fraction(1, 10))
    assert settings.roles.names == {"ward": "name"}
    with pytest.raises(InputError, match="already exists"):
        tallyveil.init("ready", **files)


def test_values_from_the_records_block_every_output_until_they_are_declared_public(files, tmp_path, ledger_path):
    tallyveil.init(**files, from_records="germ", epsilon=1, unit="person")
    draft = (tmp_path / "study.toml").read_text()
    assert tomllib.loads(draft)["attributes"]["germ"] == ["Flu", "rare", "unknown"]
    assert (tmp_path / "study.toml").stat().st_mode & 0o777 == 0o600
    (tmp_path / "study.toml").write_text(draft + "[queries]\n")
    for spend in (
        lambda: tallyveil.release(".", "out"),
        lambda: tallyveil.matrix("germ", study=".", out="out"),
        lambda: tallyveil.protect(".", "out", method="round"),
        lambda: tallyveil.query(".", epsilon=1),
    ):
        with pytest.raises(InputError, match=r"unconfirmed: attributes\.germ"):
            spend()
    assert not ledger_path.exists()
    (tmp_path / "study.toml").write_text(draft.replace('"attributes.germ"', ""))
    assert tallyveil.check(".")["people"] == 5


def test_the_acs_excerpts_are_read_from_their_own_dictionary(reference_data, tmp_path):
    folder = reference_data / "data" / "acs"
    pumas = json.loads((folder / "data_dictionary.json").read_text())["PUMA"]["values"]
    pl.DataFrame({"state": [code[:2] for code in pumas], "PUMA": list(pumas)}).write_excel(tmp_path / "pumas.xlsx")
    given = {
        "areas": tmp_path / "pumas.xlsx",
        "codebook": folder / "data_dictionary.json",
        "records": folder / "ma2019.csv.gz",
    }
    with pytest.raises(InputError, match="Survey weights"):
        tallyveil.init(tmp_path, attributes="SEX,PWGTP", **given)
    tallyveil.init(
        tmp_path, attributes="SEX,NOC,PINCP", edges={"PINCP": [-9000, 1, 50_000]}, rho=1, unit="person", **given
    )
    loaded, raw = load_study(tmp_path), pl.read_csv(given["records"], infer_schema=False)
    people = loaded.as_frame(read_records(loaded).truth)
    assert (
        people.filter(PINCP="50000 and over")["count"].sum() == (raw["PINCP"].cast(float, strict=False) >= 50_000).sum()
    )
    assert people.filter(NOC="No own children")["count"].sum() == (raw["NOC"] == "0").sum()
    assert "unweighted" in tallyveil.check(tmp_path)["notes"][0]


def binned(folder, book, ages):
    """The draft's unconfirmed list, and the count for each of its values of age."""
    areas, records = pl.DataFrame({"ward": ["W"]}), pd.DataFrame({"ward": "W", "age": ages})
    codebook = pl.DataFrame([("age", *row) for row in book], ["attribute", "value", "label"], orient="row")
    source = {"codebook": codebook} if book else {"from_records": "age"}
    drafted = tallyveil.init(folder, areas=areas, records=records, edges={"age": [0, 18, 65]}, **source, **CHOSEN)
    study = load_study(folder, areas)
    return drafted["unconfirmed"], dict(study.as_frame(read_records(study, records).truth).drop("ward").rows())


PLAIN = [(str(age), None) for age in range(1, 99)]


@pytest.mark.parametrize(
    ("book", "ages", "unconfirmed"),
    [
        ([], ["00", "07", "80"], ["attributes.age"]),
        ([], ["0.5", "1.5", "80"], ["attributes.age"]),
        ([(f"{age:02}", None) for age in range(100)], ["00", "07", "99"], []),
        ([("0 to 120", "Age in years")], ["0", "7", "120"], []),
        ([("0", "under 1 year"), *PLAIN, ("99", "99 or more")], ["0", "7", "99"], ["columns.age"]),
        ([("<1", "baby"), ("1-89", "years"), ("90+", "90 and over")], ["<1", "7", "90+"], []),
        ([("0 to 89", None), ("90", "90 or more")], ["0", "7", "90"], ["columns.age"]),
    ],
)
def test_every_number_goes_into_its_bin(tmp_path, book, ages, unconfirmed):
    assert binned(tmp_path, book, ages) == (unconfirmed, {"0 to 17": 2, "65 and over": 1})


@pytest.mark.parametrize(("code", "label", "unconfirmed"), [("99", "not stated", []), ("999", "?", ["columns.age"])])
def test_a_code_stays_out_of_the_bins_however_it_is_written(tmp_path, code, label, unconfirmed):
    found = binned(tmp_path, [("0 to 98", None), (code, label)], ["98", code, f"{code}.000"])
    assert found == (unconfirmed, {"65 and over": 1, label: 2})


def test_a_range_of_codes_and_a_lone_number_stay_out_of_the_bins(tmp_path):
    found = binned(tmp_path, [("0 to 110", None), ("997 to 998", "Missing"), ("999", None)], ["70", "998", "999"])
    assert found == (["columns.age"], {"65 and over": 1, "Missing": 1, "999": 1})


def test_a_codebook_may_use_other_headings_and_name_an_attribute_once(files, tmp_path):
    (tmp_path / "book.csv").write_text("Variable,Code,Value label\nsex,1,female\n,2,male\n")
    tallyveil.init(**files)
    assert load_study(".").settings.attributes == {"sex": ["female", "male"]}


def test_a_number_beyond_the_codebook_is_not_put_in_the_last_bin(tmp_path):
    with pytest.raises(InputError, match="age is 999, which is above the most"):
        binned(tmp_path, [("0 to 120", None)], ["7", "999"])


def test_a_range_has_codes_beside_it_and_bands_are_values(files, tmp_path):
    (tmp_path / "book.csv").write_text("attribute,value\nage,0 to 2\nage,9\nband,0 to 17\nband,18+\n")
    tallyveil.init(**files)
    assert load_study(".").settings.attributes == {"age": [0, 1, 2, 9], "band": ["0 to 17", "18+"]}


def test_no_name_of_a_file_or_a_column_of_the_records_is_published(files, tmp_path):
    (tmp_path / "cases.csv").rename(tmp_path / "contacts of Smith.csv")
    tallyveil.init(**files | {"records": "contacts of Smith.csv"}, attributes="sex", **CHOSEN)
    with (tmp_path / "study.toml").open("a") as file:
        file.write('household = "Smith"\n[measure.ward]\nshare = 1\ntables = { detailed = 1 }\n')
    tallyveil.release(".", "out")
    assert not [path for path in (tmp_path / "out" / "public").rglob("*.*") if b"Smith" in path.read_bytes()]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Made by,the map room\ntown,ward\nE,W1\nE,W2\nF,W3\n", "the header is on line 2"),
        ("town,ward\nEast,W1\nEAST,W2\nWest,W3\nWest,W4\n", "Spell one area one way"),
    ],
)
def test_a_flaw_in_the_areas_does_not_change_the_guess_of_levels(files, tmp_path, text, said):
    (tmp_path / "wards.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        tallyveil.init(**files)


def test_amounts_that_come_first_are_not_the_finest_level(files):
    areas = pl.DataFrame({"pupils": [1200, 85, 301], "ward": ["A", "B", "C"], "town": ["T", "T", "U"]})
    assert tallyveil.init(**files | {"areas": areas})["levels"] == ["town", "ward"]


def test_a_population_is_not_a_level_and_uneven_branches_are_declared(files):
    areas = pl.DataFrame({"district": ["D", "D", "E"], "ward_name": ["A", "B", "C"], "population": ["1,200", "7", "8"]})
    assert tallyveil.init("guessed", **files | {"areas": areas})["levels"] == ["district", "ward_name"]
    areas = areas.with_columns(region=pl.lit("R"), district=pl.Series(["D", "D", None]))
    assert tallyveil.init("uneven", **files | {"areas": areas}, levels="region,district,ward_name")["areas"] == 3


def test_neighbours_are_add_remove_unless_the_total_must_be_exact(files):
    assert tallyveil.init("plain", **files, **CHOSEN)["neighbours"] == "add-remove"
    assert not load_study("plain").rules.invariants
    assert tallyveil.init("exact", **files, **CHOSEN, exact_total=True)["neighbours"] == "replace"
    assert [rule.table.name for rule in load_study("exact").rules.invariants] == ["total"]
    with pytest.raises(InputError, match="cannot be exact"):
        tallyveil.init("several", **files, exact_total=True, identifier="id", max_rows=2)


PEOPLE = ["1200", "85", "0", "4410"]


@pytest.mark.parametrize(
    ("columns", "size"),
    [
        *(({name: PEOPLE}, name) for name in ("Population", "TotPop", "POP100", "Mid-2021 population", "Población")),
        ({"homes": PEOPLE, "pop_2011": PEOPLE, "pop_2021": PEOPLE, "male_pop": PEOPLE}, "pop_2021"),
        ({"residents": ["1200.0", "85.0", "0.0", "4410.0"]}, "residents"),
        ({"population": ["1200", None, "7", "8"], "households": PEOPLE}, "households"),
        *(({name: PEOPLE}, None) for name in ("cases", "count", "people_tested", "pop_density", "pop65", "year", "x")),
        ({"population": ["1,200", "85", "7", "8"]}, None),
        ({"population": ["1.200", "85", "7", "8"]}, None),
        ({"population": ["12.5", "85", "7", "8"]}, None),
        ({"population": ["-1", "85", "7", "8"]}, None),
        ({"population": ["900", "900", "70", "70"]}, None),
        ({"census_pop": ["2011", "2021", "2011", "2021"]}, None),
        ({"pop": ["011", "012", "021", "022"]}, None),
        ({"pop": ["2", "1", "4", "3"]}, None),
    ],
)
@pytest.mark.parametrize("levels", ["", "county,ward"])
def test_only_an_evident_population_that_can_be_read_is_the_size(files, tmp_path, columns, size, levels):
    pl.DataFrame({"ward": ["01", "02", "03", "04"], "county": list("NNSS"), **columns}).write_csv("wards.csv")
    assert tallyveil.init(**files, **CHOSEN, levels=levels)["size"] == size
    assert load_study(".").settings.areas.size == size


def test_a_count_of_the_records_is_neither_a_level_nor_the_size_and_init_says_so(files, tmp_path):
    columns = {"town": list("AAABBB"), "ward": list("uvwxyz"), "Cases 2026": ["0", "1", "0", "1", "hidden", "0"]}
    pl.DataFrame({**columns, "population": [50, 61, 72, 83, 94, 15]}).write_csv("wards.csv")
    said = CliRunner().invoke(app, ["init", "--areas", "wards.csv", "--codebook", "book.csv"]).output
    assert load_study(".").areas.columns == ["town", "ward", "population"]
    assert "Neighbours: add-remove" in said
    assert 'Size: "population"' in said
    for text in (said, (tmp_path / "study.toml").read_text()):
        assert '"Cases 2026" was not taken: it may count the records' in text


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_a_draft_from_data_frames_becomes_a_study(tmp_path, frame):
    areas = frame({"ward": ["A", "B", "C"], "town": ["T", "T", "U"], "population": [50, 70, 20]})
    records = frame({"ward": ["A", "B", "B"], "sex": ["f", "f", "m"], "germ": ["flu", "flu", "tb"]})
    codebook = frame({"attribute": ["sex", "sex"], "value": ["f", "m"]})
    draft = tallyveil.init(tmp_path, areas=areas, records=records, codebook=codebook, from_records="germ", **CHOSEN)
    assert (draft["levels"], draft["size"]) == (["town", "ward"], "population")
    study = tallyveil.Study(draft["study"], areas=areas, records=records)
    assert study.simulate(estimator="topdown").table("germ")["count"].to_list() == [2, 1]
