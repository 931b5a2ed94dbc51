"""The record of what each data set has spent."""

import os
import uuid
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_data_path

from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss, totals_by_unit
from tallyveil.privacy.database import Entries, transaction
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.randomness import fresh_key


@dataclass(frozen=True)
class Charge:
    id: str
    purpose: str
    budget: PrivacyLoss
    time: str = ""
    analyst: str | None = None  # who asked, if it is for a query


@dataclass(frozen=True)
class Approval:
    """A board's approval of a total budget for a data set. The latest one holds."""

    by: str
    note: str
    budget: PrivacyLoss
    time: str = ""

    def as_cited(self) -> dict[str, Any]:
        return {"by": self.by, "date": self.time[:10], **self.budget.guarantee()}


class Account(NamedTuple):
    charges: list[Charge]
    approvals: list[Approval]

    @property
    def releases(self) -> int:
        return sum(charge.analyst is None for charge in self.charges)

    @property
    def totals(self) -> list[PrivacyLoss]:
        return totals_by_unit([charge.budget for charge in self.charges])

    @property
    def total(self) -> PrivacyLoss | None:
        """The composed loss, or None if there are no charges or they protect different units."""
        return totals[0] if len(totals := self.totals) == 1 else None

    def as_stated(self) -> dict[str, Any]:
        return {
            "releases": self.releases,
            "queries": len(self.charges) - self.releases,
            "total": self.total and self.total.guarantee(),
            "totals": [total.guarantee_with_unit() for total in self.totals],
            "approval": self.approvals[-1].as_cited() if self.approvals else None,
        }


class Accountant:
    """Keeps the ledger. It knows a data set by its name and its records, so editing a study resets nothing."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("TALLYVEIL_LEDGER") or user_data_path("tallyveil") / "ledger.sqlite")

    def account(self, dataset: DataSet) -> Account:
        if not self.path.exists():
            return Account([], [])
        with transaction(self.path, dataset) as entries:
            # A data set from ledger format 3 has no sketch yet.
            if entries.are_records_known and not entries.near_copy():
                entries.keep_sketch()
            return _account(entries)

    def near_copy(self, dataset: DataSet) -> str:
        """Why these records would be refused as nearly those of another data set, or nothing."""
        if not self.path.exists():
            return ""
        with transaction(self.path, dataset) as entries:
            return entries.near_copy()

    def approve(self, dataset: DataSet, approval: Approval) -> None:
        with transaction(self.path, dataset) as entries:
            entries.admit()
            entries.add("approvals", approval.budget, approver=approval.by, note=approval.note)

    def spend(
        self,
        dataset: DataSet,
        charge: Charge,
        *,
        again: bool,
        cap: PrivacyLoss | None = None,
        needs_name: bool = True,
        reserved_key: bytes | None = None,
    ) -> tuple[bytes, Account]:
        """Charge a release, and return the key for its noise and the data set's account.

        A release that can be resumed passes the key that it got from `reserve`, and is charged once however often it
        comes back.
        """
        with transaction(self.path, dataset) as entries:
            account = _account(entries)
            if reserved_key and any(other.id == charge.id for other in account.charges):
                return reserved_key, account
            if needs_name:
                dataset.require_name()
            limits = [(cap, "the cap under [queries]", "raise the cap")] if cap else []
            for each in account.approvals[-1:]:
                limits.append((each.budget, f"what {each.by} approved on {each.time[:10]}", "record a new approval"))
            for limit, name, cure in limits:
                if why := limit.overspent(entries.spent(charge.budget, limit.nothing), name):
                    raise InputError(f"{why} Lower the budget, or {cure}.")
            if account.charges and not again:
                raise InputError(self._refusal(account.charges[-1], Account([*account.charges, charge], []).total))
            entries.admit()
            return charge_then_key(entries, charge, reserved_key), _account(entries)

    def _refusal(self, last: Charge, total: PrivacyLoss | None) -> str:
        return (
            f"This data set was already {'released' if last.analyst is None else 'queried'} on {last.time[:10]} "
            f"({last.purpose}), says the ledger at {self.path}. This release would bring its total to "
            f"{total or 'no bound at all, as the two protect different units'}. "
            "To spend that, add `again=True`. To experiment at no cost, use `seed=`. "
            "A `release` that was cut short is finished by running it again with its own folder. "
            "A study of different people needs its own name, as [records] dataset."
        )


def charge_then_key(entries: Entries, charge: Charge, reserved_key: bytes | None = None) -> bytes:
    """The one door to real noise. Nothing may be published with the key until the transaction has committed."""
    entries.add("charges", charge.budget, id=charge.id, purpose=charge.purpose, analyst=charge.analyst)
    return reserved_key or fresh_key()


def reserve() -> tuple[str, bytes]:
    """A charge's identifier and its key, to be stored together before the charge so that no crash can part them."""
    return uuid.uuid4().hex, fresh_key()


def approvals_in(entries: Entries) -> list[Approval]:
    return [Approval(*entry) for entry in entries.read("approvals", "approver, note")]


def _account(entries: Entries) -> Account:
    rows = entries.read("charges", "analyst, id, purpose")
    charges = [Charge(name, purpose, budget, time, analyst) for analyst, name, purpose, budget, time in rows]
    return Account(charges, approvals_in(entries))
