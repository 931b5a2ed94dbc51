from fractions import Fraction

import opendp.prelude as dp
import pytest

import tallyveil
from tallyveil.privacy.accounting import PrivacyLoss, compose, epsilon_for, rho_for
from tallyveil.privacy.noise import Noise

dp.enable_features("contrib")
DELTA = Fraction(1, 10**10)


def test_the_2020_budgets_convert_to_their_published_epsilons():
    assert round(epsilon_for(Fraction("2.556226"), DELTA), 2) == 17.14
    assert round(epsilon_for(Fraction(11417641, 152349649), DELTA), 2) == 2.47


@pytest.mark.parametrize("rho", [1e-6, 0.01, 1, 50])
@pytest.mark.parametrize("delta", [1e-12, 1e-5])
def test_the_conversion_agrees_with_opendp(rho, delta):
    gaussian = dp.m.make_gaussian(dp.atom_domain(T=int), dp.absolute_distance(T=int), (2 * rho) ** -0.5)
    theirs = dp.c.make_zCDP_to_approxDP(gaussian).map(1).epsilon(delta)
    assert epsilon_for(Fraction(rho), Fraction(delta)) == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize("epsilon", ["0.001", "1", "17.14", "1e6"])
def test_an_epsilon_with_a_delta_buys_the_largest_rho_that_keeps_it(epsilon):
    rho = rho_for(Fraction(epsilon), DELTA)
    assert epsilon_for(rho, DELTA) <= Fraction(epsilon) < epsilon_for(rho * Fraction("1.000001"), DELTA)


@pytest.mark.parametrize(("neighbours", "cells_moved"), [("replace", 2), ("add-remove", 1)])
def test_opendp_charges_what_we_paid_for_the_noise(neighbours, cells_moved):
    counts = dp.vector_domain(dp.atom_domain(T=int))
    geometric = PrivacyLoss("epsilon", Fraction(3, 10), neighbours).noise()
    laplace = dp.m.make_laplace(counts, dp.l1_distance(T=int), float(1 / geometric.linear))
    assert laplace.map(cells_moved) == pytest.approx(0.3)
    sigma = float(1 / (2 * PrivacyLoss("rho", Fraction(3, 10), neighbours).noise().quadratic)) ** 0.5
    assert dp.m.make_gaussian(counts, dp.l2_distance(T=float), sigma).map(cells_moved**0.5) == pytest.approx(0.3)


def test_variances_match_the_bureaus_settings():
    assert PrivacyLoss("epsilon", Fraction("0.048"), "replace").noise().variance == pytest.approx(3472.06, abs=0.005)
    share = Fraction(165, 4099) * Fraction(3945, 4097)
    block = PrivacyLoss("rho", Fraction(293764, 114921), "replace").part(share)
    assert block.noise().variance == pytest.approx(10.093, abs=0.0005)
    assert Noise.gaussian(Fraction(1, 10)).variance == pytest.approx(0.013297, abs=1e-6)


def test_charges_are_converted_before_they_are_added():
    pure, weak = PrivacyLoss("epsilon", Fraction(1), "replace"), PrivacyLoss("epsilon", Fraction(1), "add-remove")
    assert compose([weak, weak]) == PrivacyLoss("epsilon", Fraction(2), "add-remove")
    assert compose([weak, pure]) == PrivacyLoss("epsilon", Fraction(3), "replace")
    assert compose([PrivacyLoss("rho", Fraction(1), "add-remove"), pure]) == PrivacyLoss(
        "rho", Fraction(9, 2), "replace"
    )
    assert compose([weak, PrivacyLoss("rho", Fraction(1), "replace")]) == PrivacyLoss("rho", Fraction(3), "replace")


def test_budget_splits_by_level_table_and_attribute_without_the_records(example):
    (example.folder / "records.csv").unlink()
    example.unplanned().append("study.toml", '[measure.town]\nshare = "1/4"\ntables = { "stage*sex" = 1, total = 3 }\n')
    example.append("study.toml", "[measure.block]\nshare = 0.75\ntables = { detailed = 2 }\n")
    result = tallyveil.budget(example)
    assert (result["rho"], result["delta"], result["neighbours"]) == (0.5, 1e-10, "replace")
    assert [level["share"] for level in result["levels"].values()] == [0.25, 0, 0.75]
    total = result["levels"]["town"]["tables"]["total"]
    assert total == {"cells": 1, "share": 3 / 16, "budget": 3 / 32, "variance": pytest.approx(32 / 3)}
    assert {name: part["share"] for name, part in result["attributes"].items()} == {
        "home": 12 / 16,
        "age": 13 / 16,
        "sex": 13 / 16,
    }
    assert result["within"]["ward"]["rho"] == 0.375


def test_pure_and_approximate_budgets(example):
    example.edit("study.toml", "rho = 0.5", 'epsilon = 2\nneighbours = "add-remove"')
    pure = tallyveil.budget(example)
    assert (pure["rho"], pure["epsilon"], pure["delta"], pure["distribution"]) == (None, 2, 0, "two-sided geometric")
    assert pure["attributes"]["home"]["epsilon"] == pytest.approx(2 * 2 / 3)  # a removal and an addition
    approximate = tallyveil.budget(example.edit("study.toml", "epsilon = 2", "epsilon = 2\ndelta = 1e-6"))
    assert approximate["distribution"] == "discrete Gaussian"
    assert 2 - 1e-8 < approximate["epsilon"] <= 2
    assert approximate["delta"] == 1e-6
