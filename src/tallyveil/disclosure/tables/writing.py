"""Write published tables in long form, with a row for each cell, and the layout file that explains them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.disclosure.tables.published import ABSENT, HIDDEN, NO_LIMIT, Grid, Published
from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy

ROWS_AT_ONCE = 2**21


def rows_of(published: Published) -> Iterator[pl.DataFrame]:
    """Yield the rows of `tables.parquet` in batches."""
    for grid in published.grids:
        for start in range(0, grid.shown.size, ROWS_AT_ONCE):
            cells = start + np.flatnonzero(grid.shown.ravel()[start : start + ROWS_AT_ONCE] != ABSENT)
            shown, low, high = (
                pl.Series(part.ravel()[cells], dtype=pl.Int64) for part in (grid.shown, grid.low, grid.high)
            )
            figures = {"count": shown.replace(HIDDEN, None), "low": low, "high": high.replace(NO_LIMIT, None)}
            yield describe_cells(published, grid, cells, with_area=True).with_columns(**figures)


def describe_cells(published: Published, grid: Grid, cells: Ints, *, with_area: bool) -> pl.DataFrame:
    """Label some cells, given as flat indices into the grid, with `level`, `area`, `table` and the variables."""
    areas, questions = np.divmod(cells, len(grid.questions))
    every = [grid.questions.labels, *(each.questions.labels.clear() for each in published.grids)]
    labels = pl.concat(every, how="diagonal")
    labels = labels.select("table", *(v.name for v in grid.questions.variables if v.name in labels))[questions]
    if not with_area:
        return labels
    names = published.study.area_names(grid.kind).gather(areas)
    return labels.select(level=pl.lit(grid.kind), area=names).hstack(labels)


def layout_of(study: PublicStudy, areas_file: str) -> tuple[dict[str, Any], pl.DataFrame]:
    """Return the settings and the areas that explain the columns. Nothing else of the study is made public."""
    written, areas = study.settings.as_written(), study.settings.areas
    settings: dict[str, Any] = {
        name: written[name] for name in ("title", "attributes", "recodes", "impossible", "bounds") if name in written
    }
    settings["areas"] = {
        "file": areas_file,
        **areas.model_dump(include={"levels", "overlays", "size"}, exclude_defaults=True),
    }
    settings["privacy"] = {"unit": study.settings.privacy.unit}
    numbers = filter(None, [areas.size, *(rule.per for rule in study.settings.bounds)])
    return settings, study.areas.select(dict.fromkeys([*areas.levels, *areas.overlays, *numbers]).keys())


def require_free_names(study: PublicStudy, columns: Sequence[str]) -> None:
    """Refuse a study in which an attribute or a recode has the name of one of these output columns."""
    for name in (*study.settings.attributes, *study.settings.recodes):
        if name.casefold() in ("table", *columns):
            raise InputError(f'"{name}" is the name of a column that the output has of its own. Rename it.')
