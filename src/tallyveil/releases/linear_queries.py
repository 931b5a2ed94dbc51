"""The matrix mechanism: the error of each strategy for a workload, and a release by one of them."""

import json
import math
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, NotRequired, cast

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms
from tallyveil.errors import InputError, nothing_spent
from tallyveil.files.header import Likely
from tallyveil.files.layout import ANSWERS, ANSWERS_FORMAT, MATRIX, PUBLIC, SIMULATION, SIMULATION_NOTICE
from tallyveil.files.publishing import new_folder, published_whole
from tallyveil.files.reader import TableSource, read_batches, read_table
from tallyveil.files.writer import write_table
from tallyveil.planning.matrix.optimiser import optimised
from tallyveil.planning.matrix.strategies import Strategy, identity, tree, unit_squared_error
from tallyveil.planning.matrix.workload import MOST_QUERIES, Workload, given_workload, parse_workload
from tallyveil.privacy.accounting import Budget, Guarantee, PrivacyLoss
from tallyveil.privacy.allocation import MAX_VARIANCE
from tallyveil.privacy.ledger import Accountant, Charge
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.loading import read_records
from tallyveil.releases.spending import spend_on
from tallyveil.study.public import PublicStudy, StudySource, document_of, load_study, read_settings, records_of
from tallyveil.study.schema import Schema
from tallyveil.study.validation import listed, require_among, require_confirmed
from tallyveil.version import __version__

STRATEGIES = ("identity", "tree", "optimised")


class MatrixReport(Guarantee):
    """The workload's size, and each strategy's expected error. A release adds the path of its `answers`."""

    cells: int
    queries: int
    sensitivity: float
    strategies: dict[str, dict[str, float]]
    answers: NotRequired[str]
    notice: NotRequired[str | None]
    dataset: NotRequired[dict[str, Any] | None]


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
) -> MatrixReport:
    """Give each strategy's expected error for a workload of linear queries, and with `out` release its answers.

    This is the matrix mechanism (Li and others, arXiv 0912.4742).

    Args:
        workload: Tables, in which an attribute may be prefix(NAME) or range(NAME).
        study: The study whose attributes, budget and records to use.
        domain: The number of values of each attribute, in place of a study.
        given: A matrix with a column for each cell, in place of `workload`.
        epsilon: With `rho`, `delta` and `neighbours`, a `Budget` in place of the study's.
        out: A new folder to release the answers to. The ledger is charged.
        strategy: The one to release by: "identity", "tree" or "optimised".
        area: A level or an overlay, for each area of which the workload is answered.
        seed: With `again`, `areas`, `records` and `ledger`, as for `release`.

    Raises:
        InputError: The workload or the study is faulty, or the ledger refuses. No budget is spent.

    Examples:
        >>> errors = tv.matrix("prefix(age)", domain={"age": 64}, epsilon=1)["strategies"]
        >>> errors["optimised"]["rmse"] < errors["identity"]["rmse"]
        True
    """
    records = records_of(study, records)
    names = listed(workload)
    require_among(strategy, list(STRATEGIES), "a strategy")
    if bool(names) == (given is not None):
        raise InputError("Give either the names of a workload, or a matrix.")
    if study is not None if domain else study is None and given is None:
        raise InputError("Give either a study or a domain.")
    if out is not None and study is None:
        raise InputError("A release needs a study.")
    if out is None and (area or seed is not None or again):
        raise InputError("An area, a seed and `again=True` go with a release, to a folder.")
    sizes = {name: {"from": 0, "to": size - 1} for name, size in (domain or {"cell": 1}).items()}
    settings, schema = read_settings(document_of(study or {"areas": {"levels": ["(area)"]}, "attributes": sizes}))
    wanted = parse_workload(schema, names) if given is None else _given(given, schema if study or domain else None)
    if study is not None and (epsilon, rho, delta, neighbours) == (None,) * 4:
        budget = PrivacyLoss.declared(settings.privacy)
    else:
        neighbours = neighbours or (settings.privacy.neighbours if study else "add-remove")
        budget = Budget(epsilon=epsilon, rho=rho, delta=delta, neighbours=neighbours).loss(settings.privacy)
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
        return cast(MatrixReport, result)
    with ExitStack() as stack:
        with nothing_spent():
            folder, loaded = stack.enter_context(new_folder(out)), load_study(study, areas)
            require_confirmed(loaded.document, loaded.settings)
            chosen = strategies[strategy]
            noises = [part.noise(budget) for part in chosen.parts]
            members, labels = _rows_of_answers(loaded, wanted, chosen, noises, area)
            read = read_records(loaded, records)
            counts = (members @ read.truth).toarray().T.reshape(*wanted.shape, -1)
            if seed is None:
                charge = Charge(uuid.uuid4().hex, f"to {folder.resolve()}", budget)
                key, account = spend_on(loaded, read, charge, Accountant(ledger), again=again)
            else:
                key, account = simulation_key(seed), None
        noisy = with_noise([part.answer(counts) for part in chosen.parts], noises, key)
        variances, notice = [noise.variance for noise in noises], None if seed is None else SIMULATION_NOTICE
        errors = np.sqrt(np.maximum(chosen.query_variances(wanted, variances), 0))
        estimates = wanted.answers(chosen.fit(noisy, variances))
        table = labels.with_columns(estimate=estimates.T.ravel(), standard_error=np.tile(errors, counts.shape[-1]))
        about: dict[str, Any] = {
            "format": ANSWERS_FORMAT,
            "version": __version__,
            "title": settings.title,
            "strategy": strategy,
        }
        about |= {"area": area, **result, "notice": notice, "dataset": account and account.as_stated()}
        return cast(MatrixReport, about | {"answers": str(_publish(folder, table, about, notice))})


def _given(source: TableSource | Floats, schema: Schema | None) -> Workload:
    """Read a workload's matrix. Its first column names the queries, and the others are the cells in order."""
    if isinstance(source, np.ndarray):
        weights, names = np.atleast_2d(source).astype(float), pl.Series("query", np.arange(len(np.atleast_2d(source))))
        if weights.ndim != 2 or not np.isfinite(weights).all():
            raise InputError("The matrix must have two axes, and finite weights.")
    else:
        cells = [
            name
            for name in next(read_batches(source, Likely(["query"]), "matrix")).headings
            if name and name.casefold() != "query"
        ]
        sheet = read_table(source, ["query", *cells], "matrix")
        weights = np.array([sheet.amounts(name, signed=True) for name in cells]).reshape(len(cells), len(sheet.lines)).T
        names = sheet.unique("query")
    if schema and weights.shape[1] != schema.size:
        raise InputError(f"The matrix has {weights.shape[1]:,} columns, and there are {schema.size:,} cells.")
    return given_workload(weights, names)


def _direct(workload: Workload, budget: PrivacyLoss) -> dict[str, Any]:
    """The error of continuous noise on each query itself, with nothing fitted. It is only a baseline."""
    power = budget.power
    unit, cost = workload.sensitivity(power) ** (1 / power), budget.cost_of_a_cell
    deviation = math.sqrt(2) / cost if power == 1 else math.sqrt(1 / (2 * cost))
    return {"sensitivity": unit, "size": workload.queries * unit**2, "unit_rmse": unit, "rmse": unit * deviation}


def _figures(strategy: Strategy, workload: Workload, budget: PrivacyLoss) -> dict[str, Any]:
    power, parts = budget.power, strategy.parts
    size = unit_squared_error(strategy, workload, power)
    error = strategy.squared_error(workload, [part.noise(budget).variance for part in parts])
    return {
        "sensitivity": sum(part.sensitivity(power) for part in parts) ** (1 / power),
        "size": size,
        "unit_rmse": math.sqrt(size / workload.queries),
        "rmse": math.sqrt(error / workload.queries),
    }


def _rows_of_answers(
    study: PublicStudy, workload: Workload, strategy: Strategy, noises: list[Noise], area: str | None
) -> tuple[Histograms, pl.DataFrame]:
    """The leaves of each area, and each answer's labels. All that can fail on public grounds fails here."""
    if area is not None:
        require_among(area, study.settings.areas.levels + study.settings.areas.overlays, "a level or an overlay")
    members = study.members(area or study.tree.levels[0])
    measured = sum(math.prod(map(len, part.matrices)) for part in strategy.parts)
    names = [variable.name for variable in study.schema.attributes + study.schema.recodes]
    if taken := sorted({"table", "estimate", "standard_error"} & {*names, area or ""}):
        raise InputError(f'The answers have a column "{taken[0]}", so no attribute or area can be called that.')
    if members.shape[0] * max(workload.queries, study.schema.size, measured) > MOST_QUERIES:
        raise InputError(f"A release can have up to {MOST_QUERIES:,} cells or answers in all its areas.")
    if not members.shape[0]:
        raise InputError(f"There is no {area} to release for.")
    if any(noise.variance > MAX_VARIANCE for noise in noises):
        raise InputError("The budget is too small to measure anything. Raise it.")
    labels = pl.concat([term.labels() for term in workload.terms], how="diagonal")
    if area:
        labels = study.area_names(area).alias(area).to_frame().join(labels, how="cross", maintain_order="left_right")
    return members, labels


def _publish(folder: Path, answers: pl.DataFrame, about: Mapping[str, Any], notice: str | None) -> Path:
    if notice:
        answers = answers.with_columns(notice=pl.lit(notice))
    with published_whole(result := folder / (SIMULATION if notice else PUBLIC), private=bool(notice)) as staging:
        write_table(answers, staging / ANSWERS, confidential=bool(notice))
        (staging / MATRIX).write_text(json.dumps(about, indent=2), encoding="utf-8")
    return result / ANSWERS
