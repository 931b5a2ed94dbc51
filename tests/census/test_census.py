"""The Census Bureau's summary files and block assignments."""

import shutil
import zipfile

import polars as pl
import pytest

import tallyveil
from tallyveil.census.geography import areas_of
from tallyveil.census.pl94 import cell_names
from tallyveil.study.public import load_study


def records(folder, name="records"):
    return pl.read_parquet(folder / f"{name}.parquet")


def total(frame, **values):
    return frame.filter(True, **values)["count"].sum()


@pytest.fixture(scope="module")
def rhode_island(reference_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rhode_island")
    tallyveil.import_census("pl94", reference_data / "data/ri_2010_pl94/ri2010.pl.zip", folder)
    return folder


@pytest.fixture
def test_file(reference_data, tmp_path):
    return shutil.copytree(reference_data / "data/ri_2018_pl94", tmp_path / "source", copy_function=shutil.copyfile)


def test_the_2010_zip_gives_the_published_totals(rhode_island):
    people, homes = records(rhode_island), records(rhode_island, "housing-units")
    assert len(load_study(rhode_island).areas) == 25_181
    assert (total(people), total(people, votingage="18+"), total(people, hispanic="yes")) == (
        1_052_567,
        828_611,
        130_655,
    )
    assert (total(homes), total(homes, h1="occupied")) == (463_388, 413_600)


def test_the_flat_table_gives_the_same_study_as_the_zip(rhode_island, reference_data, tmp_path):
    tallyveil.import_census("pl94", reference_data / "data/ri_2010_pl94/ri2010_blocks.csv.gz", tmp_path / "flat")
    for name in ("areas", "housing-units", "records"):
        assert records(tmp_path / "flat", name).sort(pl.all()).equals(records(rhode_island, name).sort(pl.all()))


def test_topdown_with_production_settings_errs_about_as_much_as_the_bureau_did(rhode_island, tmp_path):
    result = tallyveil.release(rhode_island, tmp_path / "out", estimator="topdown", seed=1)
    truth = records(rhode_island).group_by(tract=pl.col("block").str.head(11)).agg(true=pl.sum("count"))
    tracts = tallyveil.tabulate(result, area="tract").join(truth, "tract", how="left").fill_null(0)
    assert (tracts["count"] - tracts["true"]).abs().mean() == pytest.approx(1.94, abs=0.4)


def test_the_2020_layout_gives_the_published_totals_as_a_folder_or_a_zip_and_runs(test_file, tmp_path):
    result = tallyveil.import_census("pl94", test_file, tmp_path / "a")
    people = records(tmp_path / "a")
    assert (result["blocks"], total(people), total(people) - total(people, hhgq="household")) == (569, 29_225, 995)
    tallyveil.import_census("pl94", shutil.make_archive(tmp_path / "ri", "zip", test_file), tmp_path / "b")
    assert records(tmp_path / "b").equals(people)
    persons = tallyveil.release(tmp_path / "a", tmp_path / "persons")
    assert total(persons.counts) == 29_225
    assert (
        total(tallyveil.release(result["studies"]["housing-units"], tmp_path / "units", link=persons).counts) == 11_425
    )


def last_lines_lost(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-50]))


def cut_in_a_line(path):
    path.write_bytes(path.read_bytes()[:-40])


def one_count_changed(path):
    *others, last = path.read_text().splitlines()
    fields = last.split("|")
    path.write_text("\n".join([*others, "|".join([*fields[:7], "777", *fields[8:]])]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (last_lines_lost, r"this block is not in ri00001.*cut short"),
        (cut_in_a_line, r"ri00001.*line \d+: there are \d+ fields, not 149"),
        (one_count_changed, "P1 and P2 do not add up in block"),
        (lambda path: path.unlink(), "Segment 1"),
    ],
)
def test_a_damaged_file_is_refused_and_nothing_is_left(test_file, tmp_path, damage, cause):
    damage(test_file / "ri000012018_2020Style.pl")
    with pytest.raises(tallyveil.InputError, match=cause):
        tallyveil.import_census("pl94", test_file, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_zip_of_something_else_is_refused(tmp_path):
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    (tmp_path / "text.zip").write_text("not a zip")
    for name, cause in (("empty.zip", "holds no redistricting files"), ("text.zip", "cannot be read as a zip")):
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.import_census("pl94", tmp_path / name, tmp_path / "out")


def test_a_block_worked_out_on_paper(tmp_path):
    """Three white adults, two of them in a nursing home, and a Hispanic child who is Black and Asian."""
    cells = dict.fromkeys(cell_names("P001", "P002", "P003", "P004", "H001", "P005"), 0)
    cells |= {"P0010001": 4, "P0010003": 3, "P0010017": 1, "P0020001": 4, "P0020002": 1, "P0020005": 3}
    cells |= {"P0030001": 3, "P0030003": 3, "P0040001": 3, "P0040005": 3, "P0050001": 2, "P0050005": 2}
    cells |= {"H0010001": 3, "H0010002": 1, "H0010003": 2}
    pl.DataFrame({"state": 1, "county": 1, "tract": 20100, "block": 1000, **cells}).write_csv(tmp_path / "flat.csv")
    tallyveil.import_census("pl94", tmp_path / "flat.csv", tmp_path / "out")
    assert records(tmp_path / "out").rows() == [
        ("010010201001000", "household", "under 18", "yes", "BA", 1),
        ("010010201001000", "household", "18+", "no", "W", 1),
        ("010010201001000", "nursing", "18+", "no", "W", 2),
    ]
    assert tallyveil.check(tmp_path / "out")["people"] == 4


def test_the_tribal_branch_and_the_target_areas_follow_the_bureaus_rules():
    codes = ["4989", "4990", "5000", "8000", "9499", "9500", "9999.0"]
    frame = pl.DataFrame({"block": "440010301001000", "AIANHH": codes, "COUSUB": "05140", "PLACE": "19180.0"})
    areas = areas_of(frame, {})
    assert areas["tribal_area"].to_list() == ["4989", None, "5000", None, "9499", None, None]
    assert areas["locality"].to_list()[:2] == [None, "4400105140"]
    assert set(areas_of(frame.with_columns(block=pl.lit("390590001001000")), {})["locality"]) == {"3919180"}


def test_block_assignments_become_overlays_and_those_of_another_census_are_refused(
    reference_data, rhode_island, tmp_path
):
    files = sorted((reference_data / "data/ri_2020_block_assignment").iterdir())
    blocks = (
        pl.scan_parquet(reference_data / "data/us/blocks_2020.parquet")
        .filter(pl.col("block").str.starts_with("44"))
        .collect()
    )
    blocks.select(GEOID="block", CENHISP=1).write_csv(tmp_path / "people.csv")
    tallyveil.import_census("ppmf", tmp_path / "people.csv", tmp_path / "out", assign=files)
    wanted = (
        blocks.group_by(pl.lit("44").add(pl.col("house_district")).alias("house_district"))
        .len("count")
        .sort("house_district")
        .rows()
    )
    assert tallyveil.tabulate(tmp_path / "out", area="house_district").rows() == wanted
    assert tallyveil.tabulate(tmp_path / "out", areas=files[-1]).rows() == wanted
    assert total(tallyveil.tabulate(tmp_path / "out", area="place")) == blocks["place"].count()
    with pytest.raises(tallyveil.InputError, match="from another one"):
        tallyveil.import_census("pl94", reference_data / "data/ri_2010_pl94", tmp_path / "old", assign=files[:1])


def test_guernseys_tables_give_its_people_and_every_cell_means_what_it_should(reference_data, tmp_path):
    result = tallyveil.import_census("sf1", reference_data / "data/guernsey_2010", tmp_path)
    assert tallyveil.check(tmp_path)["people"] == tallyveil.check(result["studies"]["pl94-persons"])["people"] == 40_087
    tables = pl.read_parquet(tmp_path / "tables.parquet")
    people = records(tmp_path, "pl94-persons").with_columns(races=pl.col("cenrace").str.len_chars().cast(pl.String))
    people = people.with_columns(
        in_group_quarters=pl.when(hhgq="household").then(pl.lit("no")).otherwise(pl.lit("yes"))
    )
    by_age = records(tmp_path).rename({"age": "age_band", "race": "race7"})
    for source, name in (
        (people, "hispanic*cenrace"),
        (people, "races"),
        (people, "in_group_quarters"),
        (by_age, "sex*age_band*race7"),
    ):
        published = tables.filter(pl.col("count") > 0, table=name).select(
            pl.col("area").alias("block"), *name.split("*"), "count"
        )
        ours = source.group_by("block", *name.split("*")).agg(pl.sum("count"))
        assert len(published) > 0
        assert set(published.rows()) <= set(ours.rows())
    assert (
        total(people, hhgq="nursing")
        == total(tables.filter(pl.col("cell").str.starts_with("P043")), hhgq="nursing")
        > 0
    )


def test_cells_that_are_absent_stay_unknown(reference_data, tmp_path):
    result = tallyveil.import_census("sf1", reference_data / "data/sf1_three_tracts", tmp_path)
    assert list(result["studies"]) == ["tables"]
    tables = pl.read_parquet(tmp_path / "tables.parquet")
    assert tables.filter(cell="PCT0120001").is_empty()
    tracts = tables.filter(level="tract", table="sex*age_year").group_by("area").agg(pl.sum("count"))
    assert sorted(tracts["count"]) == [1, 11, 87]
    assert tables.filter(cell="P0140003").select("sex", "age", "under_20").unique().rows() == [("male", 0, "yes")]
    assert tables["low"].equals(tables["high"])
