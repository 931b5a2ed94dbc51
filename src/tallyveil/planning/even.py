"""The split for `topdown`. A plan counts on pooling and on a prior, and does very badly without them."""

from fractions import Fraction

from tallyveil.planning.goals import is_exact
from tallyveil.study.settings import MeasureSettings
from tallyveil.study.study import Study, revised


def evenly_split(study: Study) -> Study:
    """Equal shares for the levels, up to their caps, and in each for the total, published tables and detail."""
    levels, caps, shares = study.settings.areas.levels, study.settings.plan.caps, dict[str, Fraction]()
    names = ["total", *(study.settings.publish.tables or study.settings.attributes), "detailed"]
    for level in sorted(levels, key=lambda level: caps.get(level, 1)):
        even = (1 - sum(shares.values(), Fraction(0))) / (len(levels) - len(shares))
        shares[level] = min(even, caps.get(level, even))
    measure = {}
    for level in levels:
        tables = [name for name in names if name == "detailed" or not is_exact(study, level, study.schema.table(name))]
        measure[level] = MeasureSettings(share=shares[level], tables=dict.fromkeys(tables, Fraction(1)))
    return revised(study, measure=measure)
