"""Bound each person's contribution by keeping at most `max_rows` of their rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tallyveil.files.codes import SHORTENED, folded
from tallyveil.files.sheet import Sheet
from tallyveil.records.conflicts import Batch


def capped(batches: Sequence[Batch], identifier: str, most: int) -> tuple[list[Batch], pl.DataFrame]:
    """Return the batches with a count of 0 for each dropped row, and a list of the dropped rows.

    Rows are ranked by a hash of the person's identifier and the row's position among that person's rows. So one
    person's rows never affect another's, early rows are not favoured, and editing a value does not change which rows
    are kept.
    """
    sheets = [batch.sheet for batch in batches]
    rows = pl.concat(_listed(sheet, identifier) for sheet in sheets)
    whole = replace(sheets[0], frame=rows.select(pl.col("identifier").alias(identifier)), lines=rows["line"].to_numpy())
    whole.spelled_one_way(identifier, what="person")
    person = pl.col("person")
    numbered = rows.select(person=folded(pl.col("identifier"))).with_row_index("row")
    over = numbered.with_columns(own=pl.int_range(pl.len()).over(person)).filter(pl.len().over(person) > most)
    ranks = [hashlib.blake2b(f"{own} {who}".encode(), digest_size=8).hexdigest() for _, who, own in over.iter_rows()]
    dropped = over.with_columns(rank=pl.Series(ranks, dtype=pl.String)).filter(
        pl.col("rank").rank("ordinal").over(person) > most
    )
    counts = np.ones(len(rows), np.int64)
    counts[dropped["row"].to_numpy()] = 0
    parts = np.split(counts, np.cumsum([len(sheet.lines) for sheet in sheets])[:-1])
    return [batch._replace(counts=own) for batch, own in zip(batches, parts, strict=True)], rows[dropped["row"]]


def _listed(sheet: Sheet, identifier: str) -> pl.DataFrame:
    names = sheet.filled(identifier)
    sheet.refuse(
        names.str.contains(SHORTENED),
        lambda row: f'{identifier} is "{names[row]}". A spreadsheet has shortened it: save the column as text.',
    )
    return pl.DataFrame({"line": sheet.lines, "identifier": names}).select(pl.lit(sheet.name).alias("file"), pl.all())
