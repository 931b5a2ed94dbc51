from pathlib import Path
from typing import Annotated

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, RhoOption, forwarded, numbers_in, pairs_in, print_json
from tallyveil.errors import with_flags


def init(
    areas: Annotated[Path, Option(help="The public list of areas, with a row for each finest one.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder to write study.toml in.")] = Path(),
    records: Annotated[Path | None, Option(help="The confidential records. Only --from-records opens them.")] = None,
    codebook: Annotated[
        Path | None, Option(help="A public table with the columns attribute, value and label, or a JSON file.")
    ] = None,
    attributes: Annotated[str, Option(help="The codebook's attributes to use. The default is all.")] = "",
    from_records: Annotated[
        str, Option(help="Take these attributes' values from the records. They stay unconfirmed.")
    ] = "",
    levels: Annotated[str, Option(help="The levels, such as county,ward. The default is a guess.")] = "",
    edges: Annotated[list[str] | None, Option(help="Bin a number, such as age=0,18,65. It can be repeated.")] = None,
    headings: Annotated[
        list[str] | None, Option("--heading", help='The records\' heading for an attribute, as in "age=Age at onset".')
    ] = None,
    title: Annotated[
        str | None, Option(help="The study's public title. It also names the data set in the ledger.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="The budget as a pure epsilon.")] = None,
    rho: RhoOption = None,
    unit: Annotated[str | None, Option(help="Who is protected, such as person or patient.")] = None,
    identifier: Annotated[str | None, Option(help="The column that says whose each row is.")] = None,
    max_rows: Annotated[int | None, Option(help="How many of one person's rows to keep.")] = None,
    exact_total: Annotated[
        bool, Option("--exact-total", help="Publish the number of records exactly, at the cost of more noise.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Draft a commented study from a public list of areas and a codebook."""
    options = forwarded(locals(), headings=dict(pairs_in(headings)))
    options["edges"] = {name: numbers_in(text, "--edges") for name, text in pairs_in(edges)}
    result = tallyveil.init(**options)
    if as_json:
        print_json(result)
        return
    print(f"Wrote {result['study']}: {result['areas']:,} areas, by {', '.join(result['levels'])}.")
    print(f"Attributes: {', '.join(result['attributes'])}, in {result['cells']:,} combinations.")
    if exact_total:
        print("Neighbours: replace, so the number of records is published exactly.")
    else:
        print("Neighbours: add-remove, so every count has noise. If the total must be exact, use --exact-total.")
    if result["size"]:
        print(f'Size: "{result["size"]}". It will be published, so it must not be a count of the records.')
    else:
        print("Size: none. A public column of population in the list of areas would improve accuracy.")
    for name, reason in result["not_size"].items():
        print(f'  "{name}" was not taken: {with_flags(reason)}.')
    if result["unconfirmed"]:
        print(f"Still to settle, as its comments say: {', '.join(result['unconfirmed'])}.")
    print(f"Read it through, and then run: tallyveil check {out}")
