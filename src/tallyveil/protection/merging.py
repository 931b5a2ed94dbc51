"""Publishing fewer, larger categories and areas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Ints, row_sums
from tallyveil.errors import InputError
from tallyveil.protection.request import Protected, Request
from tallyveil.study.references import require_among
from tallyveil.study.schema import Variable
from tallyveil.study.study import Study
from tallyveil.tables.published import publish
from tallyveil.tables.questions import ALL, Questions, distinct

DEFAULT_SIZE = 100


@dataclass(frozen=True)
class Merge:
    merge: Sequence[str] = ()  # each is a recode to replace its attribute, or a level to replace those below it
    min_size: int | None = None

    def apply(self, request: Request) -> Protected:
        study, levels = request.published.study, request.published.study.settings.areas.levels
        for name in self.merge:
            require_among(name, [*study.settings.recodes, *levels], "a recode or a level")
        finest = min((levels.index(name) for name in self.merge if name in levels), default=len(levels) - 1)
        size = self.min_size or (None if self.merge else DEFAULT_SIZE)
        study, renamed = _with_merged_areas(study, row_sums(request.truth), size) if size else (study, {})
        wanted = defaultdict(list)
        for grid, exact in zip(request.published.grids, request.exact, strict=True):
            questions = replace(grid.questions, positions=grid.questions.positions[~exact])
            for name in (name for name in self.merge if name not in levels):
                questions = _coarsened(questions, study.schema.variable(name))
            kind = levels[finest] if grid.kind in levels[finest:] else grid.kind
            wanted[grid.kind].append(grid.questions.positions[exact])
            wanted[renamed.get(kind, kind)].append(questions.positions)
        asked = {
            kind: distinct(study.schema, np.vstack(parts)) for kind, parts in wanted.items() if sum(map(len, parts))
        }
        rules = [f"Nothing is finer than {', '.join(self.merge)}."] * bool(self.merge)
        rules += [f"Areas were merged with the next in the list until each had {size} or more."] * bool(size)
        return Protected(publish(study, asked, request.truth), " ".join(rules), {})


def _coarsened(questions: Questions, recode: Variable) -> Questions:
    """A question that parts one of the recode's groups is asked of each whole group that it touches."""
    own = [at for at, variable in enumerate(questions.variables) if variable.axis == recode.axis]
    conditions, condition_of = np.unique(questions.positions[:, own], axis=0, return_inverse=True)
    parts = [questions.positions[:0]]
    for number, condition in enumerate(conditions):
        meets = np.ones(len(recode.label_of_value), bool)
        for at, label in zip(own, condition, strict=True):
            meets &= (questions.variables[at].label_of_value == label) | (label == ALL)
        rows, touched = questions.positions[condition_of.ravel() == number], np.unique(recode.label_of_value[meets])
        if np.array_equal(meets, np.isin(recode.label_of_value, touched)) and (
            len(touched) != 1 or (condition == ALL).all()
        ):
            parts.append(rows)
            continue
        for group in touched:
            parts.append(rows.copy())
            parts[-1][:, own], parts[-1][:, questions.variables.index(recode)] = ALL, group
    return Questions(questions.schema, np.vstack(parts))


def _with_merged_areas(study: Study, totals: Ints, size: int) -> tuple[Study, dict[str, str]]:
    """Each level that has small areas gets an overlay to stand for it. Those nest as the levels do."""
    above, columns, renamed = np.zeros(study.tree.leaves, np.int64), [], {}
    for depth, level in enumerate(study.tree.levels):
        first = study.tree.first_leaves[depth]
        groups = _runs_of_at_least(np.add.reduceat(totals, first), above[first], size)
        above = groups[study.area_of(level)]
        if groups[-1] + 1 < len(first):
            renamed[level] = name = f"merged_{level}"
            if name in (*study.areas.columns, *study.settings.attributes, *study.settings.recodes):
                raise InputError(f'The merged areas will be called "{name}", and the study already uses that name.')
            code = pl.col("code")
            named = (
                pl.when(pl.len() > 1).then(code.first() + " to " + code.last()).otherwise(code.first()).over("group")
            )
            names = pl.DataFrame({"code": study.area_names(level), "group": groups}).select(named).to_series()
            columns.append(names.gather(study.area_of(level)).alias(name))
    areas = study.settings.areas.model_copy(update={"overlays": [*study.settings.areas.overlays, *renamed.values()]})
    return replace(
        study, settings=study.settings.model_copy(update={"areas": areas}), areas=study.areas.with_columns(columns)
    ), renamed


def _runs_of_at_least(counts: Ints, parents: Ints, size: int) -> Ints:
    """A run ends when it is large enough, and what is left of its parent is too."""
    left = np.cumsum(np.bincount(parents, counts))[parents] - np.cumsum(counts)
    is_last, ends, total = np.diff(parents, append=-1) != 0, np.zeros(len(counts), bool), 0
    for at, count in enumerate(counts.tolist()):
        total += count
        if is_last[at] or (total >= size and left[at] >= size):
            ends[at], total = True, 0
    return np.asarray(np.cumsum(ends) - ends)
