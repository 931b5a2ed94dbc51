"""A row of totals is refused in any language, and honest rows that add up by chance are not."""

import io

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.records.loading import read_records
from tallyveil.releases.tabulation.numerators import read_numerator
from tallyveil.study.public import load_study
from tallyveil.synthetic.blocks import given_blocks
from tallyveil.tradeoffs.economics.funding import read_districts

WARDS = "town,ward,size\nEast,E1,120\nEast,E2,85\nWest,W1,301\nWest,W2,47\nWest,none,0\n"
CASES = "E1,female,300\nE1,male,210\nE2,female,90\nE2,,15\nE2,male,385\n"
LISTED = "E1,female,\nE1,male,\nE2,female,\n" * 4


def table(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


def study(areas=WARDS, count=True, **sections):
    settings = {
        "areas": {"levels": ["town", "ward"]},
        "records": {"count": "count"} if count else {},
        "attributes": {"sex": ["female", "male", "unknown"]},
        "columns": {"ward": {"other": "none"}, "sex": {"other": "unknown"}},
    }
    return load_study(settings | sections, table(areas))


def people(rows, header="ward,sex,count", **sections):
    return read_records(study(count="count" in header, **sections), table(f"{header}\n{rows}")).people


@pytest.mark.parametrize(
    ("rows", "row"),
    [
        (CASES + "Total,,1000", 6),
        (CASES + "Grand total,,990", 6),
        (CASES + "All wards,Both sexes,1005", 6),
        (CASES + ",,1000", 6),
        ("Jami,,1000\n" + CASES, 1),
        ("Jami,,1000\n" + CASES + "Jami,,1000", 1),
        (CASES + "Jami,female,390\nJami,male,595", 6),
        (CASES + "E1,,510\nE2,,490", 6),
        (CASES.replace("E2,f", "E1 jami,,510\nE2,f") + "E2 jami,,490\nJami,,1000", 3),
        ("E1,female,30\nE1,,5\nE1,,35", 3),
        ("E1,female,3\nE1,male,2\nE1 Total,,5", 3),
    ],
)
def test_a_total_is_not_everything_else(rows, row):
    with pytest.raises(InputError, match=rf"row {row}: this is a total, not a record: .* If it is a record, write its"):
        people(rows)


def test_a_total_is_found_across_batches_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tallyveil.files.reader.BATCH_CHARACTERS", 30)
    (tmp_path / "a.csv").write_text("ward,sex,count\n" + CASES)
    (tmp_path / "b.csv").write_text("ward,sex,count\nW1,male,5\nJami,,1005\n")
    with pytest.raises(InputError, match=r"b\.csv, line 3: this is a total"):
        read_records(study(), tmp_path)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("ward,sex,note", LISTED + "Total,,"),
        ("ward,sex,note", LISTED + "Jami,,12"),
        ("ward,sex,cost", LISTED.replace(",\n", ",2.5\n") + "Jami,,30"),
        ("id,ward,sex", "a,E1,male\n" * 12 + "Total cases in 2026,,"),
    ],
)
def test_a_total_is_not_one_more_person(header, rows):
    with pytest.raises(InputError, match="row 13: this is a total"):
        people(rows, header)


@pytest.mark.parametrize("rows", [LISTED + "Source: the register,,", ",,(years)\n" + LISTED])
def test_a_note_is_not_one_more_person(rows):
    with pytest.raises(InputError, match="this is a note, not a record"):
        people(rows, "ward,sex,age")


def test_a_declared_value_is_not_a_total_of_the_others():
    values = {"attributes": {"sex": ["female", "male", "Total"]}, "columns": {}}
    with pytest.raises(InputError, match=r'row 3: this is a total, not a record: sex "Total"'):
        people("E1,female,7\nE1,male,9\nE1,Total,16", **values)


def test_honest_records_are_counted():
    assert people("E1,female,2\nE1,male,3\nE1,,5\nE2,male,40\nE2,,40\nTotal Bay,male,3\nabroad,,9") == 102
    assert people("E1,female,5\nE1,male,7\nE1,unknown,12") == 24
    assert people("".join(f"{n},E1,male\n" for n in range(12)) + "12,abroad,", "id,ward,sex") == 13
    wards, rng = [f"W{n}" for n in range(300)], np.random.default_rng(0)
    areas = "town,ward\nT,none\n" + "".join(f"T,{ward}\n" for ward in wards)
    rows = [(ward, sex, rng.poisson(mean)) for ward in wards for sex, mean in (("female", 5), ("male", 5), ("", 10))]
    assert people("".join(f"{w},{s},{n}\n" for w, s, n in rows), areas=areas) == sum(n for *_, n in rows)


@pytest.mark.parametrize(
    ("areas", "row"),
    [
        (WARDS + "Total,Total,", 6),
        (WARDS + "West,West total,", 6),
        (WARDS + "All,All wards,", 6),
        (WARDS + "Jami,Jami,553", 6),
        (WARDS + ",Jami,553", 6),
        (WARDS + "Jami,,553", 6),
        (WARDS.replace("size\n", "size\nX,X0,553\n"), 1),
        (WARDS.replace("West,W1", "East,East,205\nWest,W1") + "West,West,348", 3),
    ],
)
def test_a_total_is_not_an_area(tmp_path, areas, row):
    with pytest.raises(InputError, match=f"row {row}: this is a total, not an area"):
        study(areas)
    with pytest.raises(InputError, match=f"row {row}: this is a total, not an area"):
        tallyveil.init(tmp_path, areas=table(areas), codebook=table("attribute,value\nsex,male"))


def test_a_total_is_found_in_a_long_list(monkeypatch):
    monkeypatch.setattr("tallyveil.files.total_rows.ENDS", 2)
    with pytest.raises(InputError, match="row 6: this is a total, not an area: its size, 553, is the sum"):
        study(WARDS + "Jami,Jami,553")


def test_honest_areas_are_kept():
    areas = "town,ward,size\nA,Bay,100\nA,Ash,200\nA,Total Bay,300\nB,Suma,2\nB,none,5\nTotal Bay,All Saints,7"
    assert study(areas).tree.leaves == 6


def test_a_stored_list_opens_as_it_stands(example):
    result = tallyveil.release(example, example.out, seed=0)
    stored = result.folder / "areas.parquet"
    pl.read_parquet(stored).with_columns(pl.col("town").replace("West", "Total")).write_parquet(stored)
    assert tallyveil.tabulate(result, area="town")["town"].to_list() == ["East", "Total"]


def numerator(rows):
    return read_numerator(table(f"ward,cause,count\n{rows}"), [pl.Series("ward", ["E1", "E2"])]).tolist()


@pytest.mark.parametrize("total", ["E1,Total,10", "E1,Total,11", "E1,All,11", "E1,Jami,10", "E1,,10", "Total,,10"])
def test_a_numerators_total_is_not_added_in(total):
    with pytest.raises(InputError, match="row 3: this is a total"):
        numerator(f"E1,flu,4\nE1,fall,6\n{total}\nE2,flu,3")


def test_a_numerator_is_summed_over_an_honest_column():
    assert numerator("E1,flu,40\nE1,fall,40\nE2,flu,1\nE2,fall,2\nE2,,3") == [80, 6]
    assert numerator("E1,flu,4\nE1,fall,6\nE1,ALL,1\nE2,flu,3") == [11, 3]
    assert numerator("E1,Total,10\nE2,Total,3") == [10, 3]


def test_a_total_is_not_a_district_a_state_or_a_block():
    districts = "state,name,eligible,children\nRI,Ash,10,50\nRI,Bay,25,90\nRI,Col,7,30\n"
    with pytest.raises(InputError, match="row 4: this is a total, not a district: its eligible, 42,"):
        read_districts(table(districts + "RI,Rhode Island,42,170"), None, None)
    with pytest.raises(InputError, match="row 2: this is a total, not a state"):
        read_districts(table(districts), table("state,spending\nRI,9500\nTotal,9500"), None)
    blocks = pl.DataFrame(
        {"block": [f"44001030100100{n}" for n in (1, 2, 3)] + ["9" * 15], "population": [4, 9, 8, 21]}
    )
    with pytest.raises(InputError, match="row 4: this is a total, not a block"):
        given_blocks(blocks, np.random.default_rng(0))
