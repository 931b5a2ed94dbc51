"""Randomized response (Warner, 1965): each answer is made deniable before anyone sees it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import count

import numpy as np
lazy from scipy.special import betaincinv

from tallyveil.arrays import Bools, Ints
from tallyveil.privacy.accounting import SAFETY, PrivacyLoss
from tallyveil.privacy.randomness import Randomness

GRID = 10**9


@dataclass(frozen=True)
class RandomizedResponse:
    """With the chance `truth` a person answers the real question. Otherwise they say yes with the chance `harmless`.

    Two coins have 1/2 for both. Warner's spinner, which asks the opposite question with the chance 1 - p, is the
    same as `truth` = 2p - 1 with `harmless` = 1/2.
    """

    truth: Fraction
    harmless: Fraction = Fraction(1, 2)

    @classmethod
    def at(cls, epsilon: float, harmless: Fraction) -> RandomizedResponse:
        """The design with this epsilon, rounded toward more privacy."""
        odds = math.expm1(epsilon) * min(harmless, 1 - harmless)
        return cls(Fraction(math.floor(GRID * odds / (1 + odds) * (1 - SAFETY)), GRID), harmless)

    def chance_of_yes(self, share: Fraction | float) -> Fraction | float:
        return self.truth * share + (1 - self.truth) * self.harmless

    @property
    def epsilon(self) -> float:
        """The log of the most that one answer can multiply the odds by. The rarer harmless answer tells more."""
        return math.log1p(self.truth / ((1 - self.truth) * min(self.harmless, 1 - self.harmless)))

    @property
    def budget(self) -> PrivacyLoss:
        return PrivacyLoss("epsilon", Fraction(math.ceil(GRID * self.epsilon * (1 + SAFETY)), GRID), "replace")

    def estimate(self, rate_of_yes: float) -> float:
        return float((rate_of_yes - self.chance_of_yes(0)) / self.truth)

    def variance(self, share: float, people: int) -> float:
        """The variance of the estimate, from sampling and from the randomizing together."""
        yes = self.chance_of_yes(share)
        return float(yes * (1 - yes) / (people * self.truth**2))

    def interval(self, yes: int, people: int, confidence: float) -> tuple[float, float]:
        """The Clopper-Pearson interval for the true share. It can reach outside 0 to 1."""
        tail = (1 - confidence) / 2
        low = betaincinv(yes, people - yes + 1, tail) if yes else 0
        high = betaincinv(yes + 1, people - yes, 1 - tail) if yes < people else 1
        return self.estimate(float(low)), self.estimate(float(high))

    def tosses(self, people: int, key: bytes) -> tuple[Bools, Bools]:
        """Who gets the real question, and who would say yes otherwise."""
        randomness = Randomness(key)
        return _tosses(randomness, people, 0, self.truth), _tosses(randomness, people, 1, self.harmless)

    def randomize(self, answers: Bools, key: bytes) -> Bools:
        """Both draws are made for everyone, whatever their answer."""
        is_real, says_yes = self.tosses(len(answers), key)
        return np.where(is_real, answers, says_yes)


def secret_order(people: int, key: bytes) -> Ints:
    """A shuffle that is independent of the tosses. Rows are sorted by 128 random bits each, so that none tie."""
    return np.lexsort(Randomness(key).words(range(people), np.array([2]), range(2))[:, 0, :people])


def _tosses(randomness: Randomness, people: int, query: int, chance: Fraction) -> Bools:
    """Exact Bernoulli draws, by rejection: a word is used only if it is below a multiple of the denominator."""
    result, is_open = np.zeros(people, bool), np.ones(people, bool)
    limit = (2**63 - 1) // chance.denominator * chance.denominator
    for index in count():
        if not is_open.any():
            break
        words = randomness.words(range(people), np.array([query]), range(index, index + 1)).ravel()[:people] & (
            2**63 - 1
        )
        result[is_open] = words[is_open] % chance.denominator < chance.numerator
        is_open &= words >= limit
    return result
