import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.study.document import PRESETS
from tallyveil.study.public import load_study
from tallyveil.synthetic import synth
from tallyveil.synthetic.demographics import RACE_COLUMNS


def records(folder):
    return pl.read_parquet(folder / "records.parquet")


def share(frame, condition):
    return frame.filter(condition)["count"].sum() / frame["count"].sum()


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    folder = tmp_path_factory.mktemp("region")
    for preset in PRESETS:
        tallyveil.synth(folder / preset, preset=preset, people=150_000, seed=3)
    return folder


@pytest.mark.parametrize("preset", PRESETS)
def test_the_population_keeps_every_rule_of_each_preset(region, preset):
    study = {**load_study(region / preset).document.data, "link": {}}
    result = tallyveil.check(study, areas=region / preset / "areas.parquet", records=records(region / preset))
    assert result["people"] == records(region / preset)["count"].sum() > 50_000


def test_one_seed_gives_every_preset_the_same_population(region):
    def by_block(preset, condition=True):
        return records(region / preset).filter(condition).group_by("block").agg(pl.sum("count")).sort("block")

    assert by_block("dhc-persons", pl.col("age") < 18).equals(
        by_block("pl94-persons", pl.col("votingage") == "under 18")
    )
    assert by_block("dhc-persons", pl.col("relgq").str.starts_with("householder")).equals(
        by_block("ddp2010-households")
    )
    assert by_block("pl94-units", pl.col("h1") == "occupied").equals(by_block("ddp2010-households"))


def test_the_population_is_like_a_real_one(region):
    people, homes = records(region / "dhc-persons"), records(region / "ddp2010-households")
    assert people["count"].sum() == 150_000
    assert 0.17 < share(people, pl.col("age") < 18) < 0.27
    assert 0.11 < share(people, pl.col("age") >= 65) < 0.23
    assert 0.008 < share(people, pl.col("relgq").str.starts_with("gq")) < 0.05
    assert 0.2 < share(homes, pl.col("size") == 1) < 0.35
    assert 0.38 < share(homes, pl.col("hhtype").str.starts_with("married")) < 0.55
    assert 0.05 < share(records(region / "pl94-units"), pl.col("h1") == "vacant") < 0.17
    assert len(records(region / "pl94-persons")) > 0.09 * 150_000
    white = (pl.col("count") * (pl.col("cenrace") == "W")).sum() / pl.sum("count")
    assert people.group_by(pl.col("block").str.head(11)).agg(white)["count"].std() > 0.1


def test_given_blocks_get_their_populations_and_their_counties_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(synth, "PEOPLE_A_PART", 1000)
    codes = [
        f"{county}{tract:06}{1000 + block}"
        for county in ("01001", "02003")
        for tract in range(8)
        for block in range(40)
    ]
    blocks = pl.DataFrame({"block": codes, "population": np.arange(640) % 90, "place": "7"})
    counties = pl.DataFrame(
        {
            "FIPS": ["01001", "02003"],
            **{
                "Total_age0to17": [40, 5],
                "Total_age18to64": [55, 45],
                "Total_age65plus": [5, 50],
                "Total_age85plusr": 1,
            },
            **{f"{column}_{sex}": 0 for column in RACE_COLUMNS for sex in ("MALE", "FEMALE")},
            **{"NHBA_MALE": [70, 10], "NHAA_FEMALE": [30, 90]},
        }
    )
    tallyveil.synth(tmp_path / "out", blocks=blocks.reverse(), counties=counties)
    assert len(list((tmp_path / "out/records").iterdir())) == 2
    people = pl.read_parquet(tmp_path / "out/records")
    totals = people.group_by("block").agg(population=pl.sum("count")).sort("block")
    assert totals.equals(blocks.filter(pl.col("population") > 0).drop("place"))
    for county, black, children in (("01001", 0.7, 0.4), ("02003", 0.1, 0.05)):
        own = people.filter(pl.col("block").str.starts_with(county))
        assert share(own, pl.col("cenrace") == "B") == pytest.approx(black, abs=0.03)
        assert share(own, pl.col("votingage") == "under 18") == pytest.approx(children, abs=0.03)
    assert set(load_study(tmp_path / "out").areas["locality"]) == {"017", "027"}
    assert tallyveil.check(tmp_path / "out")["people"] == blocks["population"].sum()


@pytest.mark.parametrize("people", [1, 2, 40])
def test_a_tiny_population_is_still_a_study(tmp_path, people):
    tallyveil.synth(tmp_path / "out", people=people)
    assert tallyveil.check(tmp_path / "out")["people"] == people


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"people": 0}, "from 1 to"),
        ({"preset": "pl94"}, "is not a preset"),
        ({"people": 5, "blocks": pl.DataFrame()}, "either"),
        ({"blocks": pl.DataFrame({"block": ["1001020100100"], "population": [4]})}, "15 digits"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, options, cause):
    with pytest.raises(tallyveil.InputError, match=cause):
        tallyveil.synth(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
