"""An outside audit: can the outputs on two neighbouring data sets be told apart better than epsilon allows?

Each area, or respondent, is a trial of its own: its noise is independent, and in the second data set every one has a
neighbour's difference. Keys are seeded, and otherwise the path is that of a real release.
"""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta

import tallyveil
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomized_response import RandomizedResponse

EPSILON, TRIALS, DOUBT = 1.0, 6000, 1e-6
AREAS = pl.DataFrame({"area": np.arange(TRIALS).astype(str)})


@pytest.fixture(params=[False, True], ids=["as it is", "with the noise halved"])
def is_halved(request, monkeypatch):
    if request.param:
        geometric, randomize = Noise.geometric, RandomizedResponse.randomize
        monkeypatch.setattr(Noise, "geometric", lambda scale: geometric(scale / 2))
        monkeypatch.setattr(
            RandomizedResponse,
            "randomize",
            lambda rule, *rest: randomize(replace(rule, truth=(1 + rule.truth) / 2), *rest),
        )
    return request.param


def proven_loss(without, with_them):
    """A lower confidence bound on epsilon, from the best threshold in either direction."""
    cuts = np.unique(np.quantile(np.r_[without, with_them], np.linspace(0.01, 0.99, 50), method="lower"))[:, None]
    often = np.r_[(with_them >= cuts).sum(axis=1), (without <= cuts).sum(axis=1)]
    seldom = np.r_[(without >= cuts).sum(axis=1), (with_them <= cuts).sum(axis=1)]
    low, high = beta.ppf(DOUBT, often, TRIALS - often + 1), beta.isf(DOUBT, seldom + 1, TRIALS - seldom)
    return np.log(np.nanmax(low / high))


def assert_claim_is_tested(outputs, is_halved):
    loss = proven_loss(*outputs)
    assert loss > EPSILON if is_halved else EPSILON / 3 < loss <= EPSILON


def study(side, neighbours, rows):
    identified = {"identifier": "id"} if rows > 1 else {}
    return {
        "title": side,
        "areas": {"levels": ["area"]},
        "records": {**identified, "distinct_from": ["with", "without"]},
        "attributes": {"ill": ["no", "yes"]},
        "privacy": {"epsilon": EPSILON, "neighbours": neighbours, **({"max_rows": rows} if identified else {})},
        "measure": {"area": {"share": 1, "tables": {"detailed": 1}}},
        "queries": {
            "areas": ["area"],
            "numbers": ["cost"],
            "formulas": {"bill": {"value": "cost", "low": 0, "high": 50, "default": 0}},
        },
    }


def records(side, neighbours, rows):
    """In each area: forty rows of others, and one person with more rows and a greater cost than the study allows."""
    others = AREAS.join(pl.DataFrame({"ill": ["no", "yes"] * 20, "cost": 7}), how="cross")
    others = others.with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    own = pl.DataFrame({"ill": ["yes" if side == "with" else "no"] * (1 if rows == 1 else 2 * rows), "cost": 10**6})
    target = AREAS.join(own, how="cross").with_columns(id="target " + pl.col("area"))
    return others if (side, neighbours) == ("without", "add-remove") else pl.concat([others, target])


@pytest.mark.parametrize(("neighbours", "rows"), [("replace", 1), ("add-remove", 3)])
def test_a_release(neighbours, rows, is_halved, tmp_path):
    outputs = []
    for side in ("without", "with"):
        given = {"areas": AREAS, "records": records(side, neighbours, rows)}
        released = tallyveil.release(
            study(side, neighbours, rows), tmp_path / side, estimator="least-squares", measurements=True, **given
        )
        noisy = pl.read_parquet(released.folder / "measurements").filter(pl.col("noise_variance") > 0)
        no, yes = (noisy.filter(pl.col("ill") == value)["noisy_count"].to_numpy() for value in ("no", "yes"))
        outputs.append(np.clip(yes, 20, 21) - np.clip(no, 20, 21) if neighbours == "replace" else yes)
    assert_claim_is_tested(outputs, is_halved)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_query(rows, is_halved):
    asked = {"statistic": "sum", "formula": "bill", "area": "area", "epsilon": EPSILON, "areas": AREAS}
    answers = (
        tallyveil.query(study(side, "add-remove", rows), records=records(side, "add-remove", rows), **asked)
        for side in ("without", "with")
    )
    assert_claim_is_tested([answer.table["estimate"].to_numpy() for answer in answers], is_halved)


def test_a_survey(is_halved, tmp_path):
    for said in ("no", "yes"):
        answers = pl.DataFrame({"ill": [said] * TRIALS})
        tallyveil.survey("randomize", answers, column="ill", epsilon=EPSILON, out=tmp_path / f"{said}.csv")
    outputs = [1 * (pl.read_csv(tmp_path / f"{said}.csv")["ill"] == "yes").to_numpy() for said in ("no", "yes")]
    assert_claim_is_tested(outputs, is_halved)
