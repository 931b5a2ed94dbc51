"""The matrix mechanism: the error of each strategy for a workload, and a release by one of them."""

import json
import math
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Floats
from tallyveil.errors import InputError, nothing_spent, refuse_any
from tallyveil.files.header import Likely
from tallyveil.files.layout import ANSWERS, ANSWERS_FORMAT, MATRIX, PUBLIC, SIMULATION, SIMULATION_NOTICE
from tallyveil.files.publishing import new_folder, published_whole
from tallyveil.files.reader import TableSource, read_batches, read_table
from tallyveil.files.writer import write_table
from tallyveil.planning.matrix.optimiser import optimised
from tallyveil.planning.matrix.strategies import Strategy, identity, size_of, tree
from tallyveil.planning.matrix.workload import MOST_QUERIES, Workload, given_workload, parse_workload
from tallyveil.privacy.accounting import Budget, PrivacyLoss
from tallyveil.privacy.allocation import MAX_VARIANCE
from tallyveil.privacy.ledger import Accountant, Charge
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.read import read_records
from tallyveil.releases.spending import spend_on
from tallyveil.study.public import PublicStudy, StudySource, document_of, load_study, read_settings, records_of
from tallyveil.study.schema import Schema
from tallyveil.study.validation import listed, require_among, require_confirmed
from tallyveil.version import __version__

STRATEGIES = ("identity", "tree", "optimised")


def matrix(
    workload: str | Sequence[str] = (),
    *,
    study: StudySource | None = None,
    domain: Mapping[str, int] | None = None,
    given: TableSource | Floats | None = None,
    epsilon: float | None = None,
    rho: float | None = None,
    delta: float | None = None,
    neighbours: str | None = None,
    out: str | PathLike[str] | None = None,
    strategy: str = "optimised",
    area: str | None = None,
    seed: int | None = None,
    again: bool = False,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Each strategy's expected error. With `out`, also release the workload from the study's records.

    `workload` names tables, which may use prefix(NAME) and range(NAME), over a `study` or a `domain` of sizes.
    Or it is `given` as a matrix, with a column for each cell. The budget is the study's unless one is given.
    """
    records = records_of(study, records)
    names = listed(workload)
    require_among(strategy, list(STRATEGIES), "a strategy")
    refuse_any(
        {
            "Give either the names of a workload, or a matrix.": bool(names) == (given is not None),
            "Give either a study or a domain.": study is not None if domain else study is None and given is None,
            "A release needs a study.": out is not None and study is None,
            "An area, a seed and --again go with a release, to a folder.": out is None
            and (area or seed is not None or again),
        }
    )
    sizes = {name: {"from": 0, "to": size - 1} for name, size in (domain or {"cell": 1}).items()}
    settings, schema = read_settings(document_of(study or {"areas": {"levels": ["(area)"]}, "attributes": sizes}))
    wanted = parse_workload(schema, names) if given is None else _given(given, schema if study or domain else None)
    has_own = study is not None and (epsilon, rho, delta, neighbours) == (None,) * 4
    usual = settings.privacy.neighbours if study else "add-remove"
    budget = (
        PrivacyLoss.declared(settings.privacy)
        if has_own
        else Budget(epsilon=epsilon, rho=rho, delta=delta, neighbours=neighbours or usual).loss(settings.privacy)
    )
    power = budget.power
    strategies = {"identity": identity(wanted.shape), "tree": tree(wanted.shape), "optimised": optimised(wanted, power)}
    result = {
        **budget.guarantee(),
        "cells": math.prod(wanted.shape),
        "queries": wanted.queries,
        "sensitivity": wanted.sensitivity(power) ** (1 / power),
        "strategies": {
            "direct": _direct(wanted, budget),
            **{name: _figures(own, wanted, budget) for name, own in strategies.items()},
        },
    }
    if out is None or study is None:
        return result
    about = {
        "format": ANSWERS_FORMAT,
        "version": __version__,
        "title": settings.title,
        "strategy": strategy,
        "area": area,
        **result,
    }
    with ExitStack() as stack:
        with nothing_spent():
            folder = stack.enter_context(new_folder(out))
            release = _MatrixRelease(load_study(study, areas), wanted, strategies[strategy], budget, area)
        return release.run(folder, about, records, seed, Accountant(ledger), again=again)


def _given(source: TableSource | Floats, schema: Schema | None) -> Workload:
    """The first column names the queries, and the others are the cells in order."""
    if isinstance(source, np.ndarray):
        weights, names = np.atleast_2d(source).astype(float), pl.Series("query", np.arange(len(np.atleast_2d(source))))
        refuse_any(
            {"The matrix must have two axes, and finite weights.": weights.ndim != 2 or not np.isfinite(weights).all()}
        )
    else:
        cells = [
            name
            for name in next(read_batches(source, Likely(["query"]), "matrix")).headings
            if name and name.casefold() != "query"
        ]
        sheet = read_table(source, ["query", *cells], "matrix")
        weights, names = (
            np.array([sheet.amounts(name, signed=True) for name in cells]).reshape(len(cells), len(sheet.lines)).T,
            sheet.unique("query"),
        )
    if schema and weights.shape[1] != schema.size:
        raise InputError(f"The matrix has {weights.shape[1]:,} columns, and there are {schema.size:,} cells.")
    return given_workload(weights, names)


def _direct(workload: Workload, budget: PrivacyLoss) -> dict[str, Any]:
    """Continuous noise on each query itself, with nothing fitted. It is only a yardstick."""
    power = budget.power
    unit, cost = workload.sensitivity(power) ** (1 / power), budget.cost_of_a_cell
    spread = math.sqrt(2) / cost if power == 1 else math.sqrt(1 / (2 * cost))
    return {"sensitivity": unit, "size": workload.queries * unit**2, "unit_rmse": unit, "rmse": unit * spread}


def _figures(strategy: Strategy, workload: Workload, budget: PrivacyLoss) -> dict[str, Any]:
    power, parts = budget.power, strategy.parts
    size, error = (
        size_of(strategy, workload, power),
        strategy.squared_error(workload, [part.noise(budget).variance for part in parts]),
    )
    return {
        "sensitivity": sum(part.sensitivity(power) for part in parts) ** (1 / power),
        "size": size,
        "unit_rmse": math.sqrt(size / workload.queries),
        "rmse": math.sqrt(error / workload.queries),
    }


class _MatrixRelease:
    """All that can fail on public grounds fails here, before the charge."""

    def __init__(
        self, study: PublicStudy, workload: Workload, strategy: Strategy, budget: PrivacyLoss, area: str | None
    ) -> None:
        self._study, self._workload, self._strategy, self._budget = study, workload, strategy, budget
        require_confirmed(study.document, study.settings)
        if area is not None:
            require_among(area, study.settings.areas.levels + study.settings.areas.overlays, "a level or an overlay")
        self._members, self._noises = (
            study.members(area or study.tree.levels[0]),
            [part.noise(budget) for part in strategy.parts],
        )
        measured = sum(math.prod(map(len, part.matrices)) for part in strategy.parts)
        names = [variable.name for variable in study.schema.attributes + study.schema.recodes]
        if taken := sorted({"table", "estimate", "standard_error"} & {*names, area or ""}):
            raise InputError(f'The answers have a column "{taken[0]}", so no attribute or area can be called that.')
        labels = pl.concat([term.labels() for term in workload.terms], how="diagonal")
        refuse_any(
            {
                f"A release can have up to {MOST_QUERIES:,} cells or answers in all its areas.": self._members.shape[0]
                * max(workload.queries, study.schema.size, measured)
                > MOST_QUERIES,
                f"There is no {area} to release for.": not self._members.shape[0],
                "The budget is too small to measure anything. Raise it.": any(
                    n.variance > MAX_VARIANCE for n in self._noises
                ),
            }
        )
        self._labels = (
            study.area_names(area).alias(area).to_frame().join(labels, how="cross", maintain_order="left_right")
            if area
            else labels
        )

    def run(
        self,
        folder: Path,
        about: dict[str, Any],
        source: TableSource | None,
        seed: int | None,
        ledger: Accountant,
        *,
        again: bool,
    ) -> dict[str, Any]:
        strategy, variances = self._strategy, [noise.variance for noise in self._noises]
        with nothing_spent():
            records = read_records(self._study, source)
            counts = (self._members @ records.truth).toarray().T.reshape(*self._workload.shape, -1)
            charge = Charge(uuid.uuid4().hex, f"to {folder.resolve()}", self._budget)
            key, account = (
                spend_on(self._study, records, charge, ledger, again=again)
                if seed is None
                else (simulation_key(seed), None)
            )
        noisy = with_noise([part.answer(counts) for part in strategy.parts], self._noises, key)
        errors = np.sqrt(np.maximum(strategy.query_variances(self._workload, variances), 0))
        estimates = self._workload.answers(strategy.fit(noisy, variances))
        table = self._labels.with_columns(
            estimate=estimates.T.ravel(), standard_error=np.tile(errors, counts.shape[-1])
        )
        notice = None if seed is None else SIMULATION_NOTICE
        about = {**about, "notice": notice, "dataset": account and account.as_stated()}
        with published_whole(result := folder / (SIMULATION if notice else PUBLIC), private=bool(notice)) as staging:
            write_table(
                table.with_columns(notice=pl.lit(notice)) if notice else table,
                staging / ANSWERS,
                confidential=bool(notice),
            )
            (staging / MATRIX).write_text(json.dumps(about, indent=2), encoding="utf-8")
        return {**about, "answers": str(result / ANSWERS)}
