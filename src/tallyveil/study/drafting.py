"""From a codebook's entry to an attribute of a draft."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tallyveil.errors import refuse_any
from tallyveil.study.codebook import NUMBER, WHOLE, Entry
from tallyveil.study.schema import bin_labels
from tallyveil.study.settings import MISSING, NO_WEIGHTS, WEIGHT

MOST_NUMBERS, UNKNOWN = 1000, "unknown"


class Drafted(NamedTuple):
    values: Any
    column: dict[str, Any]
    doubts: list[str]  # for the user to settle


def drafted(name: str, entry: Entry, edges: Sequence[float] | None, *, has_blanks: bool, is_public: bool) -> Drafted:
    span, labels, doubts, most = entry.span, entry.labels, list[str](), None
    is_short = not span or (span[0] % 1 == span[1] % 1 == 0 and span[1] - span[0] < MOST_NUMBERS)
    refuse_any(
        {
            f"{name} looks like a weight. {NO_WEIGHTS}, and choose --attributes.": re.search(WEIGHT, name)
            and not edges
            and not is_short,
            f"{name} has too many numbers to list. Bin it with --edges, or choose --attributes.": not edges
            and not is_short,
            f"{name} has no values in the codebook. Choose --attributes.": not (span or labels or edges),
        }
    )
    if edges:
        labels, ends, doubts = _left_by_bins(entry, edges[0])
        if ends and not is_public:
            doubts.append(f"The numbers in the records run from {min(ends):g} to {max(ends):g}. Is any of them a code?")
        most = max(ends) if ends and is_public and max(ends) >= edges[-1] else None
    numbers = [] if edges or not span else list(range(int(span[0]), int(span[1]) + 1))
    ordered = {**{str(number): number for number in numbers}, **labels}
    if numbers:
        ordered = dict(
            sorted(ordered.items(), key=lambda item: (0, int(item[0])) if re.fullmatch(WHOLE, item[0]) else (1, 0))
        )
    values = list(dict.fromkeys([*bin_labels(edges or ()), *ordered.values()]))
    other = next((value for value in values if str(value).casefold() == UNKNOWN), UNKNOWN) if has_blanks else None
    if other is not None and other not in values:
        values.append(other)
    codes = {code: label for code, label in labels.items() if edges or code != str(label)}
    column = {"edges": list(edges or ()), "most": most, "codes": codes, "other": other}
    listed = {"from": numbers[0], "to": numbers[-1]} if values == numbers and not labels else values
    return Drafted(listed, {key: own for key, own in column.items() if own not in (None, [], {})}, doubts)


def _left_by_bins(entry: Entry, first: float) -> tuple[dict[str, str | int], list[float], list[str]]:
    """The codes that stay out of the bins, the numbers that go in, and what was a guess.

    A number with a label may be an amount, as "99 or more" is, or a code. One with neighbours is binned.
    """
    numbers = {code: float(code) for code in entry.labels if re.fullmatch(NUMBER, code)}
    amounts = {code: own for code, own in numbers.items() if not re.search(MISSING, str(entry.labels[code]))}
    (low, high), listed, doubts = entry.span or (math.inf, -math.inf), set(amounts.values()), list[str]()
    for code, number in list(amounts.items()):
        if not re.fullmatch(NUMBER, str(label := entry.labels[code])):
            if number < first or not (low - 1 <= number <= high + 1 or {number - 1, number + 1} & listed):
                del amounts[code]
            fate = "is binned as a number" if code in amounts else "is kept out of the bins, by the codes below"
            doubts += [f"{code}, {label!r}, {fate}."] * (number >= first)
    left = {code: label for code, label in entry.labels.items() if code not in amounts}
    return left, [*(entry.span or ()), *amounts.values()], doubts
