"""Choose which tables a study publishes, and for which levels and overlays."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tallyveil.arrays import Bools
from tallyveil.census.sf1_cells import sf1_cells, sf1_schema
from tallyveil.disclosure.tables.published import Questions, distinct, require_room, single_cells, whole_tables
from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, recode, yields
from tallyveil.study.settings import RecodeSettings
from tallyveil.study.validation import require_among

# These patterns match the names of the cells from which the US Census Bureau reconstructed the 2010 census
# (Abowd and others, 2025, "A Simulated Reconstruction and Reidentification Attack on the 2010 U.S. Census").
SF1_BLOCKS = {"block": r"P0(01|0[6-9]|1[014])0|P012[0A-I]"}
PRESETS = {"sf1": {**SF1_BLOCKS, "tract": r"PCT012"}, "sf1-blocks": SF1_BLOCKS}


def choose_tables(
    study: PublicStudy, names: Sequence[str] = (), kinds: Sequence[str] = (), *, with_exact: bool = False
) -> tuple[PublicStudy, dict[str, Questions]]:
    """Return the study, with any recodes that a preset needs, and the questions for each level or overlay.

    Each name is a table, a table and a kind of area joined by `@`, or a preset. `with_exact` adds the invariants.
    """
    settings, tables = study.settings, defaultdict(list)
    every_kind = settings.areas.levels + settings.areas.overlays
    names = names or settings.publish.tables or ["total", *settings.attributes, "detailed"]
    presets = [name for name in names if name in PRESETS and name not in {*settings.attributes, *settings.recodes}]
    study = _with_sf1_recodes(study) if presets else study
    for name in (name for name in names if name not in presets):
        table, at, kind = name.rpartition("@")
        if not at or kind.strip() not in every_kind:
            table, kind = name, ""
        for each in [kind.strip()] if kind else kinds or settings.publish.areas or every_kind:
            require_among(each, every_kind, "a level or an overlay")
            tables[each].append(study.schema.table(table.strip()))
    for rule in settings.exact if with_exact else ():
        tables[rule.level].append(study.schema.table(rule.table))
    require_room(sum(table.size * study.members(kind).shape[0] for kind, own in tables.items() for table in set(own)))
    parts = defaultdict(list, {kind: [whole_tables(study.schema, own).positions] for kind, own in tables.items()})
    for kind, pattern in (pair for preset in presets for pair in PRESETS[preset].items()):
        require_among(kind, settings.areas.levels, "a level of this study, and the SF1 tables need it")
        cells = (cell for name, cell in sf1_cells().items() if re.match(pattern, name))
        parts[kind].append(single_cells(study.schema, cells).positions)
    with_areas = [kind for kind in every_kind if kind in parts and study.members(kind).shape[0]]
    chosen = {kind: distinct(study.schema, np.vstack(parts[kind])) for kind in with_areas}
    if not chosen:
        raise InputError("None of the chosen kinds of area has any areas.")
    return study, chosen


def must_be_exact(study: PublicStudy, kind: str, questions: Questions) -> Bools:
    """Return which questions can be summed from an invariant, that is, from an `[[exact]]` table."""
    levels, result = study.settings.areas.levels, np.zeros(len(questions), bool)
    for rule in study.settings.exact:
        if rule.level == levels[-1] or kind in levels[: levels.index(rule.level) + 1]:
            for table, own, _ in questions.tables:
                result[own] |= yields(study.schema.table(rule.table), table)
    return result


def _with_sf1_recodes(study: PublicStudy) -> PublicStudy:
    schema, rules = study.schema, dict(study.settings.recodes)
    recodes = {variable.name: variable for variable in schema.recodes}
    try:
        schema.variable("sex").positions(["male", "female"])
        schema.variable("hispanic").positions(["no", "yes"])
        for name, written in sf1_schema()["recodes"].items():
            if written["of"] != "hhgq":
                rules[name] = RecodeSettings.model_validate(written)
                new = recode(name, schema.variable(written["of"]), rules[name])
                own = recodes.setdefault(name, new)
                is_same = (own.axis, own.labels) == (new.axis, new.labels)
                is_same &= np.array_equal(own.label_of_value, new.label_of_value)
                if name in study.settings.attributes or not is_same:
                    raise InputError(f'"{name}" means something else in this study. Rename it.')
    except InputError as error:
        raise InputError(f"The SF1 tables need sex, age, hispanic and cenrace as in ddp2010-persons. {error}") from None
    settings = study.settings.model_copy(update={"recodes": rules})
    return replace(study, settings=settings, schema=Schema(schema.attributes, tuple(recodes.values())))
