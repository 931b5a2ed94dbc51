"""Translating earlier runs' tables into this run's study, so that suppression can protect them all together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints, first_members
from tallyveil.disclosure.tables.published import ALL, HIDDEN, Published, Questions, distinct, publish
from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Variable, refines


class UnsafeBesideEarlierError(InputError):
    """The message gives only the cause. `History.held` adds which runs are meant, and what to do."""


class EarlierRun(NamedTuple):
    tables: Published
    is_adopted: bool  # An adopted run may have protected less than `protect` now promises.


@dataclass(frozen=True)
class JointTables:
    """The true counts of every cell of this run and of earlier ones. This run's grids and questions come first."""

    published: Published
    own: Published
    was_shown: list[Bools]
    was_hidden: list[Bools]
    was_adopted: list[Bools]  # shown by an adopted run

    @property
    def has_new_cells(self) -> bool:
        """Whether this run has a cell that no earlier run showed or hid."""
        pairs = zip(self.own_part(self.was_shown), self.own_part(self.was_hidden), strict=True)
        return not all((shown | hidden).all() for shown, hidden in pairs)

    def own_part(self, masks: list[Bools]) -> list[Bools]:
        """Cut masks over the joint tables down to this run's cells."""
        return [mask[:, : len(grid.questions)] for grid, mask in zip(self.own.grids, masks, strict=False)]

    def shown_among(self, masks: list[Bools]) -> str:
        """Describe one of these cells that an earlier run showed, or return "" if there is none."""
        for grid, mask, was_shown in zip(self.published.grids, masks, self.was_shown, strict=True):
            for area, question in np.argwhere(mask & was_shown)[:1].tolist():
                name = self.published.study.area_names(grid.kind)[area]
                return f'{grid.questions.in_words(question)} in {grid.kind} "{name}", which is shown already.'
        return ""


def joint_tables(own: Published, earlier: Sequence[EarlierRun], truth: Histograms) -> JointTables:
    study, translated = own.study, []
    for run, is_adopted in earlier:
        _require_rules(study, run.study)
        leaves = _leaves_in(study, run.study)
        for grid in run.grids:
            study, kind, areas = _with_kind(study, grid.kind, run.study.area_of(grid.kind)[leaves], run.study)
            study, positions = _with_questions(study, grid.questions)
            translated.append((kind, positions, grid.shown[areas], is_adopted))
    schema, wanted = study.schema, defaultdict(list)
    for grid in own.grids:
        wanted[grid.kind].append(_widened(grid.questions.positions, schema))
    for kind, positions, _, _ in translated:
        wanted[kind].append(_widened(positions, schema))
    asked = {kind: distinct(schema, np.vstack(parts)) for kind, parts in wanted.items()}
    true = publish(study, asked, truth) if earlier else own
    was_shown, was_hidden, was_adopted = ([np.zeros(grid.shown.shape, bool) for grid in true.grids] for _ in range(3))
    for kind, positions, shown, is_adopted in translated:
        number, at = list(asked).index(kind), Questions(schema, _widened(positions, schema)).among(asked[kind])
        if ((shown != HIDDEN) & (shown != true.grids[number].shown[:, at])).any():
            raise UnsafeBesideEarlierError(f"This study gives other counts for the same cells by {kind}.")
        was_shown[number][:, at] |= shown != HIDDEN
        was_hidden[number][:, at] |= shown == HIDDEN
        was_adopted[number][:, at] |= (shown != HIDDEN) & is_adopted
    return JointTables(true, own, was_shown, was_hidden, was_adopted)


def _require_rules(study: PublicStudy, earlier: PublicStudy) -> None:
    for section in ("impossible", "bounds"):
        if any(rule not in getattr(study.settings, section) for rule in getattr(earlier.settings, section)):
            raise UnsafeBesideEarlierError(f"Readers know [[{section}]] rules that this study lacks. Put them back.")


def _leaves_in(study: PublicStudy, earlier: PublicStudy) -> Ints:
    """Find the earlier study's finest area in which each leaf lies."""
    finest = earlier.codes.name
    if finest not in study.areas or (leaves := earlier.index.positions(study.areas[finest].cast(pl.String))).min() < 0:
        raise UnsafeBesideEarlierError(
            f"This study does not have the same list of {finest} areas, so the tables cannot be compared. Give it that "
            "list, and choose the areas to publish with `levels=`."
        )
    return leaves


def _with_kind(study: PublicStudy, name: str, area_of: Ints, earlier: PublicStudy) -> tuple[PublicStudy, str, Ints]:
    """Find the kind of area that partitions the leaves as `area_of` does, adding it as an overlay if need be.

    Return the study, that kind, and the number that each of its areas had in the earlier run.
    """
    declared = study.settings.areas

    def is_same(kind: str) -> bool:
        own = study.area_of(kind)
        return np.array_equal(own < 0, area_of < 0) and refines(own + 1, area_of + 1) and refines(area_of + 1, own + 1)

    kinds = sorted(declared.levels + declared.overlays, key=lambda kind: kind != name)
    if (kind := next(filter(is_same, kinds), None)) is None:
        kind = f"{name} (earlier {len(declared.overlays)})"
        codes = earlier.area_names(name).gather(pl.Series(area_of).replace(-1, None)).alias(kind)
        study = with_overlays(study, [codes])
    members = study.members(kind)
    return study, kind, area_of[first_members(members)]


def with_overlays(study: PublicStudy, columns: list[pl.Series]) -> PublicStudy:
    """Add an overlay for each of these columns, which give every leaf's area."""
    declared = study.settings.areas
    areas = declared.model_copy(update={"overlays": [*declared.overlays, *(column.name for column in columns)]})
    settings = study.settings.model_copy(update={"areas": areas})
    return replace(study, settings=settings, areas=study.areas.with_columns(columns))


def _with_questions(study: PublicStudy, questions: Questions) -> tuple[PublicStudy, Ints]:
    """Translate earlier questions into positions in the study, which gains any recode that they need."""
    columns = {}
    for variable, asked in zip(questions.variables, questions.positions.T, strict=True):
        if (asked != ALL).any():
            study, at, position_of = _with_variable(study, variable, questions.schema.attributes[variable.axis])
            columns[at] = np.where(asked == ALL, ALL, position_of[asked])
    positions = _widened(questions.positions[:, :0], study.schema)
    for at, column in columns.items():
        positions[:, at] = column
    return study, positions


def _with_variable(study: PublicStudy, theirs: Variable, attribute: Variable) -> tuple[PublicStudy, int, Ints]:
    """Find or add a variable that means the same as `theirs`. Return its number, and the position of each label."""
    variables = study.schema.attributes + study.schema.recodes
    source = next((each for each in variables if each.name == attribute.name), None)
    if source is None:
        raise UnsafeBesideEarlierError(
            f"This study has no {attribute.name}, so the tables cannot be compared. Declare it, even unpublished."
        )
    known = {str(label): at for at, label in enumerate(attribute.labels)}
    values = np.array([known.get(str(label), -1) for label in source.labels])[source.label_of_value]
    # Readers know that nobody has a value that the earlier list lacked.
    is_new = study.schema.where({source.name: [label for label in source.labels if str(label) not in known]})
    study = replace(study, rules=replace(study.rules, possible=study.rules.possible & ~is_new))
    groups = theirs.label_of_value[values]
    for at, own in enumerate(variables):
        position = {str(label): number for number, label in enumerate(own.labels)}
        position_of = np.array([position.get(str(label), -1) for label in theirs.labels])
        is_alike = own.name.partition(" (earlier ")[0] == theirs.name and own.axis == source.axis
        if is_alike and position_of.min() >= 0 and (position_of[groups] == own.label_of_value)[values >= 0].all():
            return study, at, position_of
    added = Variable(f"{theirs.name} (earlier {len(variables)})", theirs.labels, source.axis, groups)
    schema = Schema(study.schema.attributes, (*study.schema.recodes, added))
    return replace(study, schema=schema), len(variables), np.arange(len(theirs.labels))


def _widened(positions: Ints, schema: Schema) -> Ints:
    """Add a column of `ALL` for each variable that the schema has gained since."""
    added = len(schema.attributes + schema.recodes) - positions.shape[1]
    return np.pad(positions, ((0, 0), (0, added)), constant_values=ALL)
