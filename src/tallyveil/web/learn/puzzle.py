"""The lesson on reconstruction: a block of seven people is rebuilt from its table, and then protected.

The block is that of Garfinkel, Abowd and Martindale (doi:10.1145/3287287).
"""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.arrays import Histograms
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.disclosure.tables.parsing import read_published
from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.planning.simulation import simulate
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.public import PublicStudy, load_study, revised
from tallyveil.study.settings import MeasureSettings, PrivacySettings
from tallyveil.web.odds import odds_of

FOLDER = Path(__file__).with_name("seven-people")
EPSILONS, DRAWS = [0.5, 1, 2, 4, 8, 12, 16], 12
FEWEST_SHOWN = 3  # the table hides a smaller group
OLDEST, SOLVER_SECONDS = 100, 600
GROUPS: dict[str, dict[str, str]] = {
    "Everyone": {},
    "Female": {"sex": "female"},
    "Male": {"sex": "male"},
    "Black": {"race": "Black"},
    "White": {"race": "White"},
    "Married": {"status": "married"},
    "Black and female": {"sex": "female", "race": "Black"},
}
STATISTICS = ("count", "median", "mean")
# Each clue gives one person's age, counting from the youngest, once a group's statistic matches the table's.
CLUES = [
    (2, "Female", "mean"),
    (6, "Black", "mean"),
    (1, "Male", "mean"),
    (5, "Black", "median"),
    (0, "Black and female", "mean"),
]

Person = dict[str, Any]


def puzzle() -> dict[str, Any]:
    study = load_study(FOLDER)
    published = read_published(FOLDER / "table.csv", study, PublisherRules(), None)
    truth = reconstruct(published, 1, 0, SOLVER_SECONDS).records
    people = _people(study, truth)
    return {
        "people": people,
        "table": _table(people),
        "clues": [_clue(people, *clue) for clue in CLUES],
        "budgets": [_protected(study, truth, epsilon) for epsilon in EPSILONS],
    }


def _people(study: PublicStudy, counts: Histograms) -> list[Person]:
    rows = study.as_frame(counts).drop("block").to_dicts()
    return [
        {name: value for name, value in row.items() if name != "count"} for row in rows for _ in range(row["count"])
    ]


def _row(people: list[Person], group: str) -> dict[str, str]:
    ages = [person["age"] for person in people if GROUPS[group].items() <= person.items()]
    if len(ages) < FEWEST_SHOWN:
        return dict.fromkeys(STATISTICS, "hidden")
    figures = (len(ages), float(np.median(ages)), float(np.mean(ages)))
    return {name: f"{round(figure, 1):g}" for name, figure in zip(STATISTICS, figures, strict=True)}


def _table(people: list[Person]) -> list[list[str]]:
    return [[group, *_row(people, group).values()] for group in GROUPS]


def _clue(people: list[Person], who: int, group: str, statistic: str) -> dict[str, Any]:
    def at(age: int) -> str:
        return _row([*people[:who], {**people[who], "age": age}, *people[who + 1 :]], group)[statistic]

    return {
        "who": who,
        "cell": [list(GROUPS).index(group), 1 + STATISTICS.index(statistic)],
        "target": _row(people, group)[statistic],
        "values": [at(age) for age in range(OLDEST + 1)],
    }


def _protected(study: PublicStudy, truth: Histograms, epsilon: float) -> dict[str, Any]:
    """Simulate releases. Each table is made from the protected people, so no solver could recover more than them."""
    privacy = PrivacySettings(epsilon=Fraction(epsilon))
    measure = {"block": MeasureSettings(share=Fraction(1), tables={"detailed": Fraction(1)})}
    plan, real, draws = revised(study, privacy=privacy, measure=measure), _people(study, truth), []
    for seed in range(DRAWS):
        people = _people(study, simulate(plan, truth, ESTIMATORS["topdown"], seed))
        marked = [
            {**person, "is_real": person in real and person not in people[:at]} for at, person in enumerate(people)
        ]
        draws.append({"table": _table(people), "people": marked, "real": sum(each["is_real"] for each in marked)})
    return {
        **odds_of(PrivacyLoss.declared(privacy)),
        "draws": draws,
        "usually": f"{np.mean([d['real'] for d in draws]):.1f}",
    }
