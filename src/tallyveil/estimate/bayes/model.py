"""The `Bayes` estimator: its settings, and the steps by which it fits a family."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats
from tallyveil.errors import InputError
from tallyveil.estimate import least_squares
from tallyveil.estimate.bayes.effects import Effects, Groups, draw_effects, fit_effects
from tallyveil.estimate.bayes.excess import Excess, Excesses
from tallyveil.estimate.bayes.outliers import ExcessPrior, refitted
from tallyveil.estimate.bayes.posterior import posterior
from tallyveil.estimate.bayes.prior import Prior
from tallyveil.estimate.estimator import Estimator, Fit, Splitter
from tallyveil.estimate.family import Family, Measured
from tallyveil.estimate.pooling import Pooled
from tallyveil.jit import kernel
from tallyveil.proportional_fitting import add_up_layers
from tallyveil.study.public import PublicStudy

DIVERGED = 30.0  # a fit has diverged if it is this many standard deviations from a measurement
SAMPLE_SIZE, STEPS = 20_000, 5  # a level's variances are fitted to this many cells times children, in so many steps


@dataclass(frozen=True, kw_only=True)
class Bayes(Estimator):
    """The default estimator: a hierarchical model of counts, fitted to the noisy measurements.

    No setting affects the privacy guarantee. docs/explanation/estimators.md gives the model and
    what each part of it earns.

    Args:
        size: How far an area's total departs from what its parent suggests, as (relative variance, overdispersion).
        main_effect: The same for an area's share of one value. These pairs hold until measurements show otherwise.
        interaction: The same for an area's share of a combination of values.
        cell: The same for a single cell.
        root_widening: The factor on those variances at the root, which has no parent to resemble.
        prior_groups: How many well-measured groups those defaults count as.
        degrees_of_freedom: The degrees of freedom of the effects' Student t priors. Fewer give heavier tails.
        outlier_deviations: A measurement beyond this many standard deviations from a cell's prior widens that prior.
        prior_excesses: How many excesses, such as outbreaks, a table is presumed to have. More keep smaller ones, and
            believe more noise. With 0, none is looked for.
        excess_scale: The density of an excess falls as (excess_scale + excess)^-1.5, in people.
        hole_share: The share of excesses that are negative.
        sum_weight: The most that a well-measured sum's precision is multiplied by, as its cells tend to err together.
        toward_median: How far the finest counts move from their means toward their medians, in third moments over
            variances. The median itself is at about 1/6, which overstates large areas.
        resolving_variance: The noise variance at which a table half resolves an effect. An effect measured with far
            more noise is drawn at random, so that not every area looks mixed.

    Raises:
        InputError: A setting is out of its range.

    Examples:
        >>> tv.Study.example().simulate(estimator=tv.Bayes(prior_excesses=50)).statement["estimator_settings"]
        {'prior_excesses': 50}
    """

    name = "bayes"
    pools_upward = True

    size: tuple[float, float] = (0.5, 1.0)
    main_effect: tuple[float, float] = (0.1, 1.0)
    interaction: tuple[float, float] = (0.03, 0.3)
    cell: tuple[float, float] = (0.03, 0.7)
    root_widening: float = 10.0
    prior_groups: float = 2.0
    degrees_of_freedom: float = 6.0
    outlier_deviations: float = 4.0
    prior_excesses: float = 20.0
    excess_scale: float = 10.0
    hole_share: float = 0.25
    sum_weight: float = 8.0
    toward_median: float = 0.11
    resolving_variance: float = 200.0

    def __post_init__(self) -> None:
        closed = {"prior_excesses": (0, 1e9), "hole_share": (0, 1), "sum_weight": (1, 1e9), "toward_median": (0, 1)}
        for field in fields(self):
            value, (least, most) = np.asarray(getattr(self, field.name)), closed.get(field.name, (1e-9, 1e9))
            is_numeric = value.dtype.kind in "if" and value.shape == np.shape(field.default)  # type: ignore[arg-type]
            if not (is_numeric and np.all((least <= value) & (value <= most))):
                kind = "a pair of numbers" if isinstance(field.default, tuple) else "a number"
                raise InputError(f"Bayes: {field.name} must be {kind} from {least:g} to {most:g}, not {value}.")

    def splitter(self, study: PublicStudy, measurements: Pooled, depths: range, threads: Executor) -> Splitter:
        return _BayesSplitter(self, study, measurements, depths, threads)


class _Ordinary(NamedTuple):
    """A family with its excess taken out, and the counts expected of it before any effect."""

    family: Family
    base: Floats
    groups: Groups
    excess: Excess | None


class _BayesSplitter(Splitter):
    is_dense = True

    def __init__(
        self, settings: Bayes, study: PublicStudy, measurements: Pooled, depths: range, threads: Executor
    ) -> None:
        super().__init__(study)
        self._settings, self._tree, self._is_laplace = settings, study.tree, study.settings.privacy.is_pure
        self._prior, self._threads = Prior(study, measurements.tables), threads
        prior = ExcessPrior(
            variances=np.array([settings.size[0], settings.cell[1], settings.main_effect[0]], float),
            number=float(settings.prior_excesses),
            scale=float(settings.excess_scale),
            hole_share=float(settings.hole_share),
            is_laplace=self._is_laplace,
        )
        self._excesses = Excesses(study, measurements, depths, self._prior.sizes, prior, threads)

    def for_level(self, depth: int, families: Iterator[Family]) -> Fit:
        settings = self._settings
        by_order = np.array([settings.size, settings.main_effect, settings.interaction], float)
        defaults = np.vstack([by_order[self._prior.orders], settings.cell])
        if depth == 0:
            defaults[:, 0] *= settings.root_widening
            defaults[:-1, 1] *= settings.root_widening
            return partial(self._fit, defaults, False)
        return partial(self._fit, self.fit_variances(families, defaults), depth == self._tree.finest)

    def fit_variances(self, families: Iterator[Family], defaults: Floats) -> Floats:
        """Fit the variance components to a sample of families by empirical Bayes. The last row is the cells'."""
        sample, size = [], 0
        while size < SAMPLE_SIZE and (family := next(families, None)):
            sample.append(self._ordinary(family))
            size += sample[-1].base.size
        variances = defaults.copy()
        # A small sample can afford more steps, and a large one says more in each.
        for _ in range(int(np.clip(math.ceil(STEPS * SAMPLE_SIZE / size), 2, 3 * STEPS)) if sample else 0):
            fits = self._threads.map(partial(self._effects, variances=variances, is_sample=True), sample)
            seen, predicted = np.sum([fit.variation for fit in fits], axis=0)
            variances = refitted(variances, defaults, seen, predicted, self._settings.prior_groups)
        return variances

    def _fit(self, variances: Floats, is_finest: bool, family: Family) -> Floats:
        settings, ordinary = self._settings, self._ordinary(family)
        effects = self._effects(ordinary, variances)
        means, dispersions = effects.means, effects.dispersions
        if ordinary.excess:
            means, dispersions = ordinary.excess.added_to(means, dispersions)
        if is_finest:
            seed = self._tree.addresses(family.children).start
            means = draw_effects(means, family, ordinary.groups, effects.errors, settings.resolving_variance, seed)
        x = posterior(
            means,
            dispersions,
            family,
            is_laplace=self._is_laplace,
            outlier_deviations=settings.outlier_deviations,
            sum_weight=settings.sum_weight,
            toward_median=settings.toward_median if is_finest else 0,
            resolving_variance=settings.resolving_variance,
        )
        return x if is_plausible(x, family) else self._fall_back(x, family)

    def _ordinary(self, family: Family) -> _Ordinary:
        groups = self._prior.groups(family.cells)
        base = self._prior.base(family, groups)
        if excess := self._excesses.in_family(family, base):
            family = excess.taken_from(family)
            base = self._prior.base(family, groups)
        return _Ordinary(family, base, groups, excess)

    def _effects(self, ordinary: _Ordinary, variances: Floats, *, is_sample: bool = False) -> Effects:
        family, base, groups, _ = ordinary
        tail = float(self._settings.degrees_of_freedom)
        return fit_effects(base, family.parent, family.measured, groups, variances, tail, self._is_laplace, is_sample)

    def _fall_back(self, x: Floats, family: Family) -> Floats:
        """Try least squares, since expectation propagation can diverge where noise is tiny or enormous."""
        other = least_squares.fit(family.parent, family.measured, family.limits)
        # A parent's counts or a rule can keep every fit far from a measurement, so the other must be clearly nearer.
        if _worst_residual(x, family.measured) <= DIVERGED + _worst_residual(other, family.measured):
            return x
        self.fallbacks.add(family.children)
        return other


def is_plausible(x: Floats, family: Family) -> bool:
    return _worst_residual(x, family.measured) < DIVERGED


@kernel
def _worst_residual(x: Floats, measured: Measured) -> float:
    """Return the largest residual in standard deviations, or infinity if a count is NaN or too large to round."""
    if not (x < 2.0**44).all():
        return np.inf
    rows, noisy, precision, _ = measured
    residuals, worst = add_up_layers(x, rows, -noisy), 0.0
    for row in range(len(noisy)):
        for child in range(x.shape[1]):
            worst = max(worst, precision[row, child] * residuals[row, child] ** 2)
    return float(np.sqrt(worst))
