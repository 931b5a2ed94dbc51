"""Write the text of a new study file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined

from tallyveil.study.settings import STUDY_FORMAT


def draft_from_template(name: str, content: Mapping[str, Any]) -> str:
    loader = PackageLoader("tallyveil.study.drafting")
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(toml=_inline, key=_key)
    return environment.get_template(name).render(content)


def _inline(value: Any) -> str:
    """Format a TOML value on one line. tomli_w does that only for text and numbers."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(name)} = {_inline(own)}" for name, own in value.items()) + " }"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def write_draft(path: Path, settings: Mapping[str, Any], *notes: str) -> None:
    """Write the settings as a study file, with the notes as comments at the top."""
    comments = "".join(f"# {line}\n" for note in notes for line in note.splitlines())
    path.write_text(comments + tomli_w.dumps({"format": STUDY_FORMAT, **settings}), encoding="utf-8")
