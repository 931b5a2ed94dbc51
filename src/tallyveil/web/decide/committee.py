"""The settings that a committee can change on the Decide screen, and the study that results from them."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy
from tallyveil.study.settings import PrivacySettings
from tallyveil.tradeoffs.brief import own_epsilon
from tallyveil.tradeoffs.economics.welfare import IDENTITY_THEFT
from tallyveil.tradeoffs.experiment import at_epsilon

MIDDLE = 6  # the slider's step for the study's own budget. Two steps double the epsilon.
STEPS = range(2 * MIDDLE + 1)
WEIGHTS = [Fraction(text) for text in ("1/8", "1/4", "1/2", "1", "2", "4", "8")]

Step = Annotated[int, Field(ge=STEPS[0], le=STEPS[-1])]
Price = Annotated[float, Field(ge=1e-6, le=1e12)]


class ReleaseDesign(BaseModel):
    """The settings that change a release: its budget, and the budget's split between levels."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    step: Step = MIDDLE
    planned_at: Step | None = None  # the step at which the split is planned. None keeps the study's own split
    weights: tuple[Annotated[int, Field(ge=0, lt=len(WEIGHTS))], ...] = ()  # for each level, a position in WEIGHTS

    @field_validator("weights")
    @classmethod
    def _normalised(cls, weights: tuple[int, ...]) -> tuple[int, ...]:
        """Equal weights change nothing, so they share a cache key with no weights."""
        return weights if len(set(weights)) > 1 else ()


class Values(BaseModel):
    """The stakes: the money that the counts allocate, and the prices of privacy and error."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    area: str | None = None
    funded: tuple[str, str] | None = None  # the variable and value of those who are paid for. None is everyone
    per_head: Price = 1000.0
    privacy: Price = IDENTITY_THEFT
    loss_scale: Price = 1.0


class Choice(BaseModel):
    design: ReleaseDesign = ReleaseDesign()
    values: Values = Values()
    pinned: list[ReleaseDesign] = Field([], max_length=5)


def epsilon_at(study: PublicStudy, step: int) -> float:
    epsilon = own_epsilon(study)
    return epsilon if step == MIDDLE else float(f"{epsilon * 2 ** ((step - MIDDLE) / 2):.2g}")


def at_step(study: PublicStudy, step: int) -> PublicStudy:
    is_own = step == MIDDLE and study.settings.privacy.has_budget
    return study if is_own else at_epsilon(study, epsilon_at(study, step))


def shares_of(plan: PublicStudy) -> dict[str, Fraction]:
    """Give each declared level's share of the budget. A level that the planner added counts with the one it groups."""
    shares = dict.fromkeys(plan.settings.areas.levels, Fraction(0))
    for level, measure in plan.settings.measure.items():
        shares[_declared_level(plan, level)] += measure.share
    return {level: share / sum(shares.values()) for level, share in shares.items()}


def reweighted(plan: PublicStudy, weights: tuple[int, ...], privacy: PrivacySettings) -> PublicStudy:
    levels = plan.settings.areas.levels
    if len(weights) not in (0, len(levels)):
        raise InputError("Give a weight for each level.")
    factors = {level: WEIGHTS[at] for level, at in zip(levels, weights, strict=False)}
    measure = {
        level: own.model_copy(update={"share": own.share * factors.get(_declared_level(plan, level), 1)})
        for level, own in plan.settings.measure.items()
    }
    return replace(plan, settings=plan.settings.model_copy(update={"measure": measure, "privacy": privacy}))


def _declared_level(plan: PublicStudy, level: str) -> str:
    return plan.declared_levels[plan.tree.levels.index(level)]
