"""Read a folder of the Bureau's Noisy Measurement Files."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tallyveil.census import nmf
from tallyveil.errors import InputError


class NoisyFiles:
    """The files of one run. Only the states whose blocks are present are read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notice: str | None = None  # the confidentiality notice, if the files are a simulation
        self.budget: str | None = None  # set only in files that tallyveil exported
        if (folder / "Prim.parquet").exists():
            raise InputError(f"{folder} is a run of the DHC tables. Only those of the redistricting data can be read.")
        if not self._files("Block", nmf.CONSTRAINTS) or not self._files("Block_Group", nmf.CONSTRAINTS):
            raise InputError(
                f"{folder} lacks Block.parquet/{nmf.CONSTRAINTS} or Block_Group.parquet/{nmf.CONSTRAINTS}."
            )
        blocks = self.constraints("Block")
        self.preset = nmf.PRESETS["hhgq" if nmf.UPPER_BOUNDS in blocks["query_name"] else "h1"]
        self.areas = _areas(blocks, len(self.constraints("Block_Group")["geocode"][0]), self.preset)

    def constraints(self, level: str) -> pl.DataFrame:
        empty = pl.DataFrame(schema={"geocode": pl.String, "query_name": pl.String, "value": pl.List(pl.Int64)})
        is_used = pl.col("query_name").is_in([nmf.TOTAL, nmf.LOWER_BOUNDS, nmf.UPPER_BOUNDS])
        return pl.concat([empty, *(frame.filter(is_used) for frame in self._read(level, nmf.CONSTRAINTS, []))])

    def queries(self, level: str) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield each table's name with a batch of its rows, which have `geocode`, `value` and `variance`."""
        for frame in self._read(level, nmf.QUERIES, ["variance"]):
            for (name,), rows in frame.partition_by("query_name", as_dict=True).items():
                yield str(name).removesuffix("_dpq"), rows

    def _files(self, level: str, kind: str) -> list[Path]:
        return sorted((self.folder / f"{level}.parquet" / kind).rglob("[!._]*.parquet"))

    def _read(self, level: str, kind: str, floats: list[str]) -> Iterator[pl.DataFrame]:
        for path in self._files(level, kind):
            try:
                labels = pl.read_parquet_metadata(path)
                self.notice, self.budget = (
                    self.notice or labels.get("notice"),
                    self.budget or labels.get(nmf.BUDGET_LABEL),
                )
                columns = pl.col("geocode", "query_name").cast(pl.String), pl.col("value").cast(pl.List(pl.Int64))
                table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
                frame = table.select(*columns, *(pl.col(name).cast(pl.Float64) for name in floats)).collect()
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{path} cannot be read as noisy measurements: {error}") from None
            yield frame.with_columns(pl.col("geocode").fill_null(""))


def _areas(blocks: pl.DataFrame, group_width: int, preset: str) -> pl.DataFrame:
    """Make the list of areas: each block's place in the spine, and the public counts that its constraints reveal."""
    code, value = pl.col("geocode"), pl.col("value").list

    def named(name: str, **columns: pl.Expr) -> pl.DataFrame:
        return blocks.filter(query_name=name).select("geocode", **columns)

    if preset == "pl94-units":
        areas = named(nmf.TOTAL, housing_units=value.first())
    else:
        facilities = nmf.facility_columns()
        least = named(
            nmf.LOWER_BOUNDS, **{name: value.get(at, null_on_oob=True) for at, name in enumerate(facilities, 1)}
        )
        areas = named(nmf.UPPER_BOUNDS, housing_units=-(-value.first() // nmf.HOME_CAPACITY)).join(
            least, on="geocode", how="left"
        )
    return areas.with_columns(
        block=code.str.slice(-16, 11) + code.str.tail(4),
        tribal_area=pl.when(code.str.starts_with("1")).then(pl.lit("tribal")),
        optimised_block_group=code.str.head(group_width),
    ).sort("geocode")
