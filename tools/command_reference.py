"""Write the manual's command reference from the Typer application. `make docs` runs this."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from tallyveil.cli import app

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
MARKER = "<!-- `make docs` generates the rest of this page from src/tallyveil/cli/. -->\n"


def page() -> str:
    """The page's introduction as it stands, and after the marker a section for each command."""
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "".join(f"\n{block}\n" for block in _blocks(typer.main.get_command(app), []))


def _blocks(group: Any, parents: list[str]) -> Iterator[str]:
    for name, command in group.commands.items():
        words = [*parents, name]
        yield f"{'#' * (len(words) + 1)} `{' '.join(words)}`"
        yield _as_markdown(command.help)
        if hasattr(command, "commands"):
            yield from _blocks(command, words)
            continue
        parameters = [each for each in command.params if "--json" not in each.opts]
        usage = [_usage(each) for each in parameters if each.required or _is_argument(each)]
        yield f"    tallyveil {' '.join([*words, *usage])} [OPTIONS]"
        yield "\n".join(["| Argument or option | Meaning | Default |", "|---|---|---|", *map(_row, parameters)])


def _is_argument(parameter: Any) -> bool:
    return not parameter.opts[0].startswith("-")


def _usage(parameter: Any) -> str:
    if not _is_argument(parameter):
        return f"{parameter.opts[0]} {parameter.opts[0].lstrip('-').upper()}"
    name = parameter.metavar or parameter.name.upper()
    return name if parameter.required or name.startswith("[") else f"[{name}]"


def _row(parameter: Any) -> str:
    names = [_usage(parameter)] if _is_argument(parameter) else parameter.opts + parameter.secondary_opts
    default = parameter.default
    if parameter.required:
        shown = "Required"
    elif default is True:
        shown = f"`{names[0]}`"
    elif default is None or default is False or default == "":
        shown = ""
    else:
        shown = f"`{default}`"
    return f"| {', '.join(f'`{name}`' for name in names)} | {_as_markdown(parameter.help)} | {shown} |"


def _as_markdown(text: str) -> str:
    """Set as code the words that Markdown would otherwise change: sections, tables and flags."""
    return re.sub(r"`[^`]*`|(\[\w+\]|[\w,@]*\*[\w*@()]*|--[a-z-]+)", lambda found: f"`{found[0].strip('`')}`", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
