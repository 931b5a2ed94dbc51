"""Inventing a population for any study, which keeps the study's structural zeros and bounds.

First each area gets a count for each class of cells that the bounds treat alike, in proportion to its
public columns: this is what gathers people into group quarters. Then each person gets a cell of that
class, by preferences that drift down the tree, so that neighbours resemble each other.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, eye_array, kron

from tallyveil.arrays import Bools, Floats, Histograms, Ints, histograms
from tallyveil.errors import InputError
from tallyveil.estimate.constraints.programme import Between, Near, nearest_integers
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Variable
from tallyveil.study.tree import Tree

CLUSTERING = 0.5  # the standard deviation of a value's log odds among the leaves
TAIL = 2.5  # by default, a value's weight falls as its rank to this power
SIZE_SIGMA = 0.25  # the standard deviation of an area's log size about what its public columns predict


def synthesize(
    study: PublicStudy,
    people: int,
    rng: np.random.Generator,
    shares: Mapping[str, ArrayLike] | None = None,
    clustering: Mapping[str, float] | None = None,
) -> Histograms:
    """Invent about this many people. `shares` weights an attribute's values, which by default tail off in order."""
    schema, cells = study.schema, np.flatnonzero(study.rules.possible)
    weights = [
        np.asarray((shares or {}).get(attribute.name, _tailing_off(attribute)), float)
        for attribute in schema.attributes
    ]
    values = np.unravel_index(cells, schema.detailed.shape)
    prevalence = np.prod([weight[value] for weight, value in zip(weights, values, strict=True)], axis=0) + 1e-300
    classes, covers = study.rules.bound_classes()
    counts = _class_counts(study, np.bincount(classes, prevalence) * people / prevalence.sum(), covers, rng)
    leaf, own_class = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])

    cell = np.empty(len(leaf), np.int64)
    for number in range(counts.shape[1]):
        members, chance = own_class == number, prevalence * (classes == number)
        cell[members] = rng.choice(cells, members.sum(), p=chance / chance.sum())
    class_of_cell = np.full(schema.size, -1)
    class_of_cell[cells] = classes
    stride = schema.size
    for attribute, weight in zip(schema.attributes, weights, strict=True):
        stride //= len(weight)
        local = weight * _drift(study.tree, len(weight), (clustering or {}).get(attribute.name, CLUSTERING), rng)
        proposed = cell + (_choose(local, leaf, rng) - cell // stride % len(weight)) * stride
        cell = np.where(class_of_cell[proposed] == own_class, proposed, cell)
    return histograms(leaf, cell, np.ones(len(cell), np.int64), (study.tree.leaves, schema.size))


def _tailing_off(attribute: Variable) -> Floats:
    """Numbers, such as ages, are about equally common. Of other values, those listed first are the commonest."""
    ranks = np.arange(1.0, len(attribute.labels) + 1)
    return np.ones(len(ranks)) if attribute.series.dtype.is_integer() else ranks**-TAIL


def _class_counts(study: PublicStudy, expected: Floats, covers: Bools, rng: np.random.Generator) -> Ints:
    """Draw counts as [leaf, class], with about `expected` people in each class."""
    exposure = np.array(study.exposure(rng.lognormal(0, 1, study.tree.leaves)), float).T
    for bound, covered in zip(study.rules.bounds, covers, strict=True):
        exposure[np.ix_(bound.upper == 0, covered)] = 0
    exposure *= rng.lognormal(0, SIZE_SIGMA, exposure.shape)
    counts = rng.poisson(expected * exposure / np.maximum(exposure.sum(axis=0), 1e-300))
    return _within_bounds(study, counts, covers) if len(covers) else counts


def _within_bounds(study: PublicStudy, counts: Ints, covers: Bools) -> Ints:
    lower = np.column_stack([bound.lower for bound in study.rules.bounds])
    upper = np.column_stack([bound.upper for bound in study.rules.bounds])
    for number in np.flatnonzero(covers.sum(axis=1) == 1):
        only = covers[number].argmax()
        counts[:, only] = np.clip(counts[:, only], lower[:, number], upper[:, number])
    sums = counts @ covers.T
    broken = np.flatnonzero(((sums < lower) | (sums > upper)).any(axis=1))
    if len(broken):
        by_leaf = kron(eye_array(len(broken), dtype=np.int64), csr_array(covers.astype(np.int64)), format="csr")
        targets = counts[broken].ravel().astype(float)
        repaired = nearest_integers(
            Between(by_leaf, lower[broken].ravel(), upper[broken].ravel()),
            Near(eye_array(len(targets), dtype=np.int64, format="csr"), targets, np.ones(len(targets))),
        )
        if repaired is None:
            raise InputError(f"{study.document.place('bounds')}: the bounds contradict each other.")
        counts[broken] = repaired.reshape(len(broken), -1)
    return counts


def _drift(tree: Tree, values: int, sigma: float, rng: np.random.Generator) -> Floats:
    """Draw a factor for each [leaf, value], to whose log variance each level adds an equal part."""
    log_odds = np.zeros((1, values))
    for depth in range(1, len(tree.levels)):
        log_odds = rng.normal(log_odds[tree.ancestors(depth - 1, depth)], sigma / np.sqrt(tree.finest))
    return np.exp(log_odds)


def _choose(weights: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """Draw a column for each of `rows`, by that row's weights."""
    edges = np.cumsum(weights / weights.sum(axis=1, keepdims=True))  # row r covers r to r + 1
    columns = weights.shape[1]
    chosen: Ints = np.searchsorted(edges, rows + rng.random(len(rows))) - rows * columns
    return chosen.clip(0, columns - 1)
