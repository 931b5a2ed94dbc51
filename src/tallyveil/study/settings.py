"""The sections of a study file, with their keys and types. `validation.py` checks what the names refer to."""

import re
from operator import is_none
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from tallyveil.study.fields import (
    Amount,
    Code,
    KnownKeys,
    Labels,
    Multiple,
    Names,
    Number,
    Value,
    Values,
    Where,
    in_range,
)

STUDY_FORMAT = 1
WEIGHT = r"(?i)weight|wgt|^wt|wt$"  # matches the name of a column of survey weights
MISSING = (  # matches the label of a missing value
    r"(?i)\b(unknown|missing|refused|n/a|no answer"
    r"|(not|don't|do not) (known?|stated|given|recorded|reported|applicable))\b"
)
NO_WEIGHTS = (
    "Survey weights cannot be used. A weighted person moves a count by their weight, and weights are fitted to other "
    "people's answers, so the noise would hide nobody. Release unweighted counts"
)
PATHS = (("areas", "file"), ("records", "file"), ("measurements", "file"), ("link", "release"))


class Section(KnownKeys, BaseModel):  # ruff must see BaseModel here to know that defaults are copied
    """An immutable section of a study file, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True)


class AreaSettings(Section):
    """`[areas]`: the public list of areas, with its nested levels and its overlays."""

    file: str | None = None
    levels: list[str] = Field(min_length=1)
    overlays: list[str] = []
    size: str | None = None
    digits: int | None = Field(None, ge=1, le=100)
    uneven: bool = False


class DerivedSettings(Section):
    """`[derived]`: a column of the areas that is computed from another column."""

    of: str
    prefix: int | None = Field(None, ge=1)
    filled: str | None = Field(None, min_length=1)
    blank: str | None = Field(None, min_length=1)

    def model_post_init(self, _: object) -> None:
        if self.prefix and self.filled:
            raise ValueError("give either prefix or filled")


class RecordSettings(Section):
    """`[records]`: the confidential file, its special columns, and its name in the ledger."""

    file: str | None = None
    count: str | None = None
    identifier: str | None = None
    key: str | None = None
    dataset: str | None = None
    distinct_from: Names = []
    edition: Value | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_weights(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(re.search(WEIGHT, str(name)) for name in (*given, given.get("count"))):
            raise ValueError(NO_WEIGHTS)
        return given

    def model_post_init(self, _: object) -> None:
        if self.count and self.identifier:
            raise ValueError("give either count or identifier, since a row with a count is several people's")


class ColumnSettings(Section):
    """`[columns]`: how a column of the records maps to an attribute or to the finest level."""

    heading: str | None = Field(default=None, min_length=1)
    codes: dict[Code, Value] = {}
    edges: list[Number] = []
    most: Number | None = None
    other: Value | None = None

    def model_post_init(self, _: object) -> None:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("edges must rise")
        if self.most is not None and (not self.edges or self.most < self.edges[-1]):
            raise ValueError("most goes with edges, and ends the last bin")


class MeasurementSettings(Section):
    """`[measurements]`: stored noisy measurements, which take the place of records."""

    file: str | None = None


class RecodeSettings(Section):
    """`[recodes]`: a coarser version of an attribute, made of named groups or numeric bins."""

    of: str
    groups: dict[str, Values] | None = None
    rest: Value | None = None
    starts: list[int] | None = Field(None, min_length=1)

    def model_post_init(self, _: object) -> None:
        if (self.groups is None) == (self.starts is None) or (self.starts and self.rest is not None):
            raise ValueError("give either groups (with rest, if you like) or starts")
        if self.starts and self.starts != sorted(set(self.starts)):
            raise ValueError("starts must rise")


class PrivacySettings(Section):
    """`[privacy]`: the budget, the definition of neighbours and the unit of privacy."""

    rho: Amount | None = None
    epsilon: Amount | None = None
    delta: Amount | None = None
    neighbours: Literal["replace", "add-remove"] = "replace"
    unit: str = Field(default="person", min_length=1)
    max_rows: int | None = Field(default=None, strict=True, ge=1, le=10_000)  # the contribution cap for one unit

    @property
    def has_one_row_each(self) -> bool:
        return (self.max_rows or 1) == 1

    @property
    def units(self) -> str:
        """The plural noun for what the tables count."""
        return self.plural if self.has_one_row_each else "records"

    @property
    def plural(self) -> str:
        return "people" if self.unit == "person" else f"{self.unit}s"

    @property
    def has_budget(self) -> bool:
        return self.rho is not None or self.epsilon is not None

    @property
    def is_pure(self) -> bool:
        return self.epsilon is not None and self.delta is None

    def model_post_init(self, _: object) -> None:
        if self.rho is not None and self.epsilon is not None:
            raise ValueError("give either rho or epsilon")
        if self.has_budget:
            in_range(float(self.rho or self.epsilon or 0), "the budget")
        if self.delta is not None and not 1e-300 <= self.delta < 1:
            raise ValueError("delta must be above 0 and below 1. For pure DP, give epsilon alone")


class ExactSettings(Section):
    """`[[exact]]`: an invariant, which is a table that is published without noise at one level."""

    level: str
    table: str


class ImpossibleSettings(Section):
    """`[[impossible]]`: structural zeros, which are cells that nobody can be in."""

    where: Where = Field(min_length=1)


class BoundSettings(Section):
    """`[[bounds]]`: public limits on the count of some cells in each finest area."""

    where: Where = {}
    per: str | None = None
    min: Multiple = 0
    max: Multiple | None = None
    soft: bool = False

    def model_post_init(self, _: object) -> None:
        if self.max is not None and self.min > self.max:
            raise ValueError(f"the rule contradicts itself: min is {self.min} but max is {self.max}")


class LinkedBoundSettings(Section):
    """`[[link.bounds]]`: a limit on the count of `where`, set by an earlier release's count of `per`."""

    where: Where = {}
    per: Where = {}


class LinkSettings(Section):
    """`[link]`: an earlier release with which this one must be consistent."""

    release: str | None = None
    same: str | None = None
    bounds: list[LinkedBoundSettings] = []

    @property
    def binds(self) -> bool:
        return bool(self.same or self.bounds)


class TopDownSettings(Section):
    """`[topdown]`: the order in which the TopDown estimator fits and rounds."""

    totals_first: bool = True
    rounding: list[str] | Literal["cells"] | None = None


class PublishSettings(Section):
    """`[publish]`: the tables and kinds of area that will be published, and their weights in planning."""

    tables: list[str] = []
    areas: list[str] = []
    weights: dict[str, Amount] = {}


class TargetSettings(Section):
    """`[[plan.targets]]`: the accuracy that one table must reach in one kind of area."""

    area: str
    table: str
    # An unfinished release stores a digest of its settings. Unset keys are left out, so that older digests still match.
    error: Amount | None = Field(default=None, exclude_if=is_none)
    detectable: int | None = Field(default=None, ge=1, le=10**12, exclude_if=is_none)

    def model_post_init(self, _: object) -> None:
        if self.error is None and self.detectable is None:
            raise ValueError("give error, detectable or both")
        if self.error == 0:
            raise ValueError("error must be above 0. For no error at all, use [[exact]]")


class PlanSettings(Section):
    """`[plan]`: public hints, limits and accuracy targets for the planner."""

    people: int | None = Field(default=None, ge=1, le=10**9)
    part: int | None = Field(default=None, ge=1)
    caps: dict[str, Amount] = {}
    targets: list[TargetSettings] = []


class RegroupSettings(Section):
    """`[regroup]`: an added level of the hierarchy, which groups sibling areas."""

    of: str
    by: list[str] = []
    having: list[str] = []
    most: int | None = Field(default=None, ge=2)
    root_plus: int | None = Field(default=None, ge=1, le=10**9)


class RoleSettings(Section):
    """`[roles]`: what the attributes and columns mean to reports, attacks and protections."""

    ordered: Names = []
    sex: str | None = None
    group: str | None = None
    known: Names = []
    sensitive: Names = []
    household: str | None = None
    children: Where = {}
    in_households: Where = {}
    occupied: Where = {}
    names: dict[str, str] = {}


class MeasureSettings(Section):
    """`[measure]`: one level's share of the budget, and how its tables split that share."""

    share: Amount
    tables: dict[str, Amount] = {}
    pass_on: bool = False

    def model_post_init(self, _: object) -> None:
        if self.share and not any(self.tables.values()):
            raise ValueError("a level with a share needs a table with a weight above 0")


class ParameterSettings(Section):
    """A formula's parameter, with its default and its allowed range."""

    default: Number
    low: Number
    high: Number

    def model_post_init(self, _: object) -> None:
        if not self.low <= self.default <= self.high:
            raise ValueError("the default must lie from low to high")


class FormulaSettings(ParameterSettings):
    """`[queries.formulas]`: a number that is computed for each record, with its bounds and parameters."""

    value: str = Field(max_length=2000)
    grid: Amount | None = None
    parameters: dict[str, ParameterSettings] = {}


class QuerySettings(Section):
    """`[queries]`: what analysts may ask, and the cap on the budget that they spend."""

    cap: Annotated[Amount, AfterValidator(in_range)] | None = None
    tables: list[str] = []
    areas: list[str] = []
    numbers: list[str] = []
    missing: list[str] = []
    formulas: dict[str, FormulaSettings] = {}


class Settings(Section):
    """A whole study file."""

    format: int = STUDY_FORMAT
    extends: None = None  # `open_document` has already merged the preset in
    title: str | None = None
    unconfirmed: list[str] = []
    areas: AreaSettings
    derived: dict[str, DerivedSettings] = {}
    records: RecordSettings = RecordSettings()
    columns: dict[str, ColumnSettings] = {}
    measurements: MeasurementSettings = MeasurementSettings()
    attributes: dict[str, Labels] = Field(min_length=1)
    recodes: dict[str, RecodeSettings] = {}
    privacy: PrivacySettings = PrivacySettings()
    exact: list[ExactSettings] = []
    impossible: list[ImpossibleSettings] = []
    bounds: list[BoundSettings] = []
    link: LinkSettings = LinkSettings()
    publish: PublishSettings = PublishSettings()
    roles: RoleSettings = RoleSettings()
    plan: PlanSettings = PlanSettings()
    regroup: dict[str, RegroupSettings] = {}
    measure: dict[str, MeasureSettings] = {}
    topdown: TopDownSettings = TopDownSettings()
    queries: QuerySettings | None = None

    def as_written(self) -> dict[str, Any]:
        """Return the settings as the content of a study file."""
        written = {"format": STUDY_FORMAT, **self.model_dump(mode="json", exclude_defaults=True)}
        written["privacy"] = {**written.get("privacy", {}), "neighbours": self.privacy.neighbours}
        return written
