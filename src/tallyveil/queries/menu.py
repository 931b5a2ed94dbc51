"""The menu: the queries that the curator allows, from a study's `[queries]`. Nothing here sees a record."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Ints
from tallyveil.errors import InputError, suggestion
from tallyveil.privacy.accounting import Budget, PrivacyLoss
from tallyveil.queries.formula import Formula
from tallyveil.queries.query_plan import QueryGroups, QueryPlan, Question, budget_for_error
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, yields
from tallyveil.study.validation import require_among, require_confirmed

MOST_ROWS = 100_000
ANSWER_COLUMNS = {"estimate", "standard_error", "truth", "clipped", "microaggregated", "private_rmse"}


class Menu:
    """Checks a study's `[queries]`, and turns each question that they allow into a query plan."""

    def __init__(self, study: PublicStudy) -> None:
        settings, document, schema = study.settings.queries, study.document, study.schema
        if settings is None:
            raise InputError(f"{document.name} has no [queries] section, so nothing may be asked.")
        require_confirmed(document, study.settings)
        self.study, self.settings = study, settings
        with document.at("privacy"):
            self.cap = cast(PrivacyLoss, PrivacyLoss.cap_of(study.settings))
        self._variables = [variable.name for variable in schema.attributes + schema.recodes]
        kinds = study.settings.areas.levels + study.settings.areas.overlays
        with document.at("queries", "tables"):
            self._tables = [schema.table(name) for name in ("total", *settings.tables)]
        with document.at("queries", "areas"):
            for kind in settings.areas:
                require_among(kind, kinds, "a level or an overlay")
        with document.at("queries"):
            for name in sorted(ANSWER_COLUMNS & {*self._variables, *settings.areas}):
                raise InputError(f'answers have a column "{name}", so no attribute or area can be called that.')
            for name in sorted({*settings.numbers} & {*self._variables, *kinds, study.settings.records.count}):
                raise InputError(f'"{name}" cannot be among the numbers, as the study has another use for it.')
        self._areas = {kind: (study.area_of(kind), study.area_names(kind).alias(kind)) for kind in settings.areas}
        self.formulas = {}
        for name, formula in settings.formulas.items():
            with document.at("queries", "formulas", name):
                self.formulas[name] = Formula(name, formula, schema, settings.numbers)

    def as_shown(self) -> dict[str, Any]:
        """Return the menu as analysts see it."""
        variables = [variable for table in self._tables for variable in table.variables]
        variables += [each for each in self.study.schema.recodes if self._offers(Table("", (each,)))]
        return {
            "title": self.study.settings.title,
            "cap": self.cap.guarantee(),
            "tables": self.settings.tables,
            "values": {variable.name: list(variable.labels) for variable in variables},
            "areas": self.settings.areas,
            "formulas": {
                name: formula.settings.model_dump(mode="json") | {"grid": float(formula.grid)}
                for name, formula in self.formulas.items()
            },
        }

    def plan(self, question: Question) -> QueryPlan:
        """Plan a question. Every reason to refuse it is found here, except for a lack of remaining budget."""
        if question.formula is not None:
            require_among(question.formula, list(self.formulas), "a formula on the menu")
        formula = None if question.formula is None else self.formulas[question.formula]
        for name in question.where:
            require_among(name, self._variables + self.settings.areas, "an attribute, a recode or an area on the menu")
        areas, cells = self._area_groups(question), self._cell_groups(question)
        rows = areas.size * cells.size
        if not rows:
            raise InputError("Nobody can meet these conditions.")
        if rows > MOST_ROWS:
            raise InputError(f"The answer would have {rows:,} rows, and the limit is {MOST_ROWS:,}.")
        if question.rho and self.cap.unit != "rho":
            raise InputError("The cap is a pure epsilon, so a query cannot spend a rho.")
        parameters = formula.parameters(question.parameters) if formula else {}
        plan = QueryPlan(question, formula, parameters, areas, cells, self.cap)
        if question.error:
            budget = budget_for_error(plan, question.error)
        else:
            budget = Budget(epsilon=question.epsilon, rho=question.rho, neighbours=self.cap.neighbours).loss()
        return plan.with_budget(replace(budget, delta=self.cap.delta).for_unit_of(self.study.settings))

    def _offers(self, table: Table) -> bool:
        return any(yields(offered, table) for offered in self._tables)

    def _area_groups(self, question: Question) -> QueryGroups:
        kept = np.ones(self.study.tree.leaves, bool)
        for kind in question.where.keys() & self._areas.keys():
            area_of, names = self._areas[kind]
            wanted = pl.Series(list(map(str, question.where[kind])))
            for stray in wanted.filter(~wanted.is_in(names.implode())):
                raise InputError(f'"{stray}" is not a {kind}.{suggestion(stray, names.head(1000))}')
            kept &= np.isin(area_of, names.is_in(wanted.implode()).arg_true().to_numpy())
        if question.area is None:
            return QueryGroups(kept - 1, int(kept.any()), [])
        require_among(question.area, self.settings.areas, "a kind of area on the menu")
        area_of, names = self._areas[question.area]
        group_of, present = _renumbered(area_of, kept & (area_of >= 0))
        return QueryGroups(group_of, len(present), [names.gather(present)])

    def _cell_groups(self, question: Question) -> QueryGroups:
        schema = self.study.schema
        where = {name: values for name, values in question.where.items() if name in self._variables}
        # Sort the variables, so that sex*age counts as a repeat of age*sex.
        variables = sorted(schema.table(question.table).variables, key=lambda each: self._variables.index(each.name))
        used = Table("", tuple(dict.fromkeys([*variables, *map(schema.variable, where)])))
        if not self._offers(used):
            raise InputError(
                f"{' with '.join(each.name for each in used.variables)} is not on the menu. "
                f"Its tables are {', '.join(table.name for table in self._tables)}."
            )
        table = Table(question.table, tuple(variables))
        group_of, present = _renumbered(schema.grouping(table), schema.where(where) & self.study.rules.possible)
        return QueryGroups(group_of, len(present), table.labels(present))


def _renumbered(group_of: Ints, kept: Bools) -> tuple[Ints, Ints]:
    """Renumber the groups that have a kept item. Return each item's new group, or -1, and the groups' old numbers."""
    present = np.flatnonzero(np.bincount(group_of[kept]))
    return np.where(kept, np.searchsorted(present, group_of), -1), present
