"""Read the person tables of the 2010 Summary File 1 from flat files that use the Bureau's names for cells."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints
from tallyveil.census import geography
from tallyveil.census.redistricting import TYPE_CELLS, TYPES, by_origin, require_consistent, with_residence
from tallyveil.census.sf1_cells import AGE_BANDS, sf1_cells
from tallyveil.errors import InputError
from tallyveil.files.reader import read_headings, read_table, table_files
from tallyveil.releases.tabulation.assignments import WHOLE_CODES
from tallyveil.study.schema import Schema

LEVELS = {11: "tract", 15: "block"}  # by the length of the code
TABLE_SUFFIXES = (".csv", ".csv.gz", ".txt", ".parquet", ".xlsx")
MINOR_BANDS = AGE_BANDS.index(18)


class SummaryFile:
    """The published cells, as `area`, `cell` and `count`. An absent cell is unknown, not 0."""

    def __init__(self, source: Path) -> None:
        files = table_files(source, "tables")
        if source.is_dir():
            files = [path for path in files if path.name.lower().endswith(TABLE_SUFFIXES)]
        found = [cells for path in files if (cells := _read(path)) is not None]
        if not found or not (cells := pl.concat(found).unique(maintain_order=True)).height:
            raise InputError(f"{source} holds no person tables of Summary File 1, whose cells are named like P0010001.")
        if len(twice := cells.filter(pl.struct("area", "cell").is_duplicated())):
            raise InputError(f'{source} gives two counts for {twice["cell"][0]} in "{twice["area"][0]}".')
        self.cells = cells
        areas = cells["area"].unique().sort()
        self.blocks = areas.filter(areas.str.len_chars() == 15).alias("block")
        if self.blocks.is_empty():
            raise InputError(f"{source} has no tables for blocks.")

    def tables(self, schema: Schema) -> pl.DataFrame:
        """Return the cells in the layout of `tables.parquet`, with the Bureau's name for each."""
        known = {name: sf1_cells()[name] for name in self.cells["cell"].unique()}
        variables = [v for v in schema.attributes + schema.recodes if any(v.name in cell for cell in known.values())]
        names = ["*".join(v.name for v in variables if v.name in cell) or "total" for cell in known.values()]
        values = (pl.Series(v.name, [cell.get(v.name) for cell in known.values()], v.series.dtype) for v in variables)
        meanings = pl.DataFrame([pl.Series("cell", list(known)), pl.Series("table", names), *values])
        level = pl.col("area").str.len_chars().replace_strict(LEVELS).alias("level")
        rows = self.cells.join(meanings, on="cell").sort("area", "cell")
        return rows.select(level, "area", *meanings.columns[1:], "count", low="count", high="count", cell="cell")

    def populations(self) -> Ints | None:
        """Return each block's total, if some table gives them all."""
        for total in ("P0010001", "P0050001", "P0080001", "P0090001", "P0120001"):
            if (counts := self._complete([total])) is not None:
                return counts[:, 0]
        by_race = self.by_sex_age_and_race()
        return None if by_race is None else by_race.sum(axis=(1, 2, 3))

    def by_sex_age_and_race(self) -> Ints | None:
        """Return counts as [block, sex, age band, race7], if P12A to P12G are complete."""
        bands = [3 + 24 * sex + band for sex in range(2) for band in range(len(AGE_BANDS))]
        counts = self._complete([f"P012{letter}{cell:03}" for cell in bands for letter in "ABCDEFG"])
        return None if counts is None else counts.reshape(len(counts), 2, len(AGE_BANDS), 7)

    def redistricting(self) -> tuple[Histograms, Ints] | None:
        """Return pl94-persons histograms and group-quarters residents as [block, type], if the tables allow."""
        everyone, adults = self._by_origin("P008", "P009"), self._by_origin("P010", "P011")
        if everyone is None or (minors := self._minors(everyone) if adults is None else everyone - adults) is None:
            return None
        require_consistent(self.blocks, minors.min(axis=1) < 0, "P8 to P11")
        runs = [3 + 31 * sex + 10 * age + cell for sex in range(2) for age in range(3) for cell in TYPE_CELLS]
        residents = np.zeros((len(self.blocks), 2, TYPES), np.int64)
        if (quarters := self._complete([f"P043{cell:04}" for cell in runs])) is not None:
            residents = np.add.reduceat(quarters.reshape(-1, 2, 3, TYPES).sum(axis=1), [0, 1], axis=1)
        people = np.stack([minors, everyone - minors], axis=1)
        return with_residence(self.blocks, people, residents, "P12 and P43"), residents.sum(axis=1)

    def _minors(self, everyone: Ints) -> Ints | None:
        """Draw each block's children of each of seven races at random from its people of that race."""
        if (counts := self.by_sex_age_and_race()) is None:
            return None
        race7 = np.tile(np.minimum(np.arange(63), 6), 2)
        disagree = everyone @ (race7[:, None] == np.arange(7)) != counts.sum(axis=(1, 2))
        require_consistent(self.blocks, disagree.any(axis=1), "P8 and P12A to P12G")
        rng, minors = np.random.default_rng(0), np.zeros_like(everyone)
        young = counts[:, :, :MINOR_BANDS].sum(axis=(1, 2))
        for block, race in np.argwhere(young):
            minors[block] += rng.multivariate_hypergeometric(everyone[block] * (race7 == race), young[block, race])
        return minors

    def _by_origin(self, race: str, origin: str) -> Ints | None:
        first = self._complete([f"{race}{cell:04}" for cell in range(1, 72)])
        second = self._complete([f"{origin}{cell:04}" for cell in range(1, 74)])
        if first is None or second is None:
            return None
        return by_origin(self.blocks, first, second, f"{race} and {origin}")

    def _complete(self, names: Sequence[str]) -> Ints | None:
        """Return the named cells as [block, cell], if every block has them all."""
        rows = self.cells.filter(pl.col("cell").is_in(names), pl.col("area").str.len_chars() == 15)
        if len(rows) < len(names) * len(self.blocks):
            return None
        return rows.sort("area", pl.col("cell").cast(pl.Enum(names)))["count"].to_numpy().reshape(-1, len(names))


def _read(path: Path) -> pl.DataFrame | None:
    """Read a file with a column for each cell, or with CELL and VALUE. Return None if it has none of these tables."""
    headings = read_headings(path, ["CELL", "VALUE", *WHOLE_CODES, "STATE", "TRACT"], "tables")
    is_long = {"CELL", "VALUE"} <= set(headings)
    columns = ["CELL", "VALUE"] if is_long else [name for name in headings if name in sf1_cells()]
    if not columns:
        return None
    codes = geography.code_columns(headings, path.name)
    sheet = read_table(path, [*codes, *columns, *({"SUMLEV"} & set(headings))], "tables")
    if "SUMLEV" in headings:
        sheet = sheet.filter(pl.col("SUMLEV").is_in([*geography.BLOCK_LEVELS, "140"]))
    sheet = sheet.with_columns([geography.area_code(codes).alias("area")])
    area = sheet.filled("area")
    sheet.refuse(
        ~area.str.contains(r"^\d{11}(\d{4})?$"),
        lambda row: f'"{area[row]}" is not the code of a block (15 digits) or of a tract (11). Save codes as text.',
    )
    if not is_long:
        counts = pl.DataFrame({name: sheet.whole_numbers(name) for name in columns})
        return counts.with_columns(area).unpivot(index="area", variable_name="cell", value_name="count")
    cells = sheet.filled("CELL").str.to_uppercase()
    is_named = cells.str.contains(r"^[A-Z]+\d{3}[A-Z\d]\d{3}$")
    sheet.refuse_values("CELL", ~is_named, "which is not a name like P0010001 or P012A003.")
    rows = pl.DataFrame({"area": area, "cell": cells, "count": sheet.whole_numbers("VALUE")})
    return rows.filter(pl.col("cell").is_in(list(sf1_cells())))
