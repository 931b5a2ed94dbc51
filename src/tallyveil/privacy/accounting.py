"""Budgets and sensitivities: the noise that they call for, how losses compose, and what they guarantee."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypedDict

from pydantic import ValidationError

from tallyveil.errors import InputError
from tallyveil.privacy.noise import Noise
from tallyveil.study.settings import PrivacySettings, Settings

DEFAULT_DELTA = Fraction(1, 10**10)

# The conversions below use floats. This margin is far above their rounding error, and on the safe side.
SAFETY = 1e-12


class MixedUnitsError(InputError):
    """A guarantee for each row, or each person, says nothing of a household with any number of them."""


class PrivacyUnit(NamedTuple):
    """Who or what a budget protects."""

    name: str
    identifier: str | None = None  # the column that says whose each row is


class Guarantee(TypedDict):
    """A privacy loss as it is reported. A rho also has the (epsilon, delta) that it implies."""

    definition: Literal["pure", "zcdp"]
    neighbours: Literal["replace", "add-remove"]
    rho: float | None
    epsilon: float
    delta: float


@dataclass(frozen=True)
class PrivacyLoss:
    """An exact bound on privacy loss, for given neighbours and a given unit of privacy."""

    unit: Literal["epsilon", "rho"]  # pure DP or zCDP
    amount: Fraction
    neighbours: Literal["replace", "add-remove"]
    delta: Fraction = DEFAULT_DELTA  # at which a rho is reported as an epsilon
    max_rows: int | None = None  # the most rows of one unit. With None, each row is protected by itself
    protects: PrivacyUnit | None = None  # unknown for a survey, and for entries made in ledger format 3

    @classmethod
    def declared(cls, privacy: PrivacySettings) -> PrivacyLoss:
        if privacy.rho is not None:
            amount = privacy.rho
        elif privacy.epsilon is not None:
            amount = privacy.epsilon if privacy.delta is None else rho_for(privacy.epsilon, privacy.delta)
        else:
            raise InputError(
                "give either rho or epsilon. Or give [plan] targets, for which `tallyveil plan` finds a budget."
            )
        unit: Literal["epsilon", "rho"] = "epsilon" if privacy.is_pure else "rho"
        return cls(unit, amount, privacy.neighbours, privacy.delta or DEFAULT_DELTA, privacy.max_rows)

    @classmethod
    def cap_of(cls, settings: Settings) -> PrivacyLoss | None:
        """The most that a study with a menu of queries may spend in all, in the same terms as its own budget."""
        if not settings.queries:
            return None
        privacy, cap = settings.privacy, settings.queries.cap
        own = {} if cap is None or not privacy.has_budget else {"rho" if privacy.rho else "epsilon": cap}
        return cls.declared(privacy.model_copy(update=own)).for_unit_of(settings)

    @classmethod
    def of_guarantee(cls, guarantee: Mapping[str, Any]) -> PrivacyLoss:
        """The reverse of `guarantee`, to a float's precision."""
        if guarantee["definition"] == "pure":
            return cls("epsilon", Fraction(str(guarantee["epsilon"])), guarantee["neighbours"])
        return cls("rho", Fraction(str(guarantee["rho"])), guarantee["neighbours"], Fraction(str(guarantee["delta"])))

    def for_unit_of(self, settings: Settings) -> PrivacyLoss:
        """The same amount for this study's unit of privacy, as the ledger needs it."""
        identifier = settings.records.identifier
        unit = PrivacyUnit(settings.privacy.unit.strip().casefold(), identifier and identifier.strip().casefold())
        return replace(self, max_rows=settings.privacy.max_rows, protects=unit)

    @property
    def unit_in_words(self) -> str:
        """The unit of privacy. These words are published, so they do not name the identifier's column."""
        name = self.protects.name if self.protects else "unit"
        if self.max_rows:
            return f"all of one {name}'s records"
        return f"one {name}'s record" if self.protects else "one record"

    @property
    def power(self) -> int:
        """The norm in which sensitivity is measured: L1 for pure DP, and L2 for zCDP."""
        return 1 if self.unit == "epsilon" else 2

    @property
    def table_sensitivity(self) -> int:
        """Adding a record moves one cell of a table by 1, and replacing one moves two. So it is L1, and L2 squared."""
        return 2 if self.neighbours == "replace" else 1

    @property
    def cost_of_a_cell(self) -> float:
        """The privacy loss, under the noise for one table, of moving one cell by 1."""
        return float(self.noise().exponent(1))

    @property
    def nothing(self) -> PrivacyLoss:
        """A loss of 0. Composing with it converts to this definition and these neighbours, where that is possible."""
        return self.part(Fraction(0))

    def part(self, share: Fraction) -> PrivacyLoss:
        return replace(self, amount=self.amount * share)

    def left_after(self, total: PrivacyLoss) -> Fraction:
        """What remains of this limit. It is negative if the total is larger, or cannot be compared with it."""
        return self.amount - total.amount if self._is_like(total) else Fraction(-1)

    def _is_like(self, other: PrivacyLoss) -> bool:
        return (other.unit, other.neighbours) == (self.unit, self.neighbours)

    def overspent(self, total: PrivacyLoss, name: str) -> str:
        """Why this limit refuses a charge that would make this total, or nothing if it allows it."""
        if self.left_after(total) >= 0:
            return ""
        unlike = " The one kind of guarantee cannot be converted to the other, whatever its size."
        why = "" if self._is_like(total) else unlike
        return f"This would bring the total to {total}, and {name} is {self}.{why}"

    def __str__(self) -> str:
        return f"{self.unit} {float(self.amount):.10g} ({self.neighbours} neighbours)"

    def noise(self) -> Noise:
        """The noise for each cell of one table, over areas that do not overlap."""
        return self.calibrate(self.table_sensitivity)

    def calibrate(self, sensitivity: int) -> Noise:
        """The noise for whole-number answers with this sensitivity to one row: in L1, or for zCDP in L2 squared.

        The geometric mechanism costs sensitivity / scale (Ghosh, Roughgarden and Sundararajan, 2009), and
        the discrete Gaussian sensitivity / (2 sigma^2) (Canonne, Kamath and Steinke, arXiv 2004.00010). By the triangle
        inequality, one unit's k rows move the answers at most k times as far, in either norm.
        """
        sensitivity *= (self.max_rows or 1) ** self.power
        if self.unit == "epsilon":
            return Noise.geometric(sensitivity / self.amount)
        return Noise.gaussian(sensitivity / (2 * self.amount))

    def noise_for_sums(self, low: int, high: int, groups: int) -> Noise:
        """The noise for sums, over disjoint groups, of a whole number from `low` to `high`. A record may be in none.

        A record that comes or goes moves one sum by its value. One that is replaced may also move one sum by the
        difference of two values, or leave one group and join another.
        """
        sensitivity = max(abs(low), abs(high)) ** self.power
        if self.neighbours == "replace":
            sensitivity = max((high - low) ** self.power, sensitivity * min(groups, 2))
        return self.calibrate(sensitivity)

    def guarantee_with_unit(self) -> dict[str, Any]:
        return {**self.guarantee(), "protects": self.unit_in_words}

    def guarantee(self) -> Guarantee:
        pure = self.unit == "epsilon"
        return {
            "definition": "pure" if pure else "zcdp",
            "neighbours": self.neighbours,
            "rho": None if pure else float(self.amount),
            "epsilon": float(self.amount) if pure else epsilon_for(self.amount, self.delta),
            "delta": 0.0 if pure else float(self.delta),
        }


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A privacy-loss budget: `epsilon` alone for pure DP, or `rho` or `epsilon` with `delta` for zCDP.

    Args:
        epsilon: Alone, it gives two-sided geometric noise. With `delta` it is converted to a rho.
        rho: A budget of zero-concentrated DP, which gives discrete Gaussian noise.
        delta: The delta of `epsilon`, or the one at which `rho` is reported as an epsilon (by default 1e-10).
        neighbours: "replace" or "add-remove". By default a study keeps its own.

    Raises:
        InputError: Both or neither of `epsilon` and `rho` are given, or one is out of range.

    Examples:
        >>> round(tv.Budget(rho=0.5).guarantee()["epsilon"], 2)
        6.84
    """

    epsilon: float | Fraction | None = None
    rho: float | Fraction | None = None
    delta: float | Fraction | None = None
    neighbours: str | None = None

    def __post_init__(self) -> None:
        if self.epsilon is None and self.rho is None:
            raise InputError("Give a budget: either rho or epsilon.")
        self.within(PrivacySettings())

    def within(self, privacy: PrivacySettings) -> PrivacySettings:
        """A study's `[privacy]` with this budget in place of its own. The unit of privacy stays."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        try:
            return PrivacySettings.model_validate(privacy.model_dump(exclude={"epsilon", "rho", "delta"}) | given)
        except ValidationError as error:
            detail = error.errors()[0]
            name = "".join(map(str, detail["loc"])) or "The budget"
            raise InputError(f"{name}: {detail['msg'].removeprefix('Value error, ')}.") from None

    def loss(self, privacy: PrivacySettings | None = None) -> PrivacyLoss:
        """The loss that the budget allows, under a study's `[privacy]` or else the defaults."""
        return PrivacyLoss.declared(self.within(privacy or PrivacySettings()))

    def guarantee(self) -> Guarantee:
        """The budget as a statement reports it."""
        return self.loss().guarantee()

    def __repr__(self) -> str:
        return f"Budget({', '.join(f'{name}={value!r}' for name, value in asdict(self).items() if value is not None)})"


def compose(budgets: Sequence[PrivacyLoss], times: Sequence[int] | None = None) -> PrivacyLoss:
    """What several releases of one data set guarantee together, reported at the last one's delta.

    Each counts once, or so many `times`. A replacement is a removal and an addition, which doubles an epsilon and
    quadruples a rho. Pure epsilon-DP implies (epsilon^2 / 2)-zCDP (Bun and Steinke, arXiv 1605.02065). Neither
    conversion holds the other way.
    """
    if not _have_one_unit(budgets):
        units = dict.fromkeys(
            each.unit_in_words + (f" (by {each.protects.identifier})" if each.protects and each.max_rows else "")
            for each in budgets
        )
        raise MixedUnitsError(
            f"This data set's budgets protect different units: {'; '.join(units)}. They cannot be added up, so no cap "
            "or approval can be shown to hold. Keep to one unit, identifier and max_rows."
        )
    total = replace(
        budgets[-1],
        protects=next((budget.protects for budget in budgets if budget.protects), None),
        unit="rho" if any(budget.unit == "rho" for budget in budgets) else "epsilon",
        neighbours="replace" if any(budget.neighbours == "replace" for budget in budgets) else "add-remove",
    )

    def converted(budget: PrivacyLoss) -> Fraction:
        steps = 1 if budget.neighbours == total.neighbours else 2
        if budget.unit == "rho":
            return budget.amount * steps**2
        return budget.amount * steps if total.unit == "epsilon" else (budget.amount * steps) ** 2 / 2

    repeated = zip(budgets, times or [1] * len(budgets), strict=True)
    return replace(total, amount=sum((converted(budget) * number for budget, number in repeated), Fraction(0)))


def totals_by_unit(budgets: Sequence[PrivacyLoss]) -> list[PrivacyLoss]:
    """One total for each unit of privacy, since budgets for different units are never added."""
    # Budgets for single rows compose, whether or not their unit was recorded.
    if budgets and _have_one_unit(budgets) and not budgets[0].max_rows:
        return [compose(budgets)]
    groups = defaultdict(list)
    for budget in budgets:
        groups[budget.protects or budget.max_rows, budget.max_rows is None].append(budget)
    return [compose(group) for group in groups.values()]


def _have_one_unit(budgets: Sequence[PrivacyLoss]) -> bool:
    """Whether the budgets protect the same unit. Where one is unknown, the caps on the rows must be equal."""
    units, caps = {budget.protects for budget in budgets}, {budget.max_rows for budget in budgets}
    return len(units - {None}) <= 1 and len(caps if None in units else {cap is None for cap in caps}) <= 1


def epsilon_for(rho: Fraction, delta: Fraction) -> float:
    """The tight conversion of rho-zCDP to (epsilon, delta)-DP (Canonne, Kamath and Steinke, arXiv 2004.00010).

    epsilon = min over a > 1 of  a rho + ln(1 - 1/a) + (ln(1/delta) - ln a) / (a - 1).
    Every a gives a true bound. The least is where rho (a - 1)^2 = ln(1/delta) - ln a.
    """
    if not rho:
        return 0.0
    size, surprise = float(rho), -math.log(delta)
    excess = _largest(lambda excess: size * excess**2 <= surprise - math.log1p(excess))  # a - 1
    terms = ((1 + excess) * size, -math.log1p(1 / excess), surprise / excess, -math.log1p(excess) / excess)
    return max(0.0, sum(terms) + SAFETY * sum(map(abs, terms)))


def rho_for(epsilon: Fraction, delta: Fraction) -> Fraction:
    """The largest rho that gives (epsilon, delta)-DP, rounded down to ten digits."""
    rho = Fraction(_largest(lambda rho: epsilon_for(Fraction(rho), delta) <= epsilon))
    grid = Fraction(10) ** (math.floor(math.log10(rho)) - 9)
    return rho // grid * grid


def _largest(holds: Callable[[float], bool]) -> float:
    """The largest positive number for which a condition holds, if it holds for all smaller ones."""
    low, high = 1e-100, 1e100
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
