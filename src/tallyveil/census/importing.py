"""Import the Census Bureau's files. Its published tables become the records of a study."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, overload

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from tallyveil.arrays import Histograms, Ints, row_sums
from tallyveil.census.geography import areas_of, plain_areas
from tallyveil.census.nmf_import import import_nmf
from tallyveil.census.pl94 import read_pl94
from tallyveil.census.ppmf import import_ppmf
from tallyveil.census.sf1 import SummaryFile
from tallyveil.census.sf1_cells import AGE_BANDS, RACE7, SEXES, sf1_schema
from tallyveil.errors import InputError
from tallyveil.files.layout import AREAS, LAYOUT, STUDY, TABLES
from tallyveil.files.publishing import new_folder
from tallyveil.files.reader import TableSource
from tallyveil.releases.tabulation.assignments import read_assignments
from tallyveil.releases.tabulation.chosen_areas import with_unassigned
from tallyveil.study.document import open_document
from tallyveil.study.drafting.template import write_draft
from tallyveil.study.public import load_study, preset_settings, read_settings
from tallyveil.study.validation import require_among

RECORDS = "records.parquet"
PUBLISHED = "The records are the Census Bureau's published counts, taken as the truth."
BY_TYPE = (
    "Imputed: who lives in group quarters, drawn at random from those of a likely age,\n"
    "and one facility of each type in each block that has such residents."
)
WITHOUT_TYPES = (
    'Imputed: people in a block with no occupied home live in one "other noninstitutional" facility,\n'
    "and all others in households. The file has no table of group quarters."
)
FROM_SF1 = (
    "Imputed: voting age within each of seven races, unless P10 and P11 were there, and one home in every block,\n"
    "since these tables do not count homes. Without P43, everyone lives in a household."
)
KINDS = ["pl94", "sf1", "ppmf", "nmf"]

type File = str | PathLike[str]


class Imported(TypedDict):
    blocks: int
    notes: list[str]
    unassigned: list[dict[str, Any]]  # an entry for each overlay that leaves some blocks out


class ImportedRelease(Imported):
    release: str
    records: int


class ImportedStudies(Imported):
    studies: dict[str, str]  # each study's path, by name
    people: NotRequired[int]
    cells: NotRequired[int]  # sf1 only
    group_quarters: NotRequired[int]  # this and the rest are pl94 only
    housing_units: NotRequired[int]
    occupied: NotRequired[int]


@overload
def import_census(
    kind: Literal["ppmf"], source: File, out: File, *, assign: Sequence[File] = (), areas: TableSource | None = None
) -> ImportedRelease: ...
@overload
def import_census(
    kind: Literal["pl94", "sf1", "nmf"],
    source: File,
    out: File,
    *,
    assign: Sequence[File] = (),
    state_totals: TableSource | None = None,
) -> ImportedStudies: ...
@overload
def import_census(
    kind: str,
    source: File,
    out: File,
    *,
    assign: Sequence[File] = (),
    areas: TableSource | None = None,
    state_totals: TableSource | None = None,
) -> Mapping[str, Any]: ...
def import_census(
    kind: str,
    source: File,
    out: File,
    *,
    assign: Sequence[File] = (),
    areas: TableSource | None = None,
    state_totals: TableSource | None = None,
) -> Mapping[str, Any]:
    """Import the US Census Bureau's files as studies, or a privacy-protected microdata file as a release.

    Args:
        kind: "pl94" or "sf1" for summary files, "nmf" for noisy measurements, or "ppmf" for microdata.
        source: The Bureau's file or folder.
        out: A new or empty folder.
        assign: Block assignment files, each of which becomes an overlay.
        areas: For a ppmf, a table of every `block`, including the empty ones.
        state_totals: For an nmf of persons, each `state`'s published `population`, to hold as an invariant.

    Raises:
        InputError: The files are missing, damaged or inconsistent, or an option does not suit the kind.

    Examples:
        >>> pl.DataFrame({"GEOID": "440010301001000", "CENRACE": [1, 2, 2]}).write_csv("ppmf.csv")
        >>> tv.import_census("ppmf", "ppmf.csv", "out")["records"]
        3
    """
    require_among(kind, KINDS, "a kind of file")
    if areas is not None and kind != "ppmf":
        raise InputError("Only a ppmf needs a list of areas. The other files list their own.")
    if state_totals is not None and kind != "nmf":
        raise InputError("Only an nmf takes the states' totals. The other files hold their own counts.")
    if not Path(source).exists():
        raise InputError(f"{source}: there is no such file or folder.")
    with new_folder(out) as folder:
        if kind == "ppmf":
            return import_ppmf(Path(source), folder, assign, areas)
        if kind == "nmf":
            return import_nmf(Path(source), folder, assign, state_totals)
        return {"pl94": import_pl94, "sf1": import_sf1}[kind](Path(source), folder, assign)


def import_pl94(source: Path, folder: Path, assign: Sequence[File]) -> dict[str, Any]:
    states = list(read_pl94(source))
    geography = pl.concat([state.geography for state in states], how="diagonal")
    persons = vstack([state.persons for state in states], format="csr")
    units = np.vstack([state.units for state in states])
    assigned = read_assignments(assign, geography["block"])
    areas = areas_of(geography, assigned)
    residents = np.vstack([state.residents for state in states])
    areas.with_columns(**_public_columns(units.sum(axis=1), residents)).write_parquet(folder / AREAS)
    notes = sorted({BY_TYPE if state.has_types else WITHOUT_TYPES for state in states})
    _write(folder / STUDY, "pl94-persons", areas, persons, source.name, *notes)
    _write(folder / "housing-units.toml", "housing-units", areas, csr_array(units), source.name)
    result = {
        "studies": {"pl94-persons": str(folder / STUDY), "housing-units": str(folder / "housing-units.toml")},
        "blocks": len(areas),
        "people": int(persons.sum()),
        "group_quarters": int(residents.sum()),
        "housing_units": int(units.sum()),
        "occupied": int(units[:, 1].sum()),
        "notes": notes,
    }
    # The presets need some overlays' columns even where the source gives none.
    given = areas.select(column for column in areas if column.name in assigned or column.is_not_null().any())
    return with_unassigned(result, given, row_sums(persons), "people")


def import_sf1(source: Path, folder: Path, assign: Sequence[File]) -> dict[str, Any]:
    summary = SummaryFile(source)
    assigned, redistricting = read_assignments(assign, summary.blocks), summary.redistricting()
    areas, geography = areas_of(summary.blocks.to_frame(), assigned), plain_areas(AREAS, list(assigned))
    public = _public_columns(np.ones(len(areas), np.int64), redistricting[1]) if redistricting else {}
    areas.with_columns(**public).write_parquet(folder / AREAS)
    studies, result = {"tables": folder / LAYOUT}, {"blocks": len(areas), "cells": len(summary.cells)}
    write_draft(studies["tables"], {**geography, **sf1_schema()}, f"What the columns of {TABLES} mean.")
    summary.tables(read_settings(open_document(studies["tables"]))[1]).write_parquet(folder / TABLES)
    if (counts := summary.by_sex_age_and_race()) is not None:
        studies["sex, age and race"], result["people"] = folder / STUDY, int(counts.sum())
        settings = {
            "title": f"Sex, age and race in {source.name}",
            **geography,
            "records": {"file": RECORDS, "count": "count", "dataset": f"People in {source.name}"},
            "attributes": {"sex": SEXES, "age": AGE_BANDS, "race": RACE7},
            "recodes": {"age4": {"of": "age", "starts": [0, 18, 35, 65]}},
            "privacy": {"rho": 1},
            "publish": {
                "tables": ["total", "race", "sex*age4", "detailed"],
                "areas": ["tract", "block_group", "block", *assigned],
            },
            "roles": {"ordered": "age", "sex": "sex", "group": "race"},
        }
        write_draft(folder / STUDY, settings, PUBLISHED, "Each age is the start of a band. The budget is an example.")
        records = load_study(folder).schema.frame(summary.blocks, csr_array(counts.reshape(len(counts), -1)))
        records.write_parquet(folder / RECORDS)
    if redistricting:
        studies["pl94-persons"] = folder / "pl94-persons.toml"
        _write(studies["pl94-persons"], "pl94-persons", areas, redistricting[0], source.name, FROM_SF1, BY_TYPE)
    notes = [FROM_SF1, BY_TYPE] if redistricting else []
    paths, overlays = {name: str(path) for name, path in studies.items()}, areas.select("block", *assigned)
    return with_unassigned({"studies": paths, **result, "notes": notes}, overlays, summary.populations(), "people")


def _public_columns(homes: Ints, residents: Ints) -> dict[str, pl.Series]:
    names = [str(rule.per) for rule in preset_settings("pl94-persons")[0].bounds]
    return dict(zip(names, map(pl.Series, [homes, *np.minimum(residents, 1).T]), strict=True))


def _write(path: Path, preset: str, areas: pl.DataFrame, counts: Histograms, source: str, *notes: str) -> None:
    settings, schema = preset_settings(preset)
    file = RECORDS if path.name == STUDY else f"{preset}.parquet"
    name = f"{settings.privacy.units.capitalize()} in {source}"
    schema.frame(areas["block"], counts).write_parquet(path.parent / file)
    study = {
        "extends": preset,
        "title": f"{name} ({preset})",
        "areas": {"file": AREAS, "overlays": list(dict.fromkeys(settings.areas.overlays + areas.columns[1:]))},
        "records": {"file": file, "count": "count", "dataset": name},
    }
    write_draft(path, study, PUBLISHED, *notes)
