from pathlib import Path
from typing import Annotated

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, print_json, print_table
from tallyveil.cli.release import summary
from tallyveil.report.wording import guarantee_in_words


def demo(
    out: Annotated[
        Path | None, Option("--out", "-o", help="A new or empty folder. The default is tallyveil-demo.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Invent a region of about 100,000 people, release it, and report on the accuracy."""
    result = tallyveil.demo(out, progress=True)
    if as_json:
        print_json({**summary(result), "report": str(result.accuracy.report)})
        return
    districts = tallyveil.tabulate(result, "total", "district")
    print_table(["District", "People released"], ((name, f"{count:,}") for name, count in districts.rows()))
    print(f"Guarantee: {guarantee_in_words(result.statement)}")
    print(f"The study, to copy for your own data: {result.folder.parents[1] / 'study'}")
    print(f"The privacy statement: {result.page}")
    print(f"The accuracy report, with bayes beside topdown:\n{result.accuracy.report}")
