import itertools
import math
import re
import shlex
import sqlite3
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from taxes import MANUAL, tax_study
from typer.testing import CliRunner

import tallyveil
from tallyveil import InputError
from tallyveil.cli import app
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.database import FORMATS
from tallyveil.privacy.ledger import Charge
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.noise import Noise
from tallyveil.queries.expression import Parser
from tallyveil.queries.microaggregation import alike_groups
from tallyveil.queries.query_plan import question_of
from tallyveil.queries.session import true_answers
from tallyveil.records.loading import RecordRows

NAN = math.nan


@pytest.fixture
def taxes(tmp_path):
    return tax_study(tmp_path / "taxes", 2000)


def edited(folder, old, new):
    text = (folder / "study.toml").read_text()
    assert old in text
    (folder / "study.toml").write_text(text.replace(old, new))
    return folder


def plain_tax(row, top_rate=0.35):
    if row["deductions"] is None:
        return 0
    filers = 2 if row["filing"] == "joint" else 1
    base = max(row["wages"] - row["deductions"], 0) / filers
    due = 0.1 * min(base, 12000) + 0.2 * min(max(base - 12000, 0), 48000) + top_rate * max(base - 60000, 0)
    return min(max(due * filers - 1000 * row["children"], -10000), 100000)


def test_with_a_vast_budget_answers_are_those_of_a_plain_loop(taxes):
    session = tallyveil.query_desk(edited(taxes, "epsilon = 4", "epsilon = 1e20"))
    rows = [row for row in pl.read_csv(taxes / "returns.csv").iter_rows(named=True) if row["children"] in (0, 2)]
    asked = {"table": "filing", "area": "town", "where": {"children": [0, 2], "county": "C0"}, "epsilon": 1e15}
    reform = {"formula": "tax", "parameters": {"top_rate": 0.5}, **asked}
    counts, sums, means = (
        session.ask(**asked),
        session.ask(statistic="sum", **reform),
        session.ask(statistic="mean", **reform),
    )
    assert counts.table["town"].unique().sort().to_list() == ["T0", "T1", "T2", "T3"]
    for at, (town, filing) in enumerate(counts.table.select("town", "filing").rows()):
        own = [plain_tax(row, 0.5) for row in rows if (row["town"], row["filing"]) == (town, filing)]
        assert counts.table["estimate"][at] == means.table["count"][at] == len(own)
        assert sums.table["estimate"][at] == pytest.approx(sum(own), abs=0.05 * len(own))
        assert means.table["estimate"][at] == pytest.approx(np.mean(own), abs=0.05)


def test_counts_in_the_records_are_repeats_and_impossible_rows_are_left_out(example):
    example.without_noise().append("study.toml", '[queries]\ntables = ["home*age"]\nareas = ["school"]\n')
    table = tallyveil.query(example, table="stage*home", area="school", rho=1e6).table
    assert table.filter(school="Oak").select("home", "stage", "estimate").rows() == [
        ("house", "child", 16),
        ("house", "adult", 30),
        ("prison", "adult", 25),
    ]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1 / x", [-1, NAN, 0.5, NAN]),
        ("min(1 / x, 5)", [-1, NAN, 0.5, NAN]),
        ("0 if x == 0 else 1 / x", [-1, 0, 0.5, NAN]),
        ("7 if missing(x) else log(x)", [NAN, NAN, math.log(2), 7]),
        ("-1 < x <= 2", [0, 1, 1, NAN]),
        ("x ** 0 + sqrt(x)", [NAN, 1, 1 + 2**0.5, NAN]),
        ("not missing(x) and x > 0", [0, 0, 1, 0]),
        ("sex == 'f' or x", [1, 0, 1, NAN]),
        ("age * (age not in [10])", [0, 20, 0, 20]),
        ("schedule(10 * x, 0, 0.1, 5, 1)", [0, 0, 15.5, NAN]),
        ("9 ** 9 ** 9 ** 9 + x", [NAN] * 4),
    ],
)
def test_expressions(text, values):
    columns = {"x": np.array([-1, 0, 2, NAN]), "sex": np.array([0, 1, 0, 1]), "age": np.array([0, 1, 0, 1])}
    with np.errstate(all="ignore"):
        found = Parser(["x"], {"sex": ["f", "m"], "age": [10, 20]}).parse(text)(columns.get)
    np.testing.assert_allclose(found, values)


@pytest.mark.parametrize(
    "text",
    [
        *("open('x')", "x.real", "x[0]", "lambda: 1", "[x for x in x]", "(y := 1)", "f'{x}'", "'text'", "x; x", ""),
        *("sex + 1", "sex == 'g'", "sex < 'm'", "x in [1]", "min(x)", "max(*x)", "abs(x=1)", "1e999", "y", "x ^ 2"),
        *("-" * 1999 + "x", "(" * 999, "x\0", "+".join("x" * 500), "<".join("x" * 390)),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        Parser(["x"], {"sex": ["f", "m"]}).parse(text)


@pytest.mark.parametrize("neighbours", ["replace", "add-remove"])
@pytest.mark.parametrize("unit", ["epsilon", "rho"])
@pytest.mark.parametrize("low", [-100000, -10000, 0, 30000])
def test_the_worst_neighbours_cost_what_is_charged(taxes, neighbours, unit, low):
    edited(taxes, "epsilon = 4", f'{unit} = 4\nneighbours = "{neighbours}"')
    edited(taxes, "low = -10000\nhigh = 100000\ndefault = 0", f"low = {low}\nhigh = 100000\ndefault = 50000")
    menu = tallyveil.query_desk(edited(taxes, "* children", "* children + wages")).menu
    people = [
        RecordRows(
            np.array([0]), np.array([cell]), np.array([1]), {"wages": np.array([wages]), "deductions": np.zeros(1)}
        )
        for cell, wages in itertools.product([0, 5], [-1e15, 0, 1e15, NAN])
    ]
    for statistic, shape in itertools.product(
        ["count", "sum", "mean"], [{"table": "filing"}, {"where": {"filing": "joint"}}]
    ):
        formula = None if statistic == "count" else "tax"
        plan = menu.plan(question_of(statistic=statistic, formula=formula, **shape, **{unit: 0.3}))
        answers = [true_answers(plan, person) for person in people]
        shifts = [a - b for a in answers for b in answers] if neighbours == "replace" else answers
        worst = max(
            sum(noise.exponent(abs(int(move))) for noise, own in zip(plan.noises, shift, strict=True) for move in own)
            for shift in shifts
        )
        assert worst <= Fraction(3, 10)
        assert worst == Fraction(3, 10) or statistic == "mean"  # whose two parts need not be at their worst together


@pytest.mark.parametrize("budget", [{"epsilon": 0.5}, {"rho": 0.05}])
@pytest.mark.parametrize("statistic", ["count", "sum", "mean"])
def test_quoted_errors_and_intervals_hold(taxes, statistic, budget):
    session = tallyveil.query_desk(edited(taxes, "epsilon = 4", "rho = 4"))
    formula = None if statistic == "count" else "tax"
    plan = session.menu.plan(question_of(statistic=statistic, formula=formula, people=2000, **budget))
    exact = true_answers(plan, session._rows)
    truth = plan.estimates(exact)["estimate"]
    drawn = plan.estimates(np.array(with_noise(list(exact.repeat(20000, axis=1)), plan.noises, bytes(32))))
    spread = (drawn["estimate"] - truth).std()
    assert spread == pytest.approx(drawn["standard_error"].mean(), rel=0.04)
    assert spread < 1.04 * plan.standard_error()
    assert 0.945 < ((drawn["low"] <= truth) & (truth <= drawn["high"])).mean() < 0.9999


@pytest.mark.parametrize(
    "noise", [Noise.geometric(Fraction(7, 3)), Noise.gaussian(Fraction(1, 3)), Noise.gaussian(Fraction(50))]
)
def test_margins_cover_their_level(noise):
    weights = np.array([math.exp(-noise.exponent(abs(k))) for k in range(-200, 201)])
    within = [weights[abs(np.arange(-200, 201)) <= k].sum() / weights.sum() for k in range(200)]
    assert noise.margin(0.95) - np.searchsorted(within, 0.95) in (0, 1)


def test_a_quote_needs_no_records_and_an_error_finds_its_budget(taxes, ledger_path):
    (taxes / "returns.csv").unlink()
    quote = tallyveil.query(taxes, quote=True, statistic="sum", formula="tax", area="county", error=1e6).about
    assert quote["cost"]["epsilon"] == 0.283  # 2 x 100,000 x sqrt(2) / 1,000,000, rounded up
    assert 0.999e6 < quote["standard_error"] <= 1e6
    assert not ledger_path.exists()


def test_a_repeat_is_free_whatever_one_record_holds(taxes, caplog):
    first = tallyveil.query(taxes, table="filing*children", epsilon=0.5)
    again = tallyveil.query(taxes, table="children * filing", where={"filing": ["joint", "single"]}, epsilon=0.5)
    assert again.table.equals(first.table)
    assert (first.about["is_stored"], again.about["is_stored"], again.about["account"]["left"]) == (False, True, 3.5)
    assert not caplog.text
    session = tallyveil.query_desk(taxes, records=pl.read_csv(taxes / "returns.csv")[1:])
    assert "the records have changed" in caplog.text
    assert session.quote(table="filing*children", epsilon=0.5)["is_stored"]
    changed = session.ask(table="filing*children", epsilon=0.5)
    assert (changed.about, changed.table.rows()) == (
        again.about | {"question": first.about["question"]},
        first.table.rows(),
    )


def test_other_records_need_a_new_edition_which_is_answered_anew(taxes):
    first = tallyveil.query(taxes, table="filing*children", epsilon=0.5)
    pl.read_csv(taxes / "returns.csv")[:1000].write_csv(taxes / "returns.csv")
    with pytest.raises(InputError, match=r"quite other records.* new edition"):
        tallyveil.query(taxes, table="filing*children", epsilon=0.5)
    second = tallyveil.query(edited(taxes, "[records]", "[records]\nedition = 2"), table="filing*children", epsilon=0.5)
    assert (second.about["is_stored"], second.about["account"]["left"]) == (False, 3)
    assert second.table["estimate"].sum() < 0.6 * first.table["estimate"].sum()


def test_other_bins_are_a_new_question(taxes):
    tallyveil.query(taxes, table="children", epsilon=0.5)
    edited(taxes, "[privacy]", "[columns.children]\nedges = [0, 1, 2, 3, 4]\n\n[privacy]")
    assert not tallyveil.query(taxes, table="children", epsilon=0.5).about["is_stored"]


def test_other_parameters_or_another_formula_are_a_new_question(taxes):
    asked = {"statistic": "sum", "formula": "tax", "epsilon": 0.5}
    settings = [{}, {"credit": 1000}, {"credit": 0}]
    assert [tallyveil.query(taxes, parameters=own, **asked).about["is_stored"] for own in settings] == [
        False,
        True,
        False,
    ]
    assert not tallyveil.query(edited(taxes, "12000", "13000"), **asked).about["is_stored"]


def test_allowances_the_cap_and_an_approval_all_hold(taxes):
    for name in ("north", "south"):
        tallyveil.ledger("grant", taxes, analyst=name, epsilon=3)
    session = tallyveil.query_desk(taxes)
    session.ask("north", epsilon=2.9)
    with pytest.raises(InputError, match=r"to epsilon 3.1 .* your allowance is epsilon 3 "):
        session.ask("north", epsilon=0.2)
    with pytest.raises(InputError, match="the data set's cap is epsilon 4 "):
        session.ask("south", epsilon=1.2)
    tallyveil.ledger("approve", taxes, by="the board", epsilon=3.5)
    with pytest.raises(InputError, match=r"approval is epsilon 3\.5"):
        session.ask("south", epsilon=1)
    assert session.ask("south", epsilon=0.6).about["account"]["left"] == 0
    assert session.ask("south", epsilon=2.9).about["is_stored"]
    tallyveil.ledger("revoke", taxes, analyst="north")
    shown = tallyveil.ledger("grant", taxes, analyst="north", epsilon=3)
    assert [(own["analyst"], own["spent"]) for own in shown["analysts"]] == [("north", 2.9), ("south", 0.6)]
    assert shown["token"]
    assert tallyveil.ledger("grant", taxes, analyst="north", epsilon=4)["token"] is None


def test_pure_queries_under_a_cap_in_rho_are_converted_one_by_one(taxes):
    session = tallyveil.query_desk(edited(taxes, "epsilon = 4", "rho = 1"))
    session.ask(epsilon=1)
    assert session.ask(table="filing", epsilon=1).about["account"]["left"] == 0


def test_releases_and_queries_share_the_account(example):
    example.append("study.toml", "[queries]\ncap = 0.6\nnumbers = []\n")
    tallyveil.query(example, rho=0.05)
    with pytest.raises(InputError, match="already queried"):
        tallyveil.release(example, example.out)
    result = tallyveil.release(example, example.out, again=True)
    assert result.statement["dataset"]["total"]["rho"] == 0.55
    assert "released once, and has answered 1 query." in result.page.read_text()
    assert "queries" not in (result.folder / "study.toml").read_text()
    with pytest.raises(InputError, match=r"to rho 0\.61 "):
        tallyveil.query(example, rho=0.06)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "one of epsilon, rho and error"),
        ({"epsilon": NAN}, "epsilon"),
        ({"epsilon": -1}, "epsilon: it must be above 0"),
        ({"epsilon": True}, "must be a number"),
        ({"epsilon": 1, "where": {"county": "\ud800"}}, "surrogates"),
        ({"epsilon": 1, "microaggregate": 2.5}, "whole number"),
        ({"epsilon": 1e-20}, "too small"),
        ({"rho": 1}, "cannot spend a rho"),
        ({"error": 1e-30}, "cap is epsilon 4"),
        ({"epsilon": 1, "tabel": "filing"}, 'Did you mean "table"'),
        ({"epsilon": 1, "table": "children", "where": {"filing": "joint"}}, "children with filing is not on the menu"),
        ({"epsilon": 1, "area": "town"}, "not a kind of area on the menu"),
        ({"epsilon": 1, "where": {"town": "T0"}}, "on the menu"),
        ({"epsilon": 1, "where": {"county": "X"}}, "not a county"),
        ({"epsilon": 1, "where": {"filing": "jont"}}, 'Did you mean "joint"'),
        ({"epsilon": 1, "statistic": "sum", "formula": "wages"}, "not a formula on the menu"),
        ({"epsilon": 1, "statistic": "sum", "formula": "tax", "parameters": {"credit": NAN}}, "from 0 to 2500"),
        ({"epsilon": 1, "analyst": "nobody"}, "no allowance"),
        ({"epsilon": 1, "out": "answer.txt"}, "must end in"),
    ],
)
def test_refusals_spend_nothing_and_do_not_depend_on_the_records(taxes, asked, message):
    edited(
        edited(taxes, '"filing*children"', '"filing", "children"'), 'areas = ["county", "town"]', 'areas = ["county"]'
    )
    odd = pl.DataFrame({"town": "T1", "filing": "joint", "children": 4, "wages": [None, -1e15], "deductions": 1e15})
    said = set()
    for records in (None, odd):
        with pytest.raises(InputError, match=message) as raised:
            tallyveil.query(taxes, records=records, **asked)
        said.add(str(raised.value))
    assert len(said) == 1
    assert tallyveil.ledger("show", taxes)["charges"] == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("- credit", "- credti", r'line \d+: "credti" is not a number.* Did you mean "credit"'),
        ("default = 0\n", "default = 0\ngrid = 1e-9\n", "too fine"),
        ("default = 0\n", "default = 0\ngrid = 1e6\n", "at least one step"),
        ("default = 0\n", "", "default: this is missing"),
        ("parameters.credit", "parameters.wages", "cannot be a parameter"),
        ('"deductions"]', '"deductions", "children"]', "another use"),
        ('"deductions"]', '"deductions", "rent"]', "rent"),
    ],
)
def test_check_finds_a_bad_menu(taxes, old, new, message):
    with pytest.raises(InputError, match=message):
        tallyveil.check(edited(taxes, old, new))


def test_codes_for_missing_numbers_must_be_declared(taxes):
    records = pl.DataFrame({"town": "T1", "filing": "single", "children": 0, "wages": ["1000", "n"], "deductions": 0})
    asked = {"records": records, "statistic": "sum", "formula": "tax", "epsilon": 1e15}
    with pytest.raises(InputError, match='row 2: wages is "n"'):
        tallyveil.query(edited(taxes, "epsilon = 4", "epsilon = 1e20"), **asked)
    assert (
        tallyveil.query(edited(taxes, "[queries]", '[queries]\nmissing = ["N"]'), **asked).table["estimate"][0] == 100
    )


def test_a_failure_while_drawing_charges_nothing(taxes):
    allowances = tallyveil.query_desk(taxes).allowances
    with pytest.raises(ZeroDivisionError):
        allowances.buy(Charge("a", "", PrivacyLoss("epsilon", Fraction(1), "replace")), lambda _: 1 / 0)
    assert allowances.standing("")["left"] == 4


@pytest.mark.parametrize("version", [1, 2])
def test_a_ledger_of_an_earlier_format_keeps_its_charges(taxes, ledger_path, version):
    with closing(sqlite3.connect(ledger_path)) as database, database:
        for statement in (*itertools.chain(*FORMATS[:version]), f"PRAGMA user_version = {version}"):
            database.execute(statement)
        database.execute("INSERT INTO charges VALUES ('a', 'd', '2026-01-01', 'out', 'epsilon', '3', 'replace', '0')")
        database.execute("INSERT INTO marks VALUES ('name:tax returns', 'd')")
    assert tallyveil.query(taxes, epsilon=0.25).about["account"]["left"] == 0.75


@pytest.mark.parametrize("size", [2, 3, 7])
def test_microaggregation_groups_alike_records(size):
    centres = np.random.default_rng(0).permutation(np.arange(101).repeat(size))
    groups = alike_groups(np.c_[centres, centres % 2 * 0.1], size)
    assert len(set(zip(groups, centres, strict=True))) == 101
    sizes = np.bincount(alike_groups(np.random.default_rng(1).normal(size=(1000, 3)), size))
    assert size <= sizes.min() <= sizes.max() < 2 * size


def test_microaggregation_keeps_a_linear_total_and_blurs_a_kink(taxes, ledger_path):
    with (taxes / "study.toml").open("a") as file:
        file.write('[queries.formulas.pay]\nvalue = "wages"\nlow = 0\nhigh = 1e5\ndefault = 0\n')
    pay, tax = (
        tallyveil.query(taxes, statistic="sum", formula=name, epsilon=1, microaggregate=5) for name in ("pay", "tax")
    )
    wages = pl.read_csv(taxes / "returns.csv")["wages"]
    assert pay.table.select("truth", "microaggregated", "clipped").row(0) == pytest.approx(
        (wages.sum(), wages.sum(), wages.clip(0, 100000).sum())
    )
    figures = tax.about["rmse"]
    assert figures["microaggregation"] > 100
    assert figures["private"] == pytest.approx(math.hypot(figures["clipping"], tax.about["standard_error"]), rel=0.2)
    assert "CONFIDENTIAL" in tax.table["notice"][0]
    assert not ledger_path.exists()


def test_the_manuals_commands_run(taxes, monkeypatch):
    monkeypatch.chdir(Path(taxes).parent)
    for line in re.search(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[1].splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0
    assert "sum of tax with top_rate=0.4 by county, for the curator" in result.stdout
    assert "budget office has spent epsilon = 0 of 1" in result.stdout


def test_the_cap_holds_for_releases_too(example, tmp_path):
    example.append("study.toml", "[queries]\ncap = 0.6\n")
    tallyveil.query(example, rho=0.2)
    for spend in (
        lambda: tallyveil.release(example, example.out, again=True),
        lambda: tallyveil.matrix("sex", study=example.folder, out=example.out, again=True),
    ):
        with pytest.raises(InputError, match=r"total to rho 0\.7 .* the cap under \[queries\] is rho 0\.6"):
            spend()
    assert len(tallyveil.ledger("show", example)["charges"]) == 1


def test_a_cap_beside_epsilon_and_delta_is_an_epsilon(taxes):
    edited(edited(taxes, "epsilon = 4", "epsilon = 1\ndelta = 1e-6"), "[queries]", "[queries]\ncap = 2")
    assert tallyveil.query(taxes, menu=True).about["cap"]["epsilon"] == pytest.approx(2)


def test_a_repeat_is_free_after_the_file_is_sorted(taxes):
    asked = {"statistic": "sum", "formula": "tax", "epsilon": 1}
    first = tallyveil.query(taxes, parameters={"credit": 0}, **asked)
    pl.read_csv(taxes / "returns.csv").sort("wages").write_csv(taxes / "returns.csv")
    edited(taxes, '"wages", "deductions"', '"deductions", "wages"')
    second = tallyveil.query(taxes, parameters={"credit": -0.0}, **asked)
    assert second.about["is_stored"]
    assert second.table.equals(first.table)


def test_a_new_title_file_and_attribute_do_not_reset_the_cap(taxes):
    tallyveil.query(taxes, epsilon=4)
    edited(edited(taxes, "Tax returns", "Other"), "[attributes]", '[attributes]\nyear = ["2026"]')
    with pytest.raises(InputError, match="cap is epsilon 4"):
        tallyveil.query(taxes, epsilon=1, records=pl.read_csv(taxes / "returns.csv").with_columns(year=2026))


def test_a_token_is_given_even_where_old_allowances_cannot_be_added_up(taxes):
    tallyveil.ledger("grant", taxes, analyst="early", epsilon=1)
    pl.read_csv(taxes / "returns.csv").with_row_index("id").write_csv(taxes / "returns.csv")
    edited(edited(taxes, "[records]", '[records]\nidentifier = "id"'), "[privacy]", "[privacy]\nmax_rows = 2")
    result = tallyveil.ledger("grant", taxes, analyst="late", epsilon=1)
    assert result["token"]
    assert [each["left"] for each in result["analysts"]] == [0, 1]


def test_what_is_left_under_a_pure_approval_is_what_a_pure_query_would_cost(taxes):
    tallyveil.ledger("approve", edited(taxes, "epsilon = 4", "rho = 9"), by="the board", epsilon=2.5)
    assert tallyveil.query(taxes, epsilon=0.5).about["account"]["left"] == pytest.approx(2**2 / 2)


def test_answers_show_in_a_notebook_with_their_notice(taxes):
    asked = {"statistic": "sum", "formula": "tax", "epsilon": 1}
    assert "CONFIDENTIAL" in tallyveil.query(taxes, microaggregate=3, **asked)._repr_html_().partition("</table>")[0]
    assert "epsilon = 1 (pure DP" in tallyveil.query(taxes, **asked)._repr_html_()
    assert "a repeat" in tallyveil.query(taxes, **asked)._repr_html_()
    assert "filing*children" in tallyveil.query(taxes, menu=True)._repr_html_()
