"""Decide, and the server behind it, in a real browser."""

import asyncio
import threading
import time
import tomllib
from concurrent.futures import CancelledError, ThreadPoolExecutor

import httpx
import polars as pl
import pytest
from conftest import Example, running
from playwright.sync_api import expect
from test_learn import figures

import tallyveil
from tallyveil.planning import planner
from tallyveil.study.public import load_study
from tallyveil.synthetic.region import write_region
from tallyveil.web.decide import views
from tallyveil.web.decide.committee import Choice, ReleaseDesign
from tallyveil.web.decide.workshop import Workshop
from tallyveil.web.jobs import Job, streamed

TITLE = "</script><img src=x> & towns"
PATIENCE = 300_000  # the first run compiles its kernels


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    example = Example(tmp_path_factory.mktemp("decide")).edit("study.toml", "Two towns", TITLE)
    with running("console", example, "--no-browser") as (_, address):
        yield address


def current(page, name):
    page.wait_for_selector(f"#{name}:not(.stale):not([hidden])", timeout=PATIENCE)


def downloaded(page, button):
    with page.expect_download(timeout=PATIENCE) as download:
        page.click(button)
    return download.value.path().read_text(encoding="utf-8")


def test_the_demo_shows_what_its_study_file_would_release_and_never_a_stale_figure(page, tmp_path, ledger_path):
    with running("console", "--no-browser") as (_, address):
        page.goto(address)
        page.get_by_role("link", name="Now choose a budget yourself").click()
        current(page, "outcome")
        first = figures(page, "outcome")
        assert "rho = 1 " in first["guarantee"]
        assert float(first["exposed"]) < float(first["exposed_bare"])
        expect(page.locator("#outcome .chart svg")).to_have_count(4)

        page.click("#split summary")
        page.eval_on_selector(
            "#weight-3",
            """slider => {
                slider.value = 1;
                slider.dispatchEvent(new Event("input"));
                document.querySelector("#outcome-status [data-act=cancel]").click();
            }""",
        )
        expect(page.locator("#outcome-status")).to_contain_text("Cancelled. The greyed figures are out of date.")
        expect(page.locator("#outcome")).to_have_class("result stale")
        page.click("#outcome-status [data-act=retry]")
        for step in (12, 9, 3):  # only the last may be shown
            page.fill("#budget", str(step))
        current(page, "outcome")
        shown = figures(page, "outcome")
        assert page.inner_text("#weight-3-value") != "72%"
        assert float(shown["odds"]) < float(first["odds"])
        assert float(shown["finest_error"]) > float(first["finest_error"])
        error = page.locator("#accuracy tbody tr").last.locator("td").nth(1).inner_text()
        page.click("#pin")
        current(page, "pinned")
        chosen = downloaded(page, "#get-study")

        page.click("#weigh")
        expect(page.locator("#welfare-status")).to_contain_text("Simulating 1")
        expect(page.locator("#welfare-status progress")).to_be_visible()
        page.click("#welfare-status [data-act=cancel]")
        expect(page.locator("#welfare")).to_be_hidden()
        page.set_viewport_size({"width": 340, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert not ledger_path.exists()

    write_region(tmp_path / "region")
    (study := tmp_path / "region" / "chosen.toml").write_text(chosen)
    assert tomllib.loads(chosen)["privacy"]["epsilon"] == 3.5
    released = tallyveil.tabulate(tallyveil.release(study, tmp_path / "out", seed=0), "total", "block")
    truth = pl.read_csv(tmp_path / "region" / "records.csv").group_by("block").agg(true=pl.sum("count"))
    assert (
        f"{released.join(truth, on='block').select((pl.col('count') - pl.col('true')).abs().mean()).item():.2f}"
        == error
    )


def test_a_committee_pins_options_weighs_them_and_takes_the_brief(page, small):
    page.goto(small)
    expect(page.locator("#decide h1")).to_have_text(TITLE)
    expect(page.locator("#decide .caution")).to_contain_text("Confidential")
    for step in (6, 0, 3):
        page.fill("#budget", str(step))
        page.click("#pin")
    current(page, "outcome")
    current(page, "pinned")
    assert page.locator("#pins tr", has_text="epsilon (at delta").locator("td").all_text_contents() == [
        "0.85",
        "2.4",
        "6.839",
    ]
    money = float(figures(page, "outcome")["money"].replace(",", ""))

    page.click("#weigh")
    current(page, "welfare")
    best = float(figures(page, "welfare")["best"])
    page.click("#stakes summary")
    page.fill("#per-head", "")
    expect(page.locator("#outcome-status")).to_contain_text("Give each amount")
    expect(page.locator("#welfare")).to_have_class("result stale")
    page.fill("#per-head", "10")
    for name in ("outcome", "welfare", "pinned"):
        current(page, name)
    assert float(figures(page, "outcome")["money"]) == money / 100 > 0
    assert float(figures(page, "welfare")["best"]) < best

    page.get_by_label("Choose C").check()
    brief = downloaded(page, "#get-brief")
    assert "C was chosen" in brief
    assert "paid 10 a head" in brief
    assert "<img" not in brief
    assert tomllib.loads(downloaded(page, "#get-study"))["privacy"]["rho"] == 0.5
    page.get_by_label("Remove A").click()
    expect(page.locator("#pins thead input")).to_have_count(2)

    page.click("#split summary")
    page.click("#replan")
    current(page, "outcome")
    assert page.inner_text("#weight-2-value") != "33%"
    expect(page.locator("#welfare")).to_have_class("result stale")


def test_only_the_consoles_own_page_with_its_token_gets_anything(small):
    origin, token = small.split("/?token=")
    assert origin.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=origin, trust_env=False, verify=False) as http:
        for method, path in [
            ("GET", "/"),
            *(("POST", f"/decide/{view}") for view in ("outcome", "brief", "study_file")),
        ]:

            def status(token, headers=None, method=method, path=path):
                return http.request(method, path, params={"token": token}, headers=headers, json={}).status_code

            assert [status(given) for given in ("", "é", token[:-1], token)] == [401, 401, 401, 200]
            assert status(token, {"Host": "console.example"}) == 403
            assert [status(token, {"Origin": each}) for each in ("null", "http://127.0.0.1:1", origin)] == [
                403,
                403,
                200,
            ]
        assert http.get("/openapi.json").status_code == 404
        assert http.get(small).headers["Cache-Control"] == "no-store"
        assert http.post("/decide/outcome", params={"token": token}, json={"design": {"step": 99}}).status_code == 422


def test_work_stops_when_its_reader_goes_away():
    stopped = threading.Event()

    def work(job):
        with pytest.raises(CancelledError):  # noqa: PT012
            for _ in range(3000):
                job.advance(1)
                time.sleep(0.01)
        stopped.set()

    async def read_one_line():
        lines = streamed(work)
        assert '"done"' in await anext(lines)
        await lines.aclose()

    with ThreadPoolExecutor() as pool:  # the browser's driver has this thread's event loop
        pool.submit(asyncio.run, read_one_line()).result()
    assert stopped.wait(30)


def test_a_stand_in_never_opens_the_records_and_a_cap_holds(example):
    (example.folder / "records.csv").unlink()
    example.append("study.toml", "[plan]\npeople = 300\ncaps = { block = 0.4 }\n")
    workshop = Workshop(load_study(example), None, "synthetic", False)
    assert not views.controls(workshop)["notice"]
    assert views.outcome(workshop, Choice(design=ReleaseDesign(weights=(4, 3, 3))), Job())["shares"] == [
        "50%",
        "25%",
        "25%",
    ]
    with pytest.raises(tallyveil.InputError, match="above its cap"):
        views.outcome(workshop, Choice(design=ReleaseDesign(weights=(3, 3, 4))), Job())


@pytest.mark.parametrize("is_still_wanted", [False, True])
def test_planning_stops_unless_another_request_wants_it(example, monkeypatch, is_still_wanted):
    workshop = Workshop(
        load_study(example.unplanned().append("study.toml", "[plan]\npeople = 300\n")), None, None, False
    )
    first, second, merit = Job(), Job(), planner.merit

    def cancelled_midway(*given, **options):
        first.is_cancelled = True
        return merit(*given, **options)

    monkeypatch.setattr(planner, "merit", cancelled_midway)
    if is_still_wanted:
        workshop._wanting[None] = [second]
        assert workshop.plan(ReleaseDesign(), first).settings.measure
    else:
        with pytest.raises(CancelledError):
            workshop.plan(ReleaseDesign(), first)


def test_a_refused_option_leaves_the_shortlist_usable_and_bands_keep_their_names(page, example):
    example.edit("study.toml", "{ from = 0, to = 3 }", '["baby", "child", "adult", "old"]')
    example.edit("study.toml", "[0, 1]", '["baby", "child"]').append("study.toml", "[plan]\ncaps = { block = 0.4 }\n")
    (example.folder / "records.csv").write_text("block,home,age,sex,count\n012,prison,old,male,25\n")
    with running("console", example, "--no-browser") as (_, address):
        page.goto(address)
        current(page, "outcome")
        expect(page.locator("#ages-chart")).to_contain_text("child")
        page.click("#pin")
        page.click("#split summary")
        page.fill("#weight-2", "6")
        page.click("#pin")
        expect(page.locator("#outcome-status")).to_contain_text("above its cap of 0.4")
        current(page, "pinned")
        expect(page.locator("#pins thead input")).to_have_count(1)
