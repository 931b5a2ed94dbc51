"""Global recoding: publishing fewer and larger categories and areas."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Ints, histograms
from tallyveil.disclosure.protection.complements import Pattern, either, hiding, with_complements
from tallyveil.disclosure.protection.earlier import with_overlays
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest, distinct_units
from tallyveil.disclosure.tables.published import (
    ALL,
    HIDDEN,
    NO_LIMIT,
    Grid,
    Questions,
    distinct,
    publish,
    whole_tables,
)
from tallyveil.disclosure.tables.selection import must_be_exact
from tallyveil.errors import InputError
from tallyveil.records.units import Units
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Variable
from tallyveil.study.validation import require_among

DEFAULT_SIZE = 100


@dataclass(frozen=True)
class Merge:
    merge: Sequence[str] = ()  # each is a recode to replace its attribute, or a level to replace those below it
    min_size: int | None = None

    def apply(self, request: ProtectionRequest) -> Protected:
        study, levels = request.published.study, request.published.study.settings.areas.levels
        for name in self.merge:
            require_among(name, [*study.settings.recodes, *levels], "a recode or a level")
        finest = min((levels.index(name) for name in self.merge if name in levels), default=len(levels) - 1)
        size, overlays = self.min_size or (None if self.merge else DEFAULT_SIZE), study.settings.areas.overlays
        study, renamed = _with_merged_areas(study, request.units(), size) if size else (study, {})
        wanted, kinds = defaultdict(list), {}
        for grid, invariant in zip(request.published.grids, request.exact, strict=True):
            questions = replace(grid.questions, positions=grid.questions.positions[~invariant])
            for name in (name for name in self.merge if name not in levels):
                questions = _coarsened(questions, study.schema.variable(name))
            kind = levels[finest] if grid.kind in levels[finest:] else grid.kind
            wanted[grid.kind].append(grid.questions.positions[invariant])
            wanted[renamed.get(kind, kind)].append(questions.positions)
            if len(questions):
                kinds[renamed.get(kind, kind)] = grid.kind in overlays
        asked = {
            kind: distinct(study.schema, np.vstack(parts)) for kind, parts in wanted.items() if sum(map(len, parts))
        }
        withheld = _withheld(study, request, kinds, levels[finest], size) if any(kinds.values()) else {}
        published = publish(study, asked, request.truth)
        grids = tuple(_without(study, grid, withheld.get(grid.kind)) for grid in published.grids)
        rule = self._rule(size, withholds=any(own.any() for own in withheld.values()))
        basis = self._basis(study, [*levels, *renamed.values()], withheld)
        return Protected(replace(published, grids=grids), rule, {}, basis)

    def _rule(self, size: int | None, *, withholds: bool) -> str:
        rules = [f"Nothing is finer than {', '.join(self.merge)}."] if self.merge else []
        if size:
            rules.append(f"Areas were merged with the next in the list until each had {size} or more.")
        if withholds:
            rules.append("Areas that cut across the others are hidden where a smaller one could be worked out.")
        return " ".join(rules)

    def _basis(self, study: PublicStudy, levels: list[str], withheld: dict[str, Bools]) -> str:
        """Hash the areas and the merged categories. Two runs that differ in either could be differenced."""
        shown = (pl.Series(f"*{kind}", own[study.area_of(kind)]) for kind, own in sorted(withheld.items()))
        areas = study.areas.select(sorted({*levels, *withheld})).with_columns(shown).sort(study.codes.name)
        recodes = [
            rule.model_dump_json() for name, rule in sorted(study.settings.recodes.items()) if name in self.merge
        ]
        return hashlib.sha256(repr((areas.write_csv(), recodes)).encode()).hexdigest()


def _withheld(
    study: PublicStudy, request: ProtectionRequest, kinds: dict[str, bool], finest: str, size: int | None
) -> dict[str, Bools]:
    """Mark the areas to hide in each published kind. `kinds` says which are overlays, as only those can have any."""
    total, units = whole_tables(study.schema, [study.schema.table("total")]), request.units()
    unbounded = replace(study, rules=replace(study.rules, bounds=()))
    true = publish(unbounded, dict.fromkeys(kinds, total), request.truth)
    fixed = [np.full(grid.shown.shape, not kinds[grid.kind]) for grid in true.grids]
    hidden = [_splits(study, kind, finest)[:, None] & ~own for kind, own in zip(kinds, fixed, strict=True)]
    if size:
        sizes = (distinct_units(study, kind, total, units) for kind in kinds)
        hidden = either(hidden, ((each > 0) & (each < size) & ~own for each, own in zip(sizes, fixed, strict=True)))
        # Empty areas play no part in the search.
        tables = hiding(true, [own & (grid.shown > 0) for own, grid in zip(hidden, true.grids, strict=True)], NO_LIMIT)
        nothing = [np.zeros_like(own) for own in fixed]
        further = with_complements(Pattern(tables, nothing, fixed, nothing), units, size, request.rng("merging"))
        hidden = either(hidden, further)
    return {kind: own[:, 0] for kind, own in zip(kinds, hidden, strict=True)}


def _splits(study: PublicStudy, kind: str, level: str) -> Bools:
    """Mark the areas of this kind that hold only a part of some area of the level."""
    members = study.members(level)
    shared = (study.members(kind) @ members.T).tocoo()
    return np.bincount(shared.row, shared.data < np.diff(members.indptr)[shared.col], shared.shape[0]) > 0


def _without(study: PublicStudy, grid: Grid, areas: Bools | None) -> Grid:
    """Hide all but the invariants in these areas."""
    if areas is None or not areas.any():
        return grid
    hidden = areas[:, None] & ~must_be_exact(study, grid.kind, grid.questions)
    return Grid(grid.kind, grid.questions, *(np.where(hidden, np.int32(m), grid.shown) for m in (HIDDEN, 0, NO_LIMIT)))


def _coarsened(questions: Questions, recode: Variable) -> Questions:
    """Replace each question that splits a group of the recode with one for each whole group that it touches."""
    own = [at for at, variable in enumerate(questions.variables) if variable.axis == recode.axis]
    conditions, condition_of = np.unique(questions.positions[:, own], axis=0, return_inverse=True)
    parts = [questions.positions[:0]]
    for number, condition in enumerate(conditions):
        meets = np.ones(len(recode.label_of_value), bool)
        for at, label in zip(own, condition, strict=True):
            meets &= (questions.variables[at].label_of_value == label) | (label == ALL)
        rows, touched = questions.positions[condition_of.ravel() == number], np.unique(recode.label_of_value[meets])
        is_whole_groups = np.array_equal(meets, np.isin(recode.label_of_value, touched))
        if is_whole_groups and (len(touched) != 1 or (condition == ALL).all()):
            parts.append(rows)
            continue
        for group in touched:
            parts.append(rows.copy())
            parts[-1][:, own], parts[-1][:, questions.variables.index(recode)] = ALL, group
    return Questions(questions.schema, np.vstack(parts))


def _with_merged_areas(study: PublicStudy, units: Units, size: int) -> tuple[PublicStudy, dict[str, str]]:
    """Add an overlay of merged areas for each level that has small ones. The overlays nest as the levels do."""
    above, columns, renamed = np.zeros(study.tree.leaves, np.int64), [], {}
    for depth, level in enumerate(study.tree.levels):
        first = study.tree.first_leaves[depth]
        groups = _runs_of_at_least(units, study.area_of(level), above[first], size)
        above = groups[study.area_of(level)]
        if groups[-1] + 1 < len(first):
            renamed[level] = name = f"merged_{level}"
            if name in (*study.areas.columns, *study.settings.attributes, *study.settings.recodes):
                raise InputError(f'The merged areas will be called "{name}", and the study already uses that name.')
            code = pl.col("code")
            span = pl.when(pl.len() > 1).then(code.first() + " to " + code.last()).otherwise(code.first())
            names = pl.DataFrame({"code": study.area_names(level), "group": groups}).select(span.over("group"))
            columns.append(names.to_series().gather(study.area_of(level)).alias(name))
    return with_overlays(study, columns), renamed


def _runs_of_at_least(units: Units, area_of: Ints, parents: Ints, size: int) -> Ints:
    """Number runs of consecutive areas with at least `size` units each. A parent's remainder joins its last run."""
    areas, ends = area_of[units.leaves], np.zeros(len(parents), bool)
    records = np.bincount(areas, units.counts, len(parents)).astype(np.int64).tolist()
    owners = np.zeros_like(areas) if units.owners is None else units.owners
    owners_in = histograms(areas, owners, units.counts, (len(parents), int(owners.max()) + 1))
    total, seen, last_end = 0, set[int](), None
    for at, is_last in enumerate((np.diff(parents, append=-1) != 0).tolist()):
        if units.owners is None:
            total += records[at]
        else:
            seen.update(owners_in.indices[owners_in.indptr[at] : owners_in.indptr[at + 1]].tolist())
            total = len(seen)
        if is_last and total < size and last_end is not None:
            ends[last_end] = False
        if is_last or total >= size:
            ends[at], total, seen, last_end = True, 0, set(), None if is_last else at
    return np.asarray(np.cumsum(ends) - ends)
