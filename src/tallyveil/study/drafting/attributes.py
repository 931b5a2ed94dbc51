"""Draft an attribute from a codebook's entry."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tallyveil.errors import InputError
from tallyveil.study.drafting.codebook import NUMBER, WHOLE, CodebookEntry
from tallyveil.study.schema import bin_labels
from tallyveil.study.settings import MISSING, NO_WEIGHTS, WEIGHT

MOST_NUMBERS, UNKNOWN = 1000, "unknown"


RANGE = r"(-?\d+)\s*(?:to|\.\.|-|\u2013)\s*(\d+)"


class DraftedAttribute(NamedTuple):
    values: Any
    column: dict[str, Any]
    questions: list[str]  # guesses that the user must confirm


def draft_attribute(
    name: str, entry: CodebookEntry, edges: Sequence[float] | None, *, has_blanks: bool, is_public: bool
) -> DraftedAttribute:
    span, labels, questions, most = entry.span, entry.labels, list[str](), None
    is_short = not span or (span[0] % 1 == span[1] % 1 == 0 and span[1] - span[0] < MOST_NUMBERS)
    if not edges and not is_short:
        if re.search(WEIGHT, name):
            raise InputError(f"{name} looks like a weight. {NO_WEIGHTS}, and choose `attributes=`.")
        raise InputError(f"{name} has too many numbers to list. Bin it with `edges=`, or choose `attributes=`.")
    if not (span or labels or edges):
        raise InputError(f"{name} has no values in the codebook. Choose `attributes=`.")
    if edges:
        labels, ends, questions = _left_by_bins(entry, edges)
        if ends and not is_public:
            questions.append(
                f"The numbers in the records run from {min(ends):g} to {max(ends):g}. Is any of them a code?"
            )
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
    return DraftedAttribute(listed, {key: own for key, own in column.items() if own not in (None, [], {})}, questions)


def _left_by_bins(entry: CodebookEntry, edges: Sequence[float]) -> tuple[dict[str, str | int], list[float], list[str]]:
    """Return the codes that need an explicit rule, the numbers that fall in the bins, and the guesses made.

    A labelled number may be an amount, such as "99 or more", or a code. It is binned if it lies next to other amounts.
    """
    labels, ends, questions = _without_ranges(entry, edges)
    numbers = {code: float(code) for code in labels if re.fullmatch(NUMBER, code)}
    amounts = {code: own for code, own in numbers.items() if not re.search(MISSING, str(labels[code]))}
    low, high, listed = min(ends, default=math.inf), max(ends, default=-math.inf), set(amounts.values())
    for code, number in list(amounts.items()):
        is_near = low - 1 <= number <= high + 1 or (not ends and {number - 1, number + 1} & listed)
        if str(labels[code]) not in (code, code.lstrip("0") or "0") or (ends and not is_near and number > high):
            if number < edges[0] or not is_near:
                del amounts[code]
            fate = "is binned as a number" if code in amounts else "is kept out of the bins, by the codes below"
            questions.append(f"{code}, {labels[code]!r}, {fate}.")
    return {code: label for code, label in labels.items() if code not in amounts}, [*ends, *amounts.values()], questions


def _without_ranges(
    entry: CodebookEntry, edges: Sequence[float]
) -> tuple[dict[str, str | int], list[float], list[str]]:
    """Resolve each range as amounts, or as codes for a missing amount. A code such as "90+" is sent to its bin."""
    labels, ends, questions, bins = dict[str, str | int](), list(entry.span or ()), list[str](), bin_labels(edges)
    for code, label in entry.labels.items():
        span, end = re.fullmatch(RANGE, code), re.fullmatch(r"(<|under )?\s*(\d+)(\+| (?:or|and) (?:more|over))?", code)
        if re.search(MISSING, str(label)) and re.search(r"\d", str(label)) and re.search(r"\d", code):
            questions.append(f"{code}, {label!r}, is taken to mean that the number is missing.")
        if span and not re.search(MISSING, str(label)):
            ends += [int(span[1]), int(span[2])]
        elif span and int(span[2]) - int(span[1]) < MOST_NUMBERS:
            labels |= dict.fromkeys(map(str, range(int(span[1]), int(span[2]) + 1)), label)
        elif end and end[3] and int(end[2]) >= edges[-1]:
            labels[code] = bins[-1]
        elif end and end[1] and edges[0] <= 0 and int(end[2]) <= [*edges, math.inf][1]:
            labels[code] = bins[0]
        else:
            labels[code] = label
            if re.search(r"\d", code) and not re.fullmatch(NUMBER, code):
                questions.append(f"{code!r} is kept out of the bins, by the codes below.")
    return labels, ends, questions
