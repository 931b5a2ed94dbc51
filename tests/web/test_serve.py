import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction

import httpx
import pytest
from conftest import running
from taxes import tax_study

import tallyveil

CLIENTS = 50


@pytest.fixture
def taxes(tmp_path):
    return tax_study(tmp_path / "taxes", 2000)


def client_for(address, token):
    return httpx.Client(
        base_url=address, headers={"Authorization": f"Bearer {token}"}, trust_env=False, verify=False, timeout=120
    )


def question(number):
    return {"statistic": "sum", "formula": "tax", "parameters": {"credit": number}, "epsilon": 0.025}


@pytest.mark.slow
def test_fifty_clients_and_a_killed_server_never_overspend_or_answer_for_free(taxes, ledger_path):
    tokens = [tallyveil.ledger("grant", taxes, analyst=f"desk {n}", epsilon=1)["token"] for n in range(5)]
    seen, answers, lost = [], itertools.count(1), threading.Event()

    def ask(client, address, victim=None):
        """Each question is also another client's."""
        with client_for(address, tokens[client % len(tokens)]) as http:
            for number in range(client // 2 * 10, client // 2 * 10 + 10):
                try:
                    reply = http.post("/query", json=question(number))
                except httpx.TransportError:
                    assert victim
                    lost.set()
                    return
                assert reply.status_code in (200, 403)
                if reply.is_success:
                    seen.append((number, reply.json()["answer"][0]["estimate"]))
                    if victim and next(answers) == 60:
                        victim.kill()

    def charged():
        with closing(sqlite3.connect(ledger_path)) as database:
            return database.execute(
                "SELECT purpose, analyst, amount, noisy FROM charges LEFT JOIN answers ON id = charge"
            ).fetchall()

    with ThreadPoolExecutor(CLIENTS) as pool:
        with running("serve", taxes) as (process, address):
            list(pool.map(lambda client: ask(client, address, process), range(CLIENTS)))
        assert lost.is_set()
        assert len(dict(seen)) <= len(charged()) < 160
        # Two servers on one ledger, so that only SQLite stands between them.
        with running("serve", taxes) as (_, first), running("serve", taxes) as (_, second):
            list(pool.map(lambda client: ask(client, (first, second)[client % 2]), range(CLIENTS)))

    paid = {purpose: int.from_bytes(noisy, "little", signed=True) / 10 for purpose, _, _, noisy in charged()}
    assert all(paid[f"sum of tax with credit={number}"] == estimate for number, estimate in seen)
    assert len(paid) == len(charged()) == len(dict(seen))
    assert sum(Fraction(amount) for _, _, amount, _ in charged()) == 4
    assert all(own["spent"] <= 1 for own in tallyveil.ledger("show", taxes)["analysts"])


def test_tokens_refusals_and_offline_docs(taxes, ledger_path, page):
    token = tallyveil.ledger("grant", taxes, analyst="north", epsilon=1)["token"]
    assert token.encode() not in ledger_path.read_bytes()
    with running("serve", taxes) as (_, address), client_for(address, token) as http:
        assert address.startswith("http://127.0.0.1:")
        with client_for(address, "wrong") as stranger:
            for method, path in [("GET", "/menu"), ("GET", "/account"), ("POST", "/quote"), ("POST", "/query")]:
                assert stranger.request(method, path, json={"epsilon": 1}).status_code == 401
        assert http.get("/menu").json()["formulas"]["tax"]["grid"] == 0.1
        assert http.post("/quote", json={"epsilon": 0.5}).json()["standard_error"] == pytest.approx(2.799, abs=1e-3)
        assert http.post("/query", json={"epsilon": 1.5}).status_code == 403
        assert http.post("/query", json={"epsilon": 1, "table": "x" * 300_000}).status_code == 413
        for body in (
            b'{"epsilon": NaN}',
            b"[",
            b"[]",
            b'{"\\ud800": 1}',
            b'{"epsilon": 1, "analyst": ""}',
            b'{"epsilon": 1, "table": "\\ud800"}',
        ):
            reply = http.post("/query", content=body, headers={"Content-Type": "application/json"})
            assert reply.status_code == 422
        assert http.get("/account").json()["left"] == 1

        page.goto(f"{address}/docs")
        page.get_by_role("button", name="Authorize").first.click()
        page.get_by_label("auth-bearer-value").fill(token)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close").last.click()
        page.get_by_text("/query", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        assert '"estimate"' in page.locator(".live-responses-table .highlight-code").inner_text()

        tallyveil.ledger("revoke", taxes, analyst="north")
        assert http.get("/account").status_code == 401
        ledger_path.write_text("not a ledger")
        reply = http.get("/account")
        assert reply.status_code == 503
        assert str(ledger_path) not in reply.text
