"""A finished release, from which tables are made at no cost in privacy."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import cast

import polars as pl

from tallyveil.arrays import Histograms, members_of
from tallyveil.errors import InputError
from tallyveil.files.layout import COUNTS, LAYOUT, NOTES, PAGE, PRIVATE, RESIDUALS, TABLES
from tallyveil.files.reader import TableSource
from tallyveil.releases.stored import open_release, protection_of, released_counts, tables_file
from tallyveil.releases.tabulation.frames import TableRequest, make_table
from tallyveil.report.notebook import summary_html
from tallyveil.report.wording import guarantee_in_words
from tallyveil.study.public import PublicStudy, load_study
lazy from tallyveil.planning.split import allocate
lazy from tallyveil.releases.statement import Statement
lazy from tallyveil.study.measurements import Measurements
lazy from tallyveil.uncertainty.inference import Inference
lazy from tallyveil.uncertainty.residuals import KeptResiduals, Residuals, VariancesOnly, keep_residuals


class Release:
    """Protected counts and their statement, in a folder or in memory.

    `Release.open`, `Study.release` and `Study.simulate` make one.

    Attributes:
        statement: The guarantee and how the release was made, as in `statement.json`.

    Examples:
        >>> release = tv.Study.example().release("out")
        >>> release.statement["rho"], release.folder.name
        (0.5, 'public')
    """

    def __init__(self, folder: Path | None, statement: Statement) -> None:
        self._folder, self.statement = folder, statement

    @staticmethod
    def open(path: str | PathLike[str] | Release) -> Release:
        """Open the output of `release`, of `protect`, or of `import_census("ppmf", ...)`.

        Args:
            path: The output folder, or its `public/` or `simulation/`.

        Raises:
            InputError: The folder holds no finished release, or one from a later version.

        Examples:
            >>> _ = tv.Study.example().release("out")
            >>> tv.Release.open("out").table("total").item()
            600
        """
        if isinstance(path, Release):
            return path
        if (file := tables_file(path)) and (about := protection_of(file)):
            return Release(file.parent, cast("Statement", about))
        folder, statement = open_release(Path(path))
        return Release(folder, cast("Statement", statement))

    def table(
        self,
        table: str = "total",
        area: str | None = None,
        *,
        areas: TableSource | None = None,
        interval: float | None = None,
        unbiased: bool = False,
        denominator: str | PathLike[str] | Release | None = None,
        numerator: TableSource | None = None,
        per: float = 1,
        zeros: bool = True,
        wide: bool = False,
        labels: bool = False,
    ) -> pl.DataFrame:
        """Make a table with a row for each area and cell: the area, the table's attributes and `count`.

        The output of `protect` gives only the tables that it published, with no count in a hidden cell. If some finest
        areas lie in none of the table's areas, the logger "tallyveil" warns of them.

        Args:
            table: "total", "detailed", or attributes and recodes joined by `*`.
            area: A level or an overlay. By default the table is for the whole region.
            areas: A table that assigns finest areas to areas of your own, in the column `area`.
            interval: A level such as 0.9, which adds `low`, `high` and `reliability`.
            unbiased: Add the best linear estimate, which may be negative, and its `standard_error`.
            denominator: A coarser table or another release. It adds each count's `rate`.
            numerator: Your own counts of events. It adds their `rate` over the released counts.
            per: Give rates for this many, such as 100,000.
            zeros: Whether to include rows whose count is 0.
            wide: Give a row for each area and a column for each cell.
            labels: Add the areas' names, and show bins as ranges.

        Raises:
            InputError: A name is unknown, the table is too large, or this kind of release has no intervals.

        Examples:
            >>> tv.Study.example().simulate().table("sex", "town", interval=0.9).columns
            ['town', 'sex', 'count', 'low', 'high', 'reliability', 'notice']
        """
        below = denominator
        if isinstance(below, str | PathLike) and not self._has_table(below):
            if not (isinstance(below, Release) or Path(below).exists()):
                raise InputError(f'The denominator "{below}" is neither a table of the study nor a release\'s folder.')
            below = Release.open(below)
        below = cast("str | Release | None", below)
        request = TableRequest(table, area, areas, interval, unbiased, below, numerator, per, zeros, wide, labels)
        result, unassigned = make_table(self, request)
        if unassigned:
            unassigned.log()
        return result

    @property
    def folder(self) -> Path:
        """The release's `public/`, or its `simulation/`. A simulation in memory has none, and raises `InputError`."""
        if self._folder is None:
            raise InputError("This simulation is in memory and has no files. `Study.release` with `seed=` writes one.")
        return self._folder

    @property
    def counts(self) -> pl.DataFrame:
        """A row for each non-zero cell of each finest area."""
        if self.is_protected_tables:
            raise InputError("The output of `protect` has tables, and no counts for every cell. Ask for a `table`.")
        return self.scan().collect()

    @property
    def page(self) -> Path:
        """The statement as a web page."""
        return self.folder / PAGE

    @property
    def notes(self) -> list[str]:
        """Confidential notes on how the records were read."""
        file = self._folder and self._folder.parent / PRIVATE / NOTES
        return file.read_text(encoding="utf-8").splitlines() if file and file.exists() else []

    @property
    def is_protected_tables(self) -> bool:
        return "method" in self.statement

    @property
    def has_intervals(self) -> bool:
        return "definition" in self.statement

    @cached_property
    def study(self) -> PublicStudy:
        return load_study(self.folder / LAYOUT if self.is_protected_tables else self.folder)

    @cached_property
    def histograms(self) -> Histograms:
        return self.histograms_for(self.study)

    @cached_property
    def inference(self) -> Inference:
        return Inference(self.study, self.histograms, self._residuals, self.statement["format"] > 1)

    def histograms_for(self, study: PublicStudy) -> Histograms:
        """The released counts for the leaves of any study of these areas. Those of other areas are not loaded."""
        return released_counts(self.folder, self.study.schema, study)

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / (TABLES if self.is_protected_tables else COUNTS), glob=False)

    def is_same(self, other: Release) -> bool:
        return other is self or bool(self._folder and other._folder and self._folder.samefile(other._folder))

    def _residuals(self) -> Residuals:
        if not self.has_intervals:
            raise InputError("There are no intervals or chances for a release that was imported.")
        if self.statement["format"] == 1:
            return VariancesOnly(allocate(self.study))
        if not (files := {path.name: path for path in (self.folder / RESIDUALS).glob("*.npz")}):
            raise InputError(f"{self.folder / RESIDUALS} is missing or empty, and intervals need it.")
        return KeptResiduals(self.study, files)

    def _has_table(self, name: object) -> bool:
        try:
            return isinstance(name, str) and bool(self.study.schema.table(name))
        except InputError:
            return False

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Release of {self.study.settings.title or 'an untitled study'}, in {self._folder or 'memory'}>"

    def _repr_html_(self) -> str:
        statement, settings = self.statement, self.study.settings
        facts = {
            "Notice": statement["notice"],
            "Guarantee": guarantee_in_words(statement) if self.has_intervals else statement.get("guarantee"),
            "Method": statement.get("estimator") or statement.get("rule"),
            "Areas": ", ".join(settings.areas.levels + settings.areas.overlays),
            "Attributes": ", ".join([*settings.attributes, *settings.recodes]),
            "Folder": self._folder,
        }
        return summary_html(f"Release: {settings.title or 'untitled'}", facts)


class InMemoryRelease(Release):
    """A simulation that has no files. It keeps its measurements, and with them the true counts, for its intervals."""

    def __init__(self, study: PublicStudy, statement: Statement, counts: Histograms, noisy: Measurements) -> None:
        super().__init__(None, statement)
        self.study, self.histograms, self._noisy = study, counts, noisy

    def histograms_for(self, study: PublicStudy) -> Histograms:
        return (members_of(self.study.leaves_in(study), study.tree.leaves) @ self.histograms).sorted_indices()

    def scan(self) -> pl.LazyFrame:
        return self._rows.lazy()

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return self.study.as_frame(self.histograms)

    def _residuals(self) -> Residuals:
        return keep_residuals(self.study, self._noisy, self.histograms, None)
