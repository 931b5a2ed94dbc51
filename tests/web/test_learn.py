"""Learn, as the exported file, in a real browser."""

import re

import polars as pl
import pytest
from playwright.sync_api import expect

import tallyveil


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("console") / "learn.html"
    tallyveil.console(export=path)
    return path


@pytest.fixture
def learn(page, exported):
    page.goto(exported.as_uri())
    return page


def figures(page, section):
    return page.eval_on_selector_all(
        f"#{section} [data-figure]",
        "all => Object.fromEntries(all.map(each => [each.dataset.figure, each.textContent]))",
    )


def numbers(locator):
    return [int(text.replace("\N{MINUS SIGN}", "-")) for text in locator.all_text_contents()]


def test_the_coins_and_the_spinner_follow_their_rules(learn):
    learn.get_by_label("No, never").check()
    heard = set()
    for _ in range(60):
        learn.eval_on_selector("#throw", "button => button.click()")
        first, second = learn.locator(".coin").all_text_contents()
        heard.add(said := learn.text_content("#said"))
        assert (said == "Yes") == ((first, second) == ("Tails", "Heads"))
    assert heard == {"Yes", "No"}
    learn.get_by_label("Warner's spinner").check()
    for _ in range(20):
        learn.eval_on_selector("#throw", "button => button.click()")
        assert (learn.text_content("#said") == "Yes") == ("never" in learn.text_content("#throw-words"))


def test_the_survey_closes_in_unless_people_ignore_the_coin(learn):
    shown = figures(learn, "survey")
    assert (shown["odds"], shown["epsilon"], shown["people"]) == ("75", "1.1", "100")
    answers = pl.DataFrame({"said": ["yes"] * int(shown["yes"]) + ["no"] * (100 - int(shown["yes"]))})
    found = tallyveil.survey("estimate", answers, column="said")
    assert [shown[name] for name in ("estimate", "low", "high")] == [
        f"{found[name]:.0%}" for name in ("estimate", "low", "high")
    ]
    learn.press("#people", "End")
    assert 27 <= int(figures(learn, "survey")["estimate"][:-1]) <= 33
    expect(learn.locator("#survey-chart svg")).to_contain_text("the truth: 30%")
    learn.press("#ignoring", "End")
    assert int(figures(learn, "survey")["high"][:-1]) < 12
    expect(learn.locator("#disobeyed")).to_contain_text("24 points too low")  # 30% of the 40% who say yes, doubled
    learn.press("#truthful", "Home")
    assert figures(learn, "survey")["odds"] == "55"
    expect(learn.locator("#survey .dots .on")).to_have_count(55)
    before = figures(learn, "survey")["yes"]
    learn.click("#resurvey")
    assert figures(learn, "survey")["yes"] != before


def test_the_puzzle_is_solved_by_keyboard_and_then_defeated_by_noise(learn):
    learn.focus("#age")
    for age in (24, 84, 18, 66, 8):
        expect(learn.locator("#next-clue")).to_be_disabled()
        for _ in range(abs(age - 50)):
            learn.keyboard.press("ArrowRight" if age > 50 else "ArrowLeft")
        learn.keyboard.press("Tab")
        learn.keyboard.press("Enter")
    expect(learn.locator("#solved")).to_be_visible()
    assert numbers(learn.locator("#block-people b")) == [8, 18, 24, 30, 36, 66, 84]
    assert learn.locator("#block-table tbody tr").last.inner_text().split("\t") == [
        "Black and female",
        "3",
        "36",
        "36.7",
    ]
    learn.click("#solve-again")
    learn.press("#puzzle-budget", "Home")
    assert figures(learn, "noisy-riddle")["real"] == "0"
    ages = numbers(learn.locator("#noisy-people b"))
    assert float(learn.locator("#noisy-table tbody td").nth(2).inner_text()) == round(sum(ages) / 7, 1)
    learn.click("#puzzle-redraw")
    assert numbers(learn.locator("#noisy-people b")) != ages
    learn.press("#puzzle-budget", "End")
    assert float(figures(learn, "noisy-riddle")["usually"]) > 6


def test_the_town_comes_to_add_up_level_by_level(learn):
    def shown():
        town, *others = numbers(learn.locator("#map .area b"))
        return town, others[::5], [others[at + 1 : at + 5] for at in (0, 5, 10)]

    assert shown() == (280, [178, 71, 31], [[50, 47, 31, 50], [25, 0, 35, 11], [2, 9, 1, 19]])
    learn.get_by_label("2 Add noise").check()
    town, parts, blocks = shown()
    assert town != sum(parts)
    assert min(map(min, blocks)) < 0
    learn.get_by_label("4 Neighbourhoods").check()
    town, parts, noisy = shown()
    assert (town, noisy) == (sum(parts), blocks)
    learn.get_by_label("5 Blocks").check()
    seen = []
    for _ in range(3):
        town, parts, blocks = shown()
        assert (town, parts) == (sum(parts), list(map(sum, blocks)))
        assert min(map(min, blocks)) >= 0
        assert blocks not in seen
        seen.append(blocks)
        learn.click("#town-redraw")
    learn.get_by_text("Centre 1", exact=True).click()
    assert numbers(learn.locator("#area-table tbody tr").first.locator("td")) == [41, 9, 50]


def test_the_country_and_the_story(learn):
    assert re.findall(r"[\d.]+", learn.inner_text(".sum")) == ["17.14", "2.47", "19.61"]
    expect(learn.locator("#spending-chart svg")).to_contain_text("35.1")
    learn.get_by_label("Whether you are 18 or over").check()
    assert figures(learn, "secrets")["epsilon"] == "7.57"
    shown = figures(learn, "title-one")
    assert (shown["epsilon"], shown["district_error"], shown["per_student"]) == ("2.53", "$2,502", "$0.71")
    for _ in range(2):
        learn.press("#worth", "ArrowRight")
    assert (learn.inner_text("#worth-value"), figures(learn, "title-one")["epsilon"]) == ("$210", "4.76")
    for chart in ("#frontier-chart svg", "#costs-chart svg"):
        assert 200 < learn.locator(chart).bounding_box()["height"] < 400  # a point off the scale would stretch it
    learn.get_by_label("Who pays for the noise?").check()
    assert "Small towns" in learn.inner_text("#disputes")
    assert "1965" in learn.inner_text(".timeline")


def test_it_fits_a_phone_in_the_dark_and_odds_come_before_epsilon(learn):
    learn.set_viewport_size({"width": 340, "height": 700})
    light = learn.evaluate("getComputedStyle(document.body).backgroundColor")
    learn.click("#theme")
    assert learn.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert learn.evaluate("document.documentElement.scrollWidth") == 340
    text = learn.inner_text("main")
    assert text.index("times in 100") < text.index("ε")
    expect(learn.locator("#decide")).to_have_count(0)


def test_an_export_takes_no_study_and_overwrites_nothing(example, exported, tmp_path):
    with pytest.raises(tallyveil.InputError, match="takes no study"):
        tallyveil.console(example, export=tmp_path / "new.html")
    with pytest.raises(tallyveil.InputError, match="already exists"):
        tallyveil.console(export=exported)
