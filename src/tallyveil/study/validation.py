"""Parse a study's settings, and check that each name is usable and refers to something. Errors give the line."""

import re
from collections.abc import Sequence
from fractions import Fraction

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tallyveil.errors import InputError, suggestion
from tallyveil.study.areas import code_columns, number_columns
from tallyveil.study.document import Document
from tallyveil.study.schema import Schema
from tallyveil.study.settings import MISSING, STUDY_FORMAT, Settings
from tallyveil.study.tree import IMPLIED_ROOT

# Tables and output columns have these names, so a study cannot use them.
RESERVED = {"total", "detailed", "count", "low", "high", "notice", IMPLIED_ROOT}
RESERVED |= {"measured_level", "measured_table", "noisy_count", "noise_variance"}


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


def check_names(document: Document, settings: Settings) -> None:
    taken = set()
    sections = {
        ("areas", "levels"): settings.areas.levels,
        ("areas", "overlays"): settings.areas.overlays,
        ("attributes",): list(settings.attributes),
        ("recodes",): list(settings.recodes),
        ("regroup",): list(settings.regroup),
    }
    for section, names in sections.items():
        for name in names:
            with document.at(*section, name):
                if name in RESERVED:
                    raise InputError(f'"{name}" has a meaning of its own in tables. Choose another name.')
                if not name or "*" in name or name != name.strip() or (name[0], name[-1]) == ("^", "$"):
                    raise InputError(f'"{name}" cannot be a name: it is blank, or has a stray space or symbol.')
                if name in taken:
                    raise InputError(
                        f'"{name}" is used twice. Levels, overlays, attributes and recodes need their own names.'
                    )
            taken.add(name)
    if settings.records.count in taken:
        raise InputError(f'{document.place("records", "count")}: "{settings.records.count}" has another use.')


def check_references(document: Document, settings: Settings, schema: Schema) -> None:
    levels, roles = settings.areas.levels, settings.roles
    for level, measure in settings.measure.items():
        with document.at("measure", level):
            require_among(level, levels + list(settings.regroup), "a level")
        for name in measure.tables:
            with document.at("measure", level, "tables", name):
                schema.table(name)
    if settings.measure and not any(measure.share for measure in settings.measure.values()):
        raise InputError(f"{document.place('measure')}: at least one level needs a share above 0.")
    with document.at("publish", "tables"):
        for name in settings.publish.tables:
            schema.table(name)
    for keys, kinds in {("publish", "areas"): settings.publish.areas, ("roles", "names"): roles.names}.items():
        with document.at(*keys):
            for kind in kinds:
                require_among(kind, levels + settings.areas.overlays, "a level or an overlay")
    with document.at("roles"):
        for role in filter(None, [*roles.ordered, roles.sex, roles.group, *roles.known, *roles.sensitive]):
            schema.variable(role)
        for condition in (roles.children, roles.in_households, roles.occupied):
            schema.where(condition)
    with document.at("topdown", "rounding"):
        for name in settings.topdown.rounding if isinstance(settings.topdown.rounding, list) else ():
            schema.variable(name)
    _check_columns(document, settings, schema)
    for name, rule in settings.derived.items():
        with document.at("derived", name):
            if rule.of in settings.derived or name == levels[-1]:
                raise InputError("a derived column is made from one that the file has, and is not the finest level.")
    _check_link(document, settings, schema)
    _check_regrouping(document, settings)
    _check_plan(document, settings, schema)


def require_confirmed(document: Document, settings: Settings) -> None:
    """Refuse a draft that has unconfirmed settings. Call this before making anything for publication."""
    if settings.unconfirmed:
        raise InputError(
            f"{document.place('unconfirmed')}: these are unconfirmed: {', '.join(settings.unconfirmed)}. "
            "You must choose the budget and the unit of privacy, and declare that each list of values is public. "
            "Settle each, as the comments in the draft from `init` say, and then take it off the list."
        )


def listed(names: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)


def require_among(name: str, known: list[str], what: str) -> None:
    if name not in known:
        raise InputError(f'"{name}" is not {what}.{suggestion(name, known)}')


def _explain(document: Document, detail: ErrorDetails) -> str:
    keys = detail["loc"]
    if detail["type"] == "unknown":
        return f"{document.place(*keys, detail['ctx']['key'])}: {detail['msg']}"
    name = ".".join(key for key in keys if isinstance(key, str))
    cause = {"missing": "this is missing", "model_type": "this should be a section"}.get(
        detail["type"], detail["msg"].removeprefix("Value error, ")
    )
    return f"{document.place(*keys)}: {name}: {cause}."


def _check_columns(document: Document, settings: Settings, schema: Schema) -> None:
    finest = settings.areas.levels[-1]
    for name, rule in settings.columns.items():
        with document.at("columns", name):
            require_among(name, [finest, *settings.attributes], "an attribute or the finest level")
            if name == finest:
                if rule.codes or rule.edges:
                    raise InputError("an area takes only a heading and an other.")
                continue
            attribute = schema.variable(name)
            named = attribute.positions([*rule.codes.values(), *([] if rule.other is None else [rule.other])])
            last = attribute.labels[len(rule.edges) - 1 : len(rule.edges)]
            lacks_a_name = any(label == rule.other or re.search(MISSING, str(label)) for label in last)
            if rule.edges and (lacks_a_name or {*range(len(rule.edges)), *named} != {*range(len(attribute.labels))}):
                raise InputError(
                    f"there are {len(rule.edges)} edges, so the first {len(rule.edges)} values of {name} must name "
                    "their bins. Any further ones must be its other, or among its codes."
                )


def _check_link(document: Document, settings: Settings, schema: Schema) -> None:
    link = settings.link
    with document.at("link"):
        if link.release and not link.binds:
            raise InputError("[link] names a release but takes nothing from it. Give same or bounds.")
        if link.same:
            schema.table(link.same)
        for bound in link.bounds:
            schema.where(bound.where)


def _check_regrouping(document: Document, settings: Settings) -> None:
    grouped = set()
    for name, rule in settings.regroup.items():
        with document.at("regroup", name):
            require_among(rule.of, settings.areas.levels, "a level")
            if rule.of in grouped or len({*rule.by, *rule.having}) < len(rule.by + rule.having):
                raise InputError(f'"{rule.of}" can be grouped only once, and by each column only once.')
            if name in code_columns(settings) + number_columns(settings):
                raise InputError(f'"{name}" is already a column of the areas.')
            for overlay in rule.by:
                require_among(overlay, settings.areas.overlays, "an overlay")
        grouped.add(rule.of)


def _check_plan(document: Document, settings: Settings, schema: Schema) -> None:
    levels, publish, plan = settings.areas.levels, settings.publish, settings.plan
    kinds = levels + settings.areas.overlays
    weighable = (publish.areas or kinds) + (publish.tables or ["total", *settings.attributes, "detailed"])
    with document.at("publish", "weights"):
        for name in publish.weights:
            require_among(name, weighable, "a published table or kind of area")
    with document.at("plan", "caps"):
        for level, cap in plan.caps.items():
            require_among(level, levels, "a level")
            if cap > 1:
                raise InputError("a cap is a part of the whole budget, from 0 to 1.")
        if sum(plan.caps.get(level, Fraction(1)) for level in levels) < 1:
            raise InputError("the caps add up to less than the whole budget.")
    for number, target in enumerate(plan.targets):
        with document.at("plan", "targets", number):
            require_among(target.area, kinds, "a level or an overlay")
            schema.table(target.table)
