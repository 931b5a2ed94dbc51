"""Whatever `protect` writes, `audit` accepts, and the truth lies in every range."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import cases

import tallyveil
from tallyveil.disclosure.protection.methods import METHODS


def true_count(case, cell):
    levels, asked = case.study["areas"]["levels"], {name: cell.get(name) for name in ("a", "b", "c", "half")}
    if (level := cell.get("level")) in case.records.columns:
        path = cell["area"].split(" / ")
        asked |= dict(zip(levels, path, strict=False)) if len(path) > 1 else {level: path[0]}
    wanted = (pl.col(name) == value for name, value in asked.items() if value is not None)
    return case.records.filter(True, *wanted)["count"].sum()


def with_overlay(case):
    """Two zones that cut across the levels, and leave out every third area."""
    finest = case.study["areas"]["levels"][-1]
    zone = (pl.col(finest).str.strip_prefix("area").cast(int) % 3).replace_strict([0, 1, 2], ["Y", "Z", None])
    study = {**case.study, "areas": {**case.study["areas"], "overlays": ["zone"]}}
    return case._replace(
        study=study, areas=case.areas.with_columns(zone=zone), records=case.records.with_columns(zone=zone)
    )


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=8)
@given(case=cases().filter(lambda case: case.records["count"].sum()).map(with_overlay), data=st.data())
def test_audit_accepts_what_protect_writes(method, case, data):
    names = ["total", "half", "detailed", *case.study["attributes"], "half*" + list(case.study["attributes"])[-1]]
    tables = data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True))
    levels = data.draw(st.lists(st.sampled_from([*case.study["areas"]["levels"], "zone"]), min_size=1, unique=True))
    with TemporaryDirectory() as folder:
        options = {"tables": tables, "levels": levels, "areas": case.areas, "records": case.records}
        try:
            written = tallyveil.protect(case.study, Path(folder) / "out", method=method, seed=1, **options)
        except tallyveil.InputError:
            return  # Some studies cannot be protected, as when their exact tables give a small count away.
        result = tallyveil.audit(written, solutions=0, time_limit=0)
    assert result.figures["contradictions"] == []
    for cell in result.cells.to_dicts() if "swap" not in method else ():
        truth = true_count(case, cell)
        assert cell["low"] <= truth <= (truth if cell["high"] is None else cell["high"])


def test_bounds_on_an_attribute_that_no_table_covers_add_up_and_do_not_clash():
    study = {
        "areas": {"levels": ["ward"]},
        "attributes": {"home": ["house", "prison", "college"], "sex": ["f", "m"]},
        "bounds": [{"where": {"home": "prison"}, "min": 1}, {"where": {"home": "college"}, "min": 2}],
    }
    cells = pl.DataFrame({"ward": ["A", "B", None], "count": ["x", "x", "10"]})
    result = tallyveil.audit(cells, study=study, areas=pl.DataFrame({"ward": ["A", "B"]}))
    assert result.figures["contradictions"] == []
    assert result.cells.select("low", "high").rows() == [(3, 7), (3, 7)]


def test_rhode_island_is_accepted(reference_data, tmp_path):
    options = {"tables": "total,race7,voting_age,race7*voting_age", "levels": "state,county,tract", "seed": 1}
    written = tallyveil.protect(
        reference_data / "studies" / "rhode_island", tmp_path / "out", method="suppress", **options
    )
    figures = tallyveil.audit(written, solutions=0, time_limit=0).figures
    assert (figures["contradictions"], figures["cells_not_reproduced"]) == ([], 0)
