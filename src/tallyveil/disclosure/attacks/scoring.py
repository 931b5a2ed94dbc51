"""Scoring a reconstruction against the truth, always beside baselines that need no reconstruction.

The agreement, putative and confirmed rates, and the modal and proportional guesses, are those of Abowd et al. (2025).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Histograms, Ints, entries_of, row_sums, values_at
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.adversary import Attacker, NamedList, People, match, people_in
from tallyveil.disclosure.attacks.equations import margin_cells
from tallyveil.disclosure.attacks.reconstruct import CERTAIN, Reconstruction
from tallyveil.disclosure.attacks.variability import at_detail
from tallyveil.disclosure.tables.classes import Classes

ATTACK, MODAL, PROPORTIONAL, NO_TABLES = "reconstruction", "modal guess", "proportional guess", "no tables"
RECORDS, OWN_GUESS = "the true records", "the list's own guess"
EVERYONE, ALIKE, UNLIKE = "everyone", "like their neighbours", "unlike their neighbours"
EXPOSED, PROVED, CLAIMED = "unlike, and alone", "unlike, alone, proved area", "claimed unlike and alone"
RANK_STEPS = 40


class Scorer:
    """Holds all that depends only on the truth and the attacker's list, so it can score many reconstructions."""

    def __init__(self, attacker: Attacker, truth: People, outside: NamedList, seed: int) -> None:
        self.attacker, self._truth, self._outside, self._seed = attacker, truth, outside, seed
        # This baseline has the right number of people in each area, and the region's true mix of attributes.
        self._blind = People(truth.leaves, self._rng(0).permutation(truth.cells))
        self._known = attacker.keys(attacker.known, attacker.detail)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose])

    def guesses(self, found: Histograms) -> dict[str, People]:
        """Return the reconstruction and the baselines. The modal and proportional ones replace only its secrets."""
        people, attacker, schema = people_in(found), self.attacker, self.attacker.study.schema
        axes = {variable.axis for variable in attacker.sensitive}
        secret_part = margin_cells(schema.detailed.shape, axes)
        cell_with = np.zeros(attacker.secret_of.max() + 1, np.int64)
        cell_with[attacker.secret_of] = np.arange(schema.size)
        cell_with[attacker.secret_of[people.cells]] = people.cells
        sizes = row_sums(found)
        neighbour = (np.cumsum(sizes) - sizes)[people.leaves] + self._rng(1).integers(sizes[people.leaves])
        donors = {MODAL: cell_with[attacker.modal(people)][people.leaves], PROPORTIONAL: people.cells[neighbour]}
        known_part = people.cells - secret_part[people.cells]
        guessed = {name: People(people.leaves, known_part + secret_part[cells]) for name, cells in donors.items()}
        return {ATTACK: people, **guessed, NO_TABLES: self._blind}

    def agreement(self, guesses: dict[str, People]) -> pl.DataFrame:
        """For each guess, give the percentage of true records that it matches one to one."""
        attacker = self.attacker
        exact, coarse, near = attacker.keys(attacker.detail.covered, attacker.detail)

        def score(name: str) -> dict[str, Any]:
            rng, people = self._rng(2), guesses[name]
            partner = match(self._truth, people, [exact, near] if near.tolerance else [exact], rng)
            linked = np.flatnonzero(partner >= 0)
            counts: dict[str, Any] = {
                "exact": np.count_nonzero(exact.of(self._truth.take(linked)) == exact.of(people.take(partner[linked]))),
                "within_tolerance": len(linked),
                "at_detail": np.count_nonzero(match(self._truth, people, [coarse], rng) >= 0),
            }
            return {"guess": name, **{key: 100 * int(count) / len(partner) for key, count in counts.items()}}

        return pl.DataFrame(in_threads(score, guesses))

    def linkage(self, guesses: dict[str, People], detail: Classes, proved: Bools | None = None) -> pl.DataFrame:
        """Link the attacker's list to each guess, and score the links for each group of people.

        `proved` marks the leaves that have only one solution. Rates are percentages of the people listed.
        """
        attacker, found = self.attacker, guesses[ATTACK]
        partner = match(self._outside.entries, found, attacker.keys(attacker.known, detail), self._rng(3))
        linked = (ATTACK, MODAL, PROPORTIONAL)
        secrets = {name: _of_partner(attacker.secret_of[guesses[name].cells], partner) for name in linked}
        groups = dict(self._groups)
        if proved is not None and EXPOSED in groups:
            groups[PROVED] = groups[EXPOSED] & proved[self._named.leaves]
        claimed = _of_partner(self._nonmodal(found)[1].astype(np.int64), partner) > 0
        rows = [*self._rows(secrets | self._fixed_guesses, groups), *self._rows(secrets, {CLAIMED: claimed})]
        percent = {
            "putative_rate": 100 * pl.col("putative") / pl.col("listed"),
            "confirmed_rate": 100 * pl.col("confirmed") / pl.col("listed"),
            "precision": 100 * pl.col("confirmed") / pl.col("putative"),
        }
        return pl.DataFrame(rows, schema_overrides={"confirmed": pl.Int64}).with_columns(**percent).fill_nan(None)

    def _rows(self, secrets: dict[str, Ints], groups: dict[str, Bools]) -> Iterator[dict[str, Any]]:
        for group, members in groups.items():
            for name, guessed in secrets.items():
                is_right = None if self._answers is None else (guessed == self._answers) & members
                yield {
                    "people": group,
                    "guess": name,
                    "listed": int(members.sum()),
                    "putative": int((members & (guessed >= 0)).sum()),
                    "confirmed": None if is_right is None else int(is_right.sum()),
                }

    @cached_property
    def _named(self) -> People:
        """The true record of the person whom each entry names."""
        assert self._outside.persons is not None
        return self._truth.take(self._outside.persons)

    @cached_property
    def _answers(self) -> Ints | None:
        """Each entry's true secret. A wrong entry gets -2, so it can be linked but never confirmed."""
        if (persons := self._outside.persons) is None:
            return None
        agree = [abs(key.of(self._outside.entries) - key.of(self._named)) <= key.tolerance for key in self._known]
        return np.where(np.any(agree, axis=0) & (persons >= 0), self.attacker.secret_of[self._named.cells], -2)

    @cached_property
    def _groups(self) -> dict[str, Bools]:
        groups = {EVERYONE: np.ones(len(self._outside.entries.cells), bool)}
        if (persons := self._outside.persons) is not None:
            unlike, alone = self._nonmodal(self._truth)
            for name, members in ((ALIKE, ~unlike), (UNLIKE, unlike), (EXPOSED, alone)):
                groups[name] = (persons >= 0) & members[persons]
        return groups

    def _nonmodal(self, people: People) -> tuple[Bools, Bools]:
        """Mark the people outside their area's modal group, and those of them who are unique on what is known."""
        unlike = self.attacker.secret_of[people.cells] != self.attacker.modal(people)[people.leaves]
        return unlike, unlike & pl.Series(self._known[1].of(people)).is_unique().to_numpy()

    @cached_property
    def _fixed_guesses(self) -> dict[str, Ints]:
        """Each entry's secret under the baselines that do not depend on the reconstruction."""

        def linked(people: People) -> Ints:
            partner = match(self._outside.entries, people, self._known, self._rng(4))
            return _of_partner(self.attacker.secret_of[people.cells], partner)

        guesses = dict(zip((NO_TABLES, RECORDS), in_threads(linked, (self._blind, self._truth)), strict=True))
        return guesses if self._outside.guesses is None else {**guesses, OWN_GUESS: self._outside.guesses}

    def prepared(self) -> Scorer:
        """Compute the shared results now, so that threads do not each compute them."""
        _ = self._answers, self._groups, self._fixed_guesses
        return self


def _of_partner(values: Ints, partner: Ints) -> Ints:
    return np.asarray(np.append(values, -1)[partner])


def confidence(found: Reconstruction, detail: Classes) -> tuple[Ints, Ints, Floats]:
    """Return the place and class of each distinct record, and a score that is 1 if presolve alone proves it.

    The score is the mean of two estimates of the probability that such a record exists: the share of draws that have
    it, and the Poisson probability under the fractional fit. The ranking by draws follows Dick et al. (2023),
    "Confidence-Ranked Reconstruction of Census Microdata from Published Statistics".
    """
    places, classes, thousandths = entries_of(at_detail(found, found.draws[0].expected, detail))
    drawn = [values_at(at_detail(found, draw.counts, detail), places, classes) > 0 for draw in found.draws]
    score = (np.mean(drawn, axis=0) + 1 - np.exp(-thousandths / 1000)) / 2
    return places, classes, np.where(thousandths >= CERTAIN, 1, np.minimum(score, 0.999))


def ranking(found: Reconstruction, detail: Classes, truth: Histograms, rng: np.random.Generator) -> pl.DataFrame:
    """Give the percentage of the top distinct records that really occur, ranked by confidence and by commonness."""
    (places, classes, scores), counts = confidence(found, detail), at_detail(found, found.draws[0].counts, detail)
    true = found.equations.by_place(detail.counts(truth))
    is_real, ties = values_at(true, places, classes) > 0, rng.random(len(places))
    common = row_sums(counts)[places] * counts.sum(axis=0)[classes]
    tops, parts = np.setdiff1d(np.ceil(np.linspace(0, len(places), RANK_STEPS + 1)).astype(np.int64), [0]), []
    for name, score in (("confidence", scores), ("commonness", common)):
        hits = np.cumsum(is_real[np.lexsort((ties, -score))])[tops - 1]
        figures = {"top": tops, "top_percent": 100 * tops / max(1, len(places)), "match_rate": 100 * hits / tops}
        parts.append(pl.DataFrame({"ranked_by": pl.Series([name] * len(tops), dtype=pl.String), **figures}))
    return pl.concat(parts)
