"""The arithmetic of a formula.

A formula is parsed with Python's grammar but never executed, and only the forms in `Parser` are accepted. Evaluation
cannot fail on a record, since a failure would reveal that record. An undefined value is NaN, and so is everything that
depends on it.
"""

import ast
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tallyveil.errors import InputError, suggestion

MOST_PARTS = 250  # nodes in a formula's syntax tree


type Values = Any  # a number, or an array with one for each record


type Expression = Callable[[Callable[[str], Values]], Values]  # its argument looks up the values of a name


def _finite(values: Values) -> Values:
    return np.where(np.isfinite(values), values, np.nan)


def _boolean(holds: Callable[..., Values]) -> Callable[..., Values]:
    """Wrap a predicate so that it gives 1 or 0, or NaN if an operand is undefined."""
    return lambda *operands: np.where(np.isnan(sum(operands)), np.nan, holds(*operands))


def _choose(condition: Values, then: Values, otherwise: Values) -> Values:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


def _schedule(base: Values, *steps: Values) -> Values:
    """Apply marginal rates. `steps` alternates thresholds and rates, and a rate applies up to the next threshold."""
    edges = pairwise([*steps[::2], np.inf])
    return sum(
        rate * np.maximum(np.minimum(base, to) - start, 0) for (start, to), rate in zip(edges, steps[1::2], strict=True)
    )


def _chained(operators: Sequence[ast.cmpop], *values: Values) -> Values:
    links = (OPERATORS[type(each)](*pair) for each, pair in zip(operators, pairwise(values), strict=True))
    return reduce(OPERATORS[ast.And], links)


OPERATORS: dict[type, Callable[..., Values]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: lambda a, b: _finite(np.divide(a, b)),
    ast.Pow: lambda a, b: _finite(np.power(a, b) + 0 * (a + b)),  # NumPy takes anything to the power 0 as 1
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: _boolean(np.logical_not),
    ast.And: lambda a, b: _choose(a, _boolean(np.not_equal)(b, 0), 0.0),
    ast.Or: lambda a, b: _choose(a, 1.0, _boolean(np.not_equal)(b, 0)),
    ast.Eq: _boolean(np.equal),
    ast.NotEq: _boolean(np.not_equal),
    ast.Lt: _boolean(np.less),
    ast.LtE: _boolean(np.less_equal),
    ast.Gt: _boolean(np.greater),
    ast.GtE: _boolean(np.greater_equal),
}


# Each function, and the numbers of arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Values], range]] = {
    "min": (lambda *values: reduce(np.minimum, values), range(2, MOST_PARTS)),
    "max": (lambda *values: reduce(np.maximum, values), range(2, MOST_PARTS)),
    "abs": (np.abs, range(1, 2)),
    "floor": (np.floor, range(1, 2)),
    "sqrt": (np.sqrt, range(1, 2)),
    "log": (lambda value: _finite(np.log(value)), range(1, 2)),
    "exp": (lambda value: _finite(np.exp(value)), range(1, 2)),
    "missing": (lambda value: np.isnan(value) * 1.0, range(1, 2)),
    "schedule": (_schedule, range(3, MOST_PARTS, 2)),
}


class Parser:
    """Compiles a formula. A name in `numbers` is looked up as its value, and one in `categories` as a label's index."""

    def __init__(self, numbers: Collection[str], categories: Mapping[str, Sequence[str | int]]) -> None:
        self._numbers, self._categories = numbers, categories

    def parse(self, text: str) -> Expression:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"(\n{text}\n)", mode="eval").body  # brackets let the formula span lines
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"the formula cannot be read: {getattr(error, 'msg', 'it is too deep')}.") from None
        if sum(isinstance(part, ast.expr) for part in ast.walk(tree)) > MOST_PARTS:
            raise InputError(f"a formula can have up to {MOST_PARTS} parts.")
        return self._part(tree)

    def _part(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int() | float() as number) if abs(number) <= 1e300:
                return lambda _: np.float64(number)
            case ast.Name(name):
                return self._name(name)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return self._applied(OPERATORS[type(operator)], [left, right])
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
                return self._applied(OPERATORS[type(operator)], [operand])
            case ast.BoolOp(operator, operands):
                return self._applied(lambda *values: reduce(OPERATORS[type(operator)], values), operands)
            case ast.IfExp(condition, then, otherwise):
                return self._applied(_choose, [condition, then, otherwise])
            case ast.Compare(left, [operator], [right]):
                return self._comparison(node, left, operator, right)
            case ast.Compare(left, operators, others) if all(type(each) in OPERATORS for each in operators):
                return self._applied(partial(_chained, operators), [left, *others])
            case ast.Call(ast.Name(name), arguments, []):
                if name not in FUNCTIONS:
                    raise InputError(f'"{name}" is not a function.{suggestion(name, FUNCTIONS)}')
                function, takes = FUNCTIONS[name]
                if len(arguments) not in takes:
                    raise InputError(f"{name} cannot take {len(arguments)} values.")
                return self._applied(function, arguments)
        raise InputError(f"a formula cannot hold {ast.unparse(node)}.")

    def _applied(self, function: Callable[..., Values], operands: Sequence[ast.expr]) -> Expression:
        parts = [self._part(operand) for operand in operands]
        return lambda look_up: function(*(part(look_up) for part in parts))

    def _name(self, name: str) -> Expression:
        if name in self._numbers:
            return lambda look_up: look_up(name)
        if name not in self._categories:
            known = suggestion(name, [*self._numbers, *self._categories])
            raise InputError(f'"{name}" is not a number, a parameter, an attribute or a recode.{known}')
        labels = self._categories[name]
        if not all(isinstance(label, int) for label in labels):
            raise InputError(f'{name} is not a number. Compare it, as in {name} == "{labels[0]}".')
        return _by_label(name, labels)

    def _comparison(self, whole: ast.expr, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Expression:
        match left, operator, right:
            case ast.Name(name), ast.Eq() | ast.NotEq(), ast.Constant(str()) if name in self._categories:
                return self._membership(name, [right], wanted=isinstance(operator, ast.Eq))
            case (ast.Name(name), ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items)) if (
                name in self._categories
            ):
                return self._membership(name, items, wanted=isinstance(operator, ast.In))
        if type(operator) not in OPERATORS:
            raise InputError(f"a formula cannot hold {ast.unparse(whole)}.")
        return self._applied(OPERATORS[type(operator)], [left, right])

    def _membership(self, name: str, items: Sequence[ast.expr], *, wanted: bool) -> Expression:
        labels = list(map(str, self._categories[name]))
        listed = {str(item.value) if isinstance(item, ast.Constant) else ast.unparse(item) for item in items}
        for stray in sorted(listed - set(labels)):
            raise InputError(f'"{stray}" is not a value of {name}.{suggestion(stray, labels)}')
        return _by_label(name, [(label in listed) == wanted for label in labels])


def _by_label(name: str, values: Sequence[object]) -> Expression:
    table = np.array(values, float)
    return lambda look_up: table[look_up(name)]
