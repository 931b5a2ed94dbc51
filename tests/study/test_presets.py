import json
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.estimate.topdown import TopDownSplitter
from tallyveil.privacy.accounting import PrivacyLoss, compose
from tallyveil.study.document import open_document, preset_file
from tallyveil.study.public import load_study, outline, preset_settings

BUREAU = {
    "ddp2010-persons": "ddp2010_persons",
    "ddp2010-households": "ddp2010_units",
    "pl94-persons": "pl94_2020_persons",
    "pl94-units": "pl94_2020_units",
    "dhc-persons": "dhc_2020_persons",
}


def epsilons(parts):
    return [round(part["epsilon"], 2) for part in parts.values()]


def test_the_figures_of_the_bureaus_certificate_come_out():
    persons, units = (tallyveil.budget(preset=name) for name in ("pl94-persons", "pl94-units"))
    assert epsilons({"persons": persons, "units": units}) == [17.14, 2.47]
    assert epsilons(persons["attributes"]) == [7.24, 7.57, 10.04, 10.08]
    assert epsilons(persons["within"]) == [16.89, 16.89, 13.05, 11.70, 9.38, 2.93]
    assert (
        round(compose([PrivacyLoss.of_guarantee(persons), PrivacyLoss.of_guarantee(units)]).guarantee()["epsilon"], 2)
        == 17.44
    )


@pytest.mark.parametrize(
    ("preset", "level", "table", "variance"),
    [
        ("ddp2010-persons", "block", "detailed", 3472.06),
        ("pl94-persons", "state_part", "total", 1.209),
        ("pl94-persons", "block", "total", 7963.257),
        ("pl94-persons", "optimised_block_group", "detailed", 4.063),
        ("dhc-persons", "block", "detailed", 10_000 / 11),
    ],
)
def test_the_noise_is_the_bureaus(preset, level, table, variance):
    assert tallyveil.budget(preset=preset)["levels"][level]["tables"][table]["variance"] == pytest.approx(
        variance, 3e-4
    )


@pytest.mark.parametrize(
    ("preset", "cells"),
    [
        ("ddp2010-persons", [4, 8, 16, 58, 232, 504, 467_712]),
        ("ddp2010-households", [28, 192, 432, 672, 2688, 387_072]),
        ("pl94-persons", [1, 2, 2, 3, 4, 8, 63, 126, 126, 252, 2016]),
        ("dhc-persons", [4, 6, 8, 12, 19, 60, 76, 252_000, 423_360, 1_227_744]),
    ],
)
def test_the_tables_have_the_bureaus_sizes(preset, cells):
    assert [table["cells"] for table in tallyveil.budget(preset=preset)["levels"]["block"]["tables"].values()] == cells


@pytest.mark.parametrize("preset", BUREAU)
def test_every_share_is_the_bureaus(preset, reference_data):
    theirs = json.loads((reference_data / "reference/census-budgets.json").read_text())["presets"][BUREAU[preset]]
    ours = tallyveil.budget(preset=preset)
    assert ours["rho" if "rho" in theirs else "epsilon"] == float(Fraction(theirs.get("rho") or theirs["epsilon"]))
    measured = [level["tables"] for level in ours["levels"].values() if level["share"]]
    for tables, level in zip(measured, theirs["levels"], strict=True):
        share = Fraction(theirs["level_shares"][level])
        wanted = {
            name.replace(" ", ""): float(share * Fraction(part)) for name, part in theirs["query_shares"][level].items()
        }
        assert {name: table["share"] for name, table in tables.items()} == wanted


def test_the_structural_zeros_of_households_are_those_that_the_bureau_lists():
    study = outline(open_document(preset_file("ddp2010-households")))
    _, age, _, _, size, kind, elderly, multi = np.indices(study.schema.detailed.shape)
    own = np.array([0, 0, 0, 0, 0, 1, 2, 3, 3])[age]

    def among(*kinds):
        return np.isin(kind, kinds)

    allowed = (size >= 1) & (elderly >= own) & ((kind == 18) == (size == 1)) & ~(among(12, 17, 18, 23) & (multi == 1))
    allowed &= (size != 1) | ((multi == 0) & (elderly == own))
    allowed &= (size != 2) | ((multi == 0) & among(3, 7, 12, 17, 19, 20, 22, 23) & (~among(19, 20) | (elderly == own)))
    allowed &= (size != 3) | (
        ~among(2, 6, 10, 15) & ((multi == 0) | among(19, 20, 22)) & ((kind != 21) | (elderly == own))
    )
    allowed &= (size != 4) | (multi == 0) | ~among(2, 6, 10, 15)
    only_a_partner = (size == 2) & among(3, 7, 12, 17)
    only_a_partner |= ((size == 3) & among(0, 1, 4, 5, 8, 9, 13, 14)) | ((size == 4) & among(2, 6, 10, 15))
    allowed &= ~((age == 0) & (elderly == 3) & only_a_partner)
    assert np.array_equal(study.rules.possible, allowed.ravel())


@pytest.mark.parametrize(
    ("preset", "ages"),
    [
        (
            "ddp2010-persons",
            {0: (0, 115), 1: (15, 115), 2: (0, 25), 3: (20, 115), 4: (0, 115), 5: (16, 65), 6: (17, 65)},
        ),
        (
            "dhc-persons",
            {0: (15, 115), 8: (0, 89), 11: (0, 74), 12: (30, 115), 13: (15, 89), 16: (0, 20), 22: (15, 115)},
        ),
        (
            "dhc-persons",
            {23: (17, 65), 26: (0, 25), 27: (20, 115), 32: (3, 30), 38: (16, 115), 39: (16, 75), 40: (0, 115)},
        ),
    ],
)
def test_each_residence_has_its_ages(preset, ages):
    study = outline(open_document(preset_file(preset)))
    possible = study.rules.possible.reshape(study.schema.detailed.shape[0], 2, 116, -1).all(axis=(1, 3))
    assert {at: np.flatnonzero(possible[at]).tolist() for at in ages} == {
        at: list(range(youngest, oldest + 1)) for at, (youngest, oldest) in ages.items()
    }


def one_tract(blocks=100, **columns):
    numbers = {rule.per: 0 for rule in preset_settings("pl94-persons")[0].bounds}
    codes = [f"44001030100{1000 * (1 + number // 50) + number % 50}" for number in range(blocks)]
    return pl.DataFrame(
        {"block": codes, "tribal_area": None, "locality": None, **numbers, "housing_units": 1, **columns}
    )


def test_optimised_block_groups_follow_target_areas_and_facilities_and_ignore_the_ordinary_ones():
    areas = one_tract(
        tribal_area=["0010"] * 4 + [None] * 96,
        locality=[None] * 90 + ["Town"] * 10,
        nursing_facilities=[0] * 10 + [1, 2] + [0] * 88,
    )
    study = load_study({"extends": "pl94-persons"}, areas)
    assert [len(study.tree.nodes(depth)) for depth in range(5)] == [1, 1, 2, 2, 2]
    groups = study.areas.group_by("state_part", "optimised_block_group").agg(pl.len(), pl.n_unique("block_group"))
    # The other 84 blocks are cut into runs of at most 9 + 13.
    assert sorted(groups["len"]) == [2, 4, 10, 21, 21, 21, 21]
    assert groups["block_group"].max() == 2


def test_a_county_that_the_tribal_branch_splits_is_tabulated_whole(tmp_path):
    areas = one_tract(tribal_area=["0010"] * 4 + [None] * 96)
    records = areas.select(
        "block", hhgq=pl.lit("household"), votingage=pl.lit("18+"), hispanic=pl.lit("no"), cenrace=pl.lit("I")
    )
    result = tallyveil.release(
        {"extends": "pl94-persons", "title": "Tract"}, tmp_path / "out", areas=areas, records=records
    )
    assert tallyveil.tabulate(result, area="county").rows() == [("44001", 100)]


def test_a_tract_group_is_the_first_four_digits_of_the_tract():
    areas = one_tract(3, block=["440010301001000", "440010301021000", "440010302001000"])
    assert load_study({"extends": "ddp2010-persons"}, areas).areas["tract_group"].to_list() == ["440010301"] * 2 + [
        "440010302"
    ]


def test_block_codes_that_lost_a_zero_are_refused():
    with pytest.raises(tallyveil.InputError, match=r'block is "10010201001000", and must have 15 digits'):
        load_study({"extends": "pl94-persons"}, one_tract(1, block=["10010201001000"]))
    study = {
        "areas": {"levels": ["town", "ward"]},
        "derived": {"town": {"of": "ward", "prefix": 2}},
        "attributes": {"a": [1]},
    }
    with pytest.raises(tallyveil.InputError, match='row 2: ward "101" is shorter than the others'):
        load_study(study, pl.DataFrame({"ward": ["1101", "101"]}))


def test_a_study_changes_adds_to_and_removes_from_its_preset():
    own = {"privacy": {"epsilon": 1}, "impossible": [{"where": {"cenrace": "WBIANS"}}], "measure": {}, "exact": []}
    settings = load_study({"extends": "pl94-persons", **own}, one_tract()).settings
    assert (settings.privacy.epsilon, settings.privacy.rho, settings.measure, settings.exact) == (1, None, {}, [])
    assert [list(rule.where) for rule in settings.impossible] == [["cenrace"], ["hhgq", "votingage"]]
    assert settings.title is None  # or all such studies would be one data set in the ledger


def test_a_fault_is_placed_in_the_file_that_has_it(tmp_path):
    (tmp_path / "study.toml").write_text('extends = "pl94-persons"\n\n[[impossible]]\nwhere = { cenrace = "S" }\n')
    person = {"block": "440010301001000", "hhgq": "nursing", "votingage": "under 18", "hispanic": "no", "cenrace": "W"}
    with pytest.raises(tallyveil.InputError, match=r"says pl94-persons\.toml, line \d+") as error:
        tallyveil.check(tmp_path, areas=one_tract(), records=pl.DataFrame(person))
    line = int(str(error.value).split()[-1].rstrip("."))
    assert "nursing" in preset_file("pl94-persons").read_text().splitlines()[line]
    with pytest.raises(tallyveil.InputError, match=r"says study\.toml, line 3"):
        tallyveil.check(tmp_path, areas=one_tract(), records=pl.DataFrame({**person, "cenrace": "S"}))
    with pytest.raises(tallyveil.InputError, match='Did you mean "pl94-persons"'):
        load_study({"extends": "pl94-person"}, one_tract())


def test_the_2010_presets_make_topdown_the_2019_algorithm():
    old, new = (
        TopDownSplitter(outline(open_document(preset_file(name)))) for name in ("ddp2010-persons", "pl94-persons")
    )
    assert (old.totals_first, old.keeps_sums, old.rounding_order) == (False, False, [])
    assert (new.totals_first, [variable.name for variable in new.rounding_order]) == (
        True,
        ["hhgq", "hispanic", "cenrace"],
    )
