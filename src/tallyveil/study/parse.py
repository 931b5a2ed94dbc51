"""From a study file to its settings, or to messages that name the faulty lines."""

from pydantic import (
    ValidationError,
)
from pydantic_core import ErrorDetails

from tallyveil.errors import InputError
from tallyveil.study.document import Document
from tallyveil.study.settings import STUDY_FORMAT, Settings


def parse_settings(document: Document) -> Settings:
    if (version := document.data.get("format", STUDY_FORMAT)) != STUDY_FORMAT:
        raise InputError(
            f"{document.place('format')}: the study is in format {version!r}, and this tallyveil reads "
            f"format {STUDY_FORMAT}. Upgrade tallyveil."
        )
    try:
        return Settings.model_validate(dict(document.data))
    except ValidationError as error:
        raise InputError("\n".join(_explain(document, detail) for detail in error.errors()[:5])) from None


def _explain(document: Document, detail: ErrorDetails) -> str:
    keys = detail["loc"]
    if detail["type"] == "unknown":
        return f"{document.place(*keys, detail['ctx']['key'])}: {detail['msg']}"
    name = ".".join(key for key in keys if isinstance(key, str))
    cause = {"missing": "this is missing", "model_type": "this should be a section"}.get(
        detail["type"], detail["msg"].removeprefix("Value error, ")
    )
    return f"{document.place(*keys)}: {name}: {cause}."
