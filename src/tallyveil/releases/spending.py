"""Paying for a real release, and freezing its inputs so that it can be resumed with the same noise."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tallyveil.arrays import Histograms
from tallyveil.errors import InputError, nothing_spent
from tallyveil.files.layout import COUNTS
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.ledger import Account, Accountant, Charge, reserve
from tallyveil.privacy.sampler import SAMPLER_VERSION
from tallyveil.records.identity import dataset_of, digest_of_files
from tallyveil.records.loading import Records
from tallyveil.releases.folder import Folder, Frozen
from tallyveil.releases.inputs import Inputs
from tallyveil.spill import slices
from tallyveil.study.public import PublicStudy
from tallyveil.study.settings import PATHS


def spend(
    inputs: Inputs, digests: dict[str, str], folder: Folder, ledger: Accountant, *, again: bool
) -> tuple[bytes, Account]:
    """Return the key and the data set's account. An unfinished release gets its own key back, at no new cost."""
    resuming = folder.is_unfinished
    if resuming:
        frozen = folder.thaw()
    else:
        identifier, key = reserve()
        frozen = Frozen(identifier, key.hex(), digests, _plan(inputs.study))
    if changed := [part for part in digests if frozen.digests.get(part) != digests[part]]:
        raise InputError(
            f"{folder.path} holds an unfinished release, and the {' and the '.join(changed)} changed since it began. "
            "The same noise on other input would reveal the change. Undo the change to finish it, or use a new folder."
        )
    folder.freeze(frozen)
    charge = Charge(frozen.id, f"to {folder.path.resolve()}", inputs.allocation.budget)
    try:
        with nullcontext() if resuming else nothing_spent():
            return spend_on(inputs.study, inputs.records, charge, ledger, again=again, key=bytes.fromhex(frozen.key))
    except InputError:
        if not resuming:
            folder.destroy_key()
        raise


def spend_on(
    study: PublicStudy, records: Records, charge: Charge, ledger: Accountant, *, again: bool, key: bytes | None = None
) -> tuple[bytes, Account]:
    """Charge the ledger for the study's unit of privacy and under its cap. `key` is one that was reserved."""
    with study.document.at("privacy"):
        cap = PrivacyLoss.cap_of(study.settings)
    charge = replace(charge, budget=charge.budget.for_unit_of(study.settings))
    return ledger.spend(dataset_of(study, records), charge, again=again, cap=cap, reserved_key=key)


def _plan(study: PublicStudy) -> dict[str, Any]:
    return {name: section for name, section in study.settings.as_written().items() if name in ("measure", "regroup")}


def digests_of(inputs: Inputs) -> dict[str, str]:
    """Digests of all that the counts depend on, apart from the key and the estimator."""
    study, allocation, source = inputs.study, inputs.allocation, inputs.source
    tables, elsewhere = [table.name for table in allocation.tables], {name: {key} for name, key in PATHS}
    elsewhere["records"] |= {"key", "distinct_from", "edition"}  # no count depends on these
    parts: dict[str, Iterable[bytes]] = {
        "study": [study.settings.model_dump_json(exclude=elsewhere).encode()],
        "areas": (part.write_csv().encode() for part in study.areas.iter_slices(2**18)),
        "records": _bytes_of(source.truth) if isinstance(source, Records) else [source.digest.encode()],
        "earlier release": [digest_of_files([inputs.link.folder / COUNTS]).encode()] if inputs.link else [],
        "noise scales": [repr((tables, allocation.noises())).encode(), allocation.profile_of_node.tobytes()],
        "sampler": [str(SAMPLER_VERSION).encode()],
    }
    digests = {name: hashlib.sha256() for name in parts}
    for name, pieces in parts.items():
        for piece in pieces:
            digests[name].update(piece)
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _bytes_of(truth: Histograms) -> Iterator[bytes]:
    for _, part in slices(truth):
        part.sort_indices()
        yield from (np.asarray(values, "<i8").tobytes() for values in (part.indptr, part.indices, part.data))
