import inspect
import math
from fractions import Fraction
from typing import get_args, get_overloads

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.privacy.randomized_response import RandomizedResponse
from tallyveil.privacy.randomness import simulation_key
from tallyveil.queries import survey

ANSWERS = pl.DataFrame({"id": range(200), "cheated": ["Yes"] * 60 + ["no"] * 140, "secret": "s"})


def test_each_design_has_its_epsilon():
    assert tallyveil.survey("design")["epsilon"] == pytest.approx(math.log(3), rel=1e-15)
    assert tallyveil.survey("design", chance="4/5")["epsilon"] == pytest.approx(math.log(4))
    assert tallyveil.survey("design", chance=0.5, harmless=0.9)["epsilon"] == pytest.approx(math.log(11))
    assert 0.7 - 1e-8 < tallyveil.survey("design", epsilon=0.7, harmless=0.2)["epsilon"] <= 0.7


@pytest.mark.parametrize("overload", get_overloads(survey.survey))
def test_each_overload_has_the_keywords_and_the_result_of_its_step(overload, tmp_path):
    signature = inspect.signature(overload)
    first, *declared, _ = signature.parameters.values()
    (step,) = get_args(first.annotation)
    assert declared == list(inspect.signature(getattr(survey, step)).parameters.values())[1:]
    given = {"source": ANSWERS, "column": "cheated", "out": tmp_path / "a.csv"}
    result = tallyveil.survey(step, **{name: value for name, value in given.items() if name in signature.parameters})
    assert result.keys() == signature.return_annotation.__required_keys__


def test_the_sample_and_the_bias_are_as_worked_by_hand():
    result = tallyveil.survey("design", margin=0.05, share=0.5, people=30, ignoring=0.2)
    assert (result["people_needed"], result["people_needed_if_asked_directly"]) == (1537, 385)
    assert result["standard_error"] == pytest.approx(1 / math.sqrt(30))
    biases = tallyveil.survey("design", share=0.1, ignoring=0.2)["bias_if_they"]
    assert list(biases.values()) == pytest.approx([-0.12, -0.08, 0.28])


def test_answers_are_randomized_at_the_stated_chances():
    rule, truth = RandomizedResponse(Fraction(2, 7), Fraction(1, 3)), np.arange(400_001) % 2 == 0
    said = rule.randomize(truth, simulation_key(0))
    assert (said[truth].mean(), said[~truth].mean()) == pytest.approx((11 / 21, 5 / 21), abs=0.004)
    assert math.log(said[truth].mean() / said[~truth].mean()) == pytest.approx(rule.epsilon, abs=0.02)


def test_intervals_cover_the_truth():
    rng, rule, hits = np.random.default_rng(0), RandomizedResponse(Fraction(1, 2)), 0
    for seed in range(300):
        said = pl.DataFrame({"a": rule.randomize(rng.random(200) < 0.2, simulation_key(seed))})
        result = tallyveil.survey("estimate", said, column="a", confidence=0.8)
        hits += result["low"] <= 0.2 <= result["high"]
    assert 0.77 < hits / 300 < 0.92


def test_only_the_chosen_columns_are_written_and_a_second_time_needs_a_flag(tmp_path):
    tallyveil.survey("randomize", ANSWERS, column="cheated", keep="id", out=tmp_path / "a.csv")
    written = pl.read_csv(tmp_path / "a.csv")
    assert written.columns == ["id", "cheated"]
    written = written.sort("id")
    assert 20 < (written["cheated"] != ANSWERS["cheated"].str.to_lowercase()).sum() < 85
    with pytest.raises(InputError, match="again=True"):
        tallyveil.survey("randomize", ANSWERS, column="cheated", out=tmp_path / "b.csv")
    with pytest.raises(InputError, match="again=True"):
        tallyveil.survey("randomize", ANSWERS.reverse(), column="cheated", keep="id", out=tmp_path / "b.csv")
    assert not (tmp_path / "b.csv").exists()
    tallyveil.survey("randomize", ANSWERS, column="cheated", out=tmp_path / "b.csv", again=True)


def test_the_order_of_the_rows_says_nothing_of_the_answers(tmp_path):
    ordered = pl.DataFrame({"ill": ["yes"] * 500 + ["no"] * 500})
    tallyveil.survey("randomize", ordered, column="ill", epsilon=20, out=tmp_path / "a.csv")
    said = pl.read_csv(tmp_path / "a.csv")["ill"] == "yes"
    assert said.sum() == 500
    assert 215 < said[:500].sum() < 285
    with pytest.raises(InputError, match="again=True"):
        tallyveil.survey("randomize", ordered.sample(1000, shuffle=True, seed=0), column="ill", out=tmp_path / "b.csv")


@pytest.mark.parametrize(
    ("answers", "options", "said"),
    [
        (ANSWERS, {"keep": ["Cheated"]}, "cannot be kept"),
        (ANSWERS, {"chance": 0.4}, "above 0.5 and below 1"),
        (ANSWERS, {"chance": 0.9, "harmless": 1}, "below 1"),
        (ANSWERS, {"out": "taken.csv"}, "cannot be written"),
        (ANSWERS.with_columns(cheated=pl.lit("maybe")), {}, "must be yes or no"),
    ],
)
def test_bad_input_spends_nothing(tmp_path, monkeypatch, ledger_path, answers, options, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.csv").write_text("mine")
    with pytest.raises(InputError, match=said):
        tallyveil.survey("randomize", answers, **{"column": "cheated", "out": "new.csv", **options})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_file_saved_again_in_another_order_is_still_known(example, tmp_path):
    records = pl.read_csv(example.folder / "records.csv", infer_schema=False).with_columns(
        ill=pl.Series(list("ynnyyn"))
    )
    records.write_csv(example.folder / "records.csv")
    tallyveil.ledger("approve", example.folder, by="the board", epsilon=1.5)
    asked = {"column": "ill", "epsilon": 1, "again": True}
    tallyveil.survey("randomize", records.sort("ill"), out=tmp_path / "first.csv", **asked)
    with pytest.raises(InputError, match=r"total to epsilon (2|1.99)"):
        tallyveil.survey("randomize", records.select(records.columns[::-1]), out=tmp_path / "second.csv", **asked)
