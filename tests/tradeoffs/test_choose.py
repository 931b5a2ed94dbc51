import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import tallyveil
from tallyveil import InputError
from tallyveil.privacy.accounting import Budget
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.randomized_response import RandomizedResponse
from tallyveil.privacy.randomness import simulation_key
from tallyveil.tradeoffs.economics.frontier import Gaussian, Geometric, Laplace, Simulated, randomized_response


def funding(**options):
    return tallyveil.choose("funding", **options)


def test_the_title_one_optimum_follows_from_the_papers_constants():
    assert (round(funding(eta=1)["epsilon"], 3), round(funding(eta=1)["rmse"])) == (2.528, 2502)
    assert (round(funding(eta=0.15)["epsilon"], 4), round(funding(eta=0.15)["rmse"], 2)) == (4.7572, 1329.47)
    assert funding()["marginal_rate_of_transformation"] == pytest.approx(funding()["willingness_to_accept"])


@pytest.mark.parametrize(("epsilon", "rmse", "each"), [(2.52, 2510, 0.71), (4.74, 1334, 0.38), (0.1, 63246, 17.87)])
def test_the_cost_at_a_given_epsilon(epsilon, rmse, each):
    result = funding(epsilon=epsilon)
    assert (round(result["rmse"]), round(result["per_student"], 2)) == (rmse, each)
    assert funding(privacy_value=result["implied_privacy_value"])["epsilon"] == pytest.approx(epsilon)


def test_the_optimum_moves_with_the_assumptions():
    assert [round(funding(loss_scale=scale)["epsilon"], 3) for scale in (0.01, 1000)] == [11.732, 0.253]
    assert [round(funding(eta=eta, noise="geometric")["epsilon"], 2) for eta in (1, 0.15)] == [2.44, 4.06]
    assert [round(funding(eta=eta)["if"]["the cost of privacy goes as e^epsilon - 1"], 2) for eta in (1, 0.15)] == [
        1.52,
        2.25,
    ]
    assert round(funding()["epsilon"] / funding()["if"]["privacy is worth ten times as much"], 2) == 2.15


def test_groups_add_up_and_each_has_its_own_wish():
    groups = [("patients", 100, 8, 0), ("planners", 10, 0, 5), ("others", 200, 1, 1)]
    result = tallyveil.choose("frontier", groups=groups, loss_scale=2, queries=30, sensitivity=3)
    best = minimize_scalar(lambda e: 1000 * e + 250 * 2 * 30 * 9 / e**2 / 2, bounds=(0.1, 50)).x
    assert result["epsilon"] == pytest.approx(best, rel=1e-4)
    assert [group["would_choose"] for group in result["groups"]] == pytest.approx([1e-6, 200, 540 ** (1 / 3)])


@pytest.mark.parametrize("frontier", [Laplace(7), Geometric(7, 2), Gaussian(7), randomized_response(100)])
@pytest.mark.parametrize("epsilon", [0.1, 1, 6])
def test_the_slope_is_that_of_the_curve(frontier, epsilon):
    step = (frontier.accuracy(epsilon * 1.001) - frontier.accuracy(epsilon * 0.999)) / (0.002 * epsilon)
    assert frontier.slope(epsilon) == pytest.approx(step, rel=1e-4)


def test_each_frontier_agrees_with_its_mechanism():
    def loss(**budget):
        (noisy,) = with_noise(
            [np.zeros((100_000, 1), np.int64)],
            [Budget(neighbours="add-remove", **budget).loss().noise()],
            simulation_key(1),
        )
        return (noisy**2).mean()

    assert loss(epsilon=1.5) == pytest.approx(-Geometric(1).accuracy(1.5), rel=0.03)
    assert loss(epsilon=0.01) == pytest.approx(
        -Laplace(1).accuracy(0.01), rel=0.03
    )  # fine steps are all but continuous
    assert loss(epsilon=1.5, delta=1e-10) == pytest.approx(-Gaussian(1).accuracy(1.5), rel=0.03)
    coins, truth = RandomizedResponse(Fraction(1, 2)), np.tile(np.arange(100) < 30, 4000)
    shares = coins.randomize(truth, simulation_key(1)).reshape(-1, 100).mean(axis=1)
    assert np.mean([(coins.estimate(share) - 0.3) ** 2 for share in shares]) == pytest.approx(0.0075, rel=0.07)


@pytest.mark.parametrize(
    ("truth", "epsilon", "accuracy"),
    [("0.1", 0.20067, -0.2475), ("0.5", 1.09861, -0.0075), ("0.9", 2.94444, -0.000586)],
)
def test_the_frontier_of_randomized_response(truth, epsilon, accuracy):
    assert round(RandomizedResponse(Fraction(truth)).epsilon, 5) == epsilon
    assert randomized_response(100).accuracy(epsilon) == pytest.approx(accuracy, rel=1e-3)


def test_its_slope_and_bend_at_two_coins():
    slope, at = randomized_response(100).slope, math.log(3)
    assert (slope(at), (slope(at + 1e-5) - slope(at - 1e-5)) / 2e-5) == pytest.approx((0.015, -0.04125))


def test_a_simulated_frontier_follows_its_runs():
    epsilons = np.geomspace(0.1, 10, 7)
    frontier = Simulated(epsilons, np.outer(14 / epsilons**2, [0.5, 1.5]))
    assert (frontier.accuracy(0.7), frontier.slope(0.7)) == pytest.approx(
        (Laplace(7).accuracy(0.7), Laplace(7).slope(0.7))
    )


@pytest.mark.parametrize(("epsilon", "belief"), [(0.1, 52.5), (math.log(3), 75), (2.52, 92.6), (4.74, 99.1)])
def test_the_bound_on_learning(epsilon, belief):
    claims = tallyveil.choose("odds", epsilon=epsilon, neighbours="add-remove")["claims"]
    assert round(claims["whether they are in the data"]["belief"], 1) == belief
    assert claims["which of two records is theirs"]["belief"] == pytest.approx(100 / (1 + math.exp(-2 * epsilon)))


@pytest.mark.parametrize("rho", [0.01, 0.5, 2.56])
def test_under_zcdp_the_bound_is_above_what_real_mechanisms_allow(rho):
    (odds,) = tallyveil.choose("odds", rho=rho)["claims"].values()
    gaussian = 100 * norm.cdf(math.sqrt(2 * rho) / 2)
    coins = 100 / (1 + math.exp(-math.sqrt(2 * rho)))
    assert max(gaussian, coins) <= odds["right_guesses"] < max(gaussian, coins) + 6
    assert (
        norm.sf(math.log(odds["belief"] / (100 - odds["belief"])), rho, math.sqrt(2 * rho))
        < odds["belief_passed"] / 100
    )


def test_the_odds_say_what_exact_tables_give_away(example):
    example.append("study.toml", '[[exact]]\nlevel = "ward"\ntable = "sex"\n')
    assert "for certain each person's ward and sex" in tallyveil.choose("odds", study=example.folder)["exact"][0]


DISTRICTS = pl.DataFrame(
    {
        "name": ["=A", "B", "C"],
        "eligible": [0, 10, 400],
        "children": [50, 100, 1000],
        "spending": [1000.0, 1000.0, 2000.5],
    }
)


def test_a_fixed_pot_moves_money_to_small_districts_and_loses_none(tmp_path):
    funding(districts=DISTRICTS, formula="fixed-pot", epsilon=0.5, runs=4000, out=tmp_path / "out.csv")
    table = pl.read_csv(tmp_path / "out.csv")
    assert table["expected_gain"].sum() == pytest.approx(0, abs=1e-6)
    assert table["expected_gain"][0] == pytest.approx(1000, rel=0.1)  # the mean of the positive part of the noise
    assert table["name"][0] == "'=A"


def test_a_district_on_the_threshold_loses_half_the_time(tmp_path):
    result = funding(districts=DISTRICTS, formula="threshold", epsilon=2, runs=4000, out=tmp_path / "out.csv")
    on_it = pl.read_csv(tmp_path / "out.csv").row(1, named=True)
    assert (on_it["chance_of_crossing"], on_it["expected_gain"]) == pytest.approx((0.5, -5000 + 250), rel=0.06)
    assert result["rmse"] == pytest.approx(result["simulated_rmse"], rel=0.01)


def test_a_simulation_on_real_districts_agrees_with_the_formula(reference_data):
    folder = reference_data / "data" / "title1"
    files = {"districts": folder / "ussd14.xls", "spending": folder / "state_per_pupil_2013_2016.csv"}
    result = funding(**files, year=2014)
    assert result["districts"] == 13_486
    assert "lacks PR" in result["notes"][0]
    assert (
        abs(result["simulated_rmse"] - result["rmse"])
        < 3 * result["simulated_rmse_standard_error"]
        < 0.005 * result["rmse"]
    )
    assert funding(**files, year=2014, formula="fixed-pot", runs=20)["epsilon"] == pytest.approx(
        result["epsilon"], rel=0.03
    )
    with pytest.raises(InputError, match="Choose one with `year=`"):
        funding(**files)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"eta": 0}, "above 0"),
        ({"epsilon": float("nan")}, "epsilon must be from"),
        ({"formula": "fixed-pot"}, "need a file of districts"),
        ({"districts": DISTRICTS.with_columns(spending=pl.lit("$5"))}, "not a number"),
        ({"districts": DISTRICTS.with_columns(name=pl.Series(["A", "B", "Total"]))}, "row 3: this is a total"),
    ],
)
def test_bad_input_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        funding(**options)


def test_a_brief_sets_options_side_by_side(example):
    result = tallyveil.choose(
        example.folder, out=example.out, epsilons=[1, 30, 3000], area="ward", per_head=10, funded={"sex": "male"}
    )
    worst, _, best = result["options"]
    assert [option["epsilon"] for option in result["options"]] == pytest.approx([1, 30, 3000])
    assert worst["money_moved"] > 50 > best["money_moved"] == 0
    assert worst["right_guesses"] < 60 < 99 < best["right_guesses"]
    assert best["everyone_confirmed_rate"] == result["unprotected"]["everyone_confirmed_rate"]
    assert (
        result["welfare"]["optimum"]
        == 1
        < 30
        < tallyveil.choose(
            example.folder, out=example.out / "cheap", epsilons=[1, 30, 3000], groups=[("all", 100, 1e-9, 1)]
        )["welfare"]["optimum"]
    )
    assert "Confidential" in (example.out / "brief.html").read_text()


def test_with_a_stand_in_the_records_are_never_opened(example, tmp_path):
    with pytest.raises(InputError, match="The stand-in is the confidential records"):
        tallyveil.choose(example.folder, out=example.out, stand_in=example.folder / "records.csv")
    (example.folder / "records.csv").rename(tmp_path / "public.csv")
    tallyveil.choose(example.folder, out=example.out, stand_in="synthetic", runs=2)
    compared = tallyveil.compare(
        example.folder, tmp_path / "c", methods="swap", epsilons=[], stand_in=tmp_path / "public.csv"
    )
    assert "Confidential" not in (example.out / "brief.html").read_text() + compared.report.read_text()


def test_the_file_of_districts_is_checked_and_never_replaced(tmp_path):
    DISTRICTS.write_csv(tmp_path / "districts.csv")
    with pytest.raises(tallyveil.InputError, match="is an input"):
        funding(districts=tmp_path / "districts.csv", out=tmp_path / "districts.csv")
    with pytest.raises(tallyveil.InputError, match="more eligible children than children"):
        funding(districts=DISTRICTS.with_columns(eligible=pl.col("children") + 1))


def test_the_attack_has_every_cell_of_the_release_whatever_is_listed_for_publication(example, tmp_path):
    def risk(name):
        result = tallyveil.choose(example.folder, out=tmp_path / name, epsilons=[1, 30, 3000], runs=2)
        return [option["everyone_confirmed_rate"] for option in result["options"]]

    example.append("study.toml", '[roles]\nknown = "age"\nsensitive = ["sex", "home"]\n')
    listed = risk("listed")
    example.edit("study.toml", 'tables = ["stage*sex"]', 'tables = ["total"]')
    assert risk("totals")[-1] == listed[-1] == 100


def test_a_brief_counts_people_once_and_every_row_and_gives_the_odds_of_a_fact(tmp_path):
    study = {
        "areas": {"levels": ["ward"]},
        "records": {"identifier": "id"},
        "attributes": {"germ": ["a", "b"]},
        "privacy": {"epsilon": 1, "neighbours": "add-remove", "max_rows": 2, "unit": "patient"},
        "measure": {"ward": {"share": 1, "tables": {"detailed": 1}}},
    }
    records = pl.DataFrame({"id": np.arange(30) // 3, "ward": "W", "germ": "a"})
    result = tallyveil.choose(study, out=tmp_path, epsilons=[1, 9, 900], areas=records[:1], records=records)
    assert result["options"][0]["right_guesses"] == pytest.approx(100 / (1 + math.exp(-2)))
    assert result["options"][-1]["finest_error"] == 10
    assert "each of 10 patients" in (tmp_path / "brief.html").read_text()


def test_runs_with_no_error_make_no_cliff_in_the_frontier():
    """The true loss is 1e6 e^(-2 (epsilon - 3)) in steps of 1e6, so three runs at epsilon 8 see none of it."""
    frontier = Simulated(np.array([1, 3, 8.0]), np.array([[5e7, 6e7, 5e7], [0, 1e6, 2e6], [0, 0, 0]]), 1e6)
    assert 1e5 < -frontier.accuracy(3.5) < 1e6
    rng = np.random.default_rng(0)
    assert np.std([math.log(-frontier.resampled(rng).accuracy(8)) for _ in range(50)]) > 1


def test_a_stand_in_for_a_draft_with_values_from_the_records_is_confidential(example):
    example.edit("study.toml", "[areas]", 'unconfirmed = ["attributes.home"]\n[areas]')
    assert "Confidential" in tallyveil.choose(example.folder, out=example.out, stand_in="synthetic", runs=2)["notice"]
