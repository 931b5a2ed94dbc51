"""A guess at the hierarchy in a public list of areas, for a draft."""

import polars as pl

from tallyveil.errors import InputError
from tallyveil.study.reader import TableSource, read_headings, read_table


def guess_levels(source: TableSource, likely: list[str]) -> tuple[list[str], dict[str, str], list[str]]:
    """The levels, a column of names for some of them, and the columns that are left over.

    The finest level is the first column with a different value in every row, and is codes rather than names. Each
    level above is the column with the most values that the one below nests in, if it has at most two thirds as many.
    """
    headings = list(dict.fromkeys(filter(None, read_headings(source, likely, "areas", as_written=True))))
    sheet = read_table(source, headings, "areas")
    frame = sheet.frame.select(name for name in headings if not sheet.frame[name].has_nulls())
    sizes = {name: frame[name].n_unique() for name in frame.columns}
    unique = [name for name in sizes if sizes[name] == len(frame)]
    unique.sort(key=lambda name: (name not in likely, "name" in name.casefold()))
    if not unique or frame.is_empty():
        raise InputError(f"{sheet.name} needs a column with a different code in every row. Or name its --levels.")
    levels, names = [unique[0]], {}
    for name in sorted(sizes.keys() - set(levels), key=lambda name: (-sizes[name], headings.index(name))):
        below = levels[-1]
        if frame.select(pl.struct(below, name).n_unique()).item() > sizes[below]:
            continue
        is_text = frame[name].cast(pl.Float64, strict=False).has_nulls()
        if sizes[name] == sizes[below] and is_text and below not in names:
            names[below] = name
        elif 3 * sizes[name] <= 2 * sizes[below]:
            levels.append(name)
    return levels[::-1], names, [name for name in headings if name not in (*levels, *names.values())]
