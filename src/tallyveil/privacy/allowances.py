"""Analysts' tokens and allowances under one cap, and the answers that they have paid for."""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from tallyveil.errors import InputError, suggestion
from tallyveil.privacy.accounting import MixedUnitsError, PrivacyLoss, compose
from tallyveil.privacy.database import Entries, transaction
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.editions import open_edition
from tallyveil.privacy.ledger import Accountant, Charge, approvals_in, charge_then_key

CURATOR = ""  # The curator holds the records and has no allowance, so only the cap limits them.


class BudgetError(InputError):
    """A query would spend more than its analyst or its data set has left."""


class Allowance(NamedTuple):
    token_digest: str | None  # None once the token is revoked
    budget: PrivacyLoss


@dataclass(frozen=True)
class Allowances:
    """Analysts may pool their answers, so the guarantee is the cap's. Allowances only share it out."""

    ledger: Accountant
    dataset: DataSet
    cap: PrivacyLoss  # on all that the data set spends, including releases

    def open(self, meaning: str, records: str, *, is_first: bool) -> str:
        """Make every check that reads the records, before any question. See `open_edition` for the rest."""
        with transaction(self.ledger.path, self.dataset) as entries:
            if not entries.rows("charges", "1", "analyst IS NOT NULL"):  # stored answers can be read with no name
                self.dataset.require_name()
            entries.admit()
            return open_edition(entries, meaning, records, is_first=is_first)

    def grant(self, analyst: str, budget: PrivacyLoss) -> str | None:
        """Set an analyst's total allowance. If they have no token, return a new one, which is not kept."""
        with transaction(self.ledger.path, self.dataset) as entries:
            self.dataset.require_name()
            entries.admit()
            known = _allowances(entries)
            for other in known.keys() - {analyst}:
                if other.casefold() == analyst.casefold():
                    raise InputError(f'There is an analyst "{other}" already. Spell the name that way.')
            digest = known[analyst].token_digest if analyst in known else None
            token = None if digest else secrets.token_urlsafe(32)
            entries.add("allowances", budget, analyst=analyst, token_digest=_digest(token) if token else digest)
            return token

    def revoke(self, analyst: str) -> None:
        with transaction(self.ledger.path, self.dataset) as entries:
            entries.add("allowances", _allowance(entries, analyst).budget, analyst=analyst, token_digest=None)

    def holder(self, token: str) -> str | None:
        with transaction(self.ledger.path, self.dataset) as entries:
            return {own.token_digest: name for name, own in _allowances(entries).items()}.get(_digest(token))

    def standings(self) -> list[dict[str, Any]]:
        with transaction(self.ledger.path, self.dataset) as entries:
            return [
                self._standing(entries, name) | {"is_revoked": not own.token_digest}
                for name, own in _allowances(entries).items()
            ]

    def standing(self, analyst: str) -> dict[str, Any]:
        with transaction(self.ledger.path, self.dataset) as entries:
            return self._standing(entries, analyst)

    def stored(self, charge: str) -> bytes | None:
        with transaction(self.ledger.path, self.dataset) as entries:
            return _stored(entries, charge)

    def require(self, analyst: str, budget: PrivacyLoss) -> None:
        with transaction(self.ledger.path, self.dataset) as entries:
            self._require(entries, analyst, budget)

    def buy(self, charge: Charge, draw: Callable[[bytes], bytes]) -> tuple[bytes, bool]:
        """The answer that `draw` makes from a key, and whether it was stored already.

        The check, the charge and the answer are one transaction. So no two askers can spend the same remainder, and
        whatever stops the process, an answer that anyone has seen was paid for.
        """
        with transaction(self.ledger.path, self.dataset) as entries:
            if (answer := _stored(entries, charge.id)) is not None:
                return answer, True
            self._require(entries, charge.analyst or CURATOR, charge.budget)
            answer = draw(charge_then_key(entries, replace(charge, analyst=charge.analyst or CURATOR)))
            entries.database.execute("INSERT INTO answers VALUES (?, ?)", (charge.id, answer))
            return answer, False

    def _limits(self, entries: Entries, analyst: str) -> Iterator[tuple[str, PrivacyLoss, str | None]]:
        """Each limit's name and size, and whose charges count toward it, if not everyone's."""
        if analyst != CURATOR:
            allowance = _allowance(entries, analyst)
            yield "your allowance", allowance.budget if allowance.token_digest else allowance.budget.nothing, analyst
        yield "the data set's cap", self.cap, None
        for approval in approvals_in(entries)[-1:]:
            yield "the data set's approval", approval.budget, None

    def _require(self, entries: Entries, analyst: str, budget: PrivacyLoss) -> None:
        self.dataset.require_name()
        for name, limit, whose in self._limits(entries, analyst):
            if why := limit.overspent(entries.spent(budget, limit.nothing, analyst=whose), name):
                raise BudgetError(f"{why} No budget was spent.")

    def _standing(self, entries: Entries, analyst: str) -> dict[str, Any]:
        """What an analyst has spent and has left, in the cap's terms. `left` is under the tightest limit."""
        left, spent = 0.0, None  # if the budgets protect different units
        with suppress(MixedUnitsError):
            spent = float(entries.spent(self.cap.nothing, analyst=analyst).amount)
            left = min(self._room(entries, limit, whose) for _, limit, whose in self._limits(entries, analyst))
        return {
            "analyst": analyst or None,
            "unit": self.cap.unit,
            "cap": float(self.cap.amount),
            "allowance": float(_allowance(entries, analyst).budget.amount) if analyst else None,
            "spent": spent,
            "left": left,
        }

    def _room(self, entries: Entries, limit: PrivacyLoss, whose: str | None) -> float:
        """The cost of the largest query that still fits. A pure epsilon costs a rho of half its square."""
        one = replace(self.cap, amount=Fraction(1), unit="epsilon" if limit.unit == "epsilon" else self.cap.unit)
        left = max(limit.left_after(entries.spent(one.nothing, limit.nothing, analyst=whose)), Fraction(0))
        room = float(left / compose([one, limit.nothing]).amount)
        room = room if one.unit == limit.unit else math.sqrt(room)
        return room if one.unit == self.cap.unit else room**2 / 2


def _allowances(entries: Entries) -> dict[str, Allowance]:
    """Each analyst's latest allowance."""
    rows = entries.read("allowances", "analyst, token_digest")
    return {analyst: Allowance(digest, budget) for analyst, digest, budget, _ in rows}


def _allowance(entries: Entries, analyst: str) -> Allowance:
    known = _allowances(entries)
    if analyst not in known:
        raise InputError(f'"{analyst}" has no allowance.{suggestion(analyst, known)}')
    return known[analyst]


def _stored(entries: Entries, charge: str) -> bytes | None:
    row = entries.database.execute("SELECT noisy FROM answers WHERE charge = ?", (charge,)).fetchone()
    return None if row is None else bytes(row[0])


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
