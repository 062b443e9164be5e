"""The Python expressions inside a formula, such as `log(price)`, checked and interpreted.

Formulaic would hand them to `eval`. A formula can come from someone else's saved fit, so we interpret them
ourselves, and nothing outside the tables below can run.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms

from econbayes.data.columns import LAST_CHOICE, NOT_SHOWN
from econbayes.data.numerals import amounts
from econbayes.errors import ModelError

MOST_COLUMNS = 500
_MOST_UNNAMED = 50

_NUMPY_NAMES = (
    "abs arcsinh ceil clip cos exp expm1 floor log log10 log1p log2 maximum minimum sign sin sqrt square tanh where"
)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _NUMPY_NAMES.split()}
_FUNCTIONS = {"I": lambda x: x} | _ELEMENTWISE | {f"np.{name}": function for name, function in _ELEMENTWISE.items()}


def _piecewise(values: Any, knots: Any) -> dict[str, Any]:
    """A column for the slope between each two knots, and beyond the first and the last."""
    points = np.array(knots, dtype=float, ndmin=1)
    if not (points.ndim == 1 and 0 < len(points) < MOST_COLUMNS and (np.diff(points) > 0).all()):
        raise ValueError("its knots must be a list of rising numbers, as in piecewise(price, [10, 20]).")
    columns = {f"to {points[0]:g}": np.minimum(values, points[0]) - points[0]}
    columns |= {f"{low:g} to {high:g}": np.clip(values, low, high) - low for low, high in pairwise(points)}
    return columns | {f"from {points[-1]:g}": np.maximum(values, points[-1]) - points[-1]}


# These learn a state from the fitted data, and reuse it on new data.
_STATEFUL = {name: transforms.TRANSFORMS[name] for name in ("center", "scale", "poly", "bs", "cr", "cc")}
_CONTRASTS = {
    f"contr.{name}": getattr(transforms.ContrastsRegistry, name)
    for name in ("treatment", "sum", "helmert", "poly", "diff", "SAS")
}
_CODINGS = {"dummy": "contr.treatment", "effects": "contr.sum"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or, ast.Invert: np.logical_not},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}
JOINING_COMPARISONS = (
    "Put each comparison in brackets of its own, and join them with & (and), | (or) and ~ (not), "
    "as in I((age > 18) & ~(kids == 0))."
)
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


class Expression:
    """One factor of a formula: a column's name, or code over columns.

    `columns` are the columns that it reads. `category` is the one that it wraps in `C(...)`, if any. `compared` are
    the columns that it compares with a label, each with that label.
    """

    def __init__(self, text: str, is_name: bool) -> None:
        self.text, self.quoted = text, f"`{text}`" if is_name else f"{{{text}}}"  # the latter is safe in a formula
        self.columns: list[str] = []
        self.category: str | None = None
        self.compared: list[tuple[str, str]] = []
        self.needs_order = False
        self._quoted: dict[str, str] = {}
        try:
            self._tree = (
                ast.Name(text) if is_name else ast.parse(QUOTED.sub(self._alias, text).strip(), mode="eval").body
            )
        except SyntaxError as error:
            raise ModelError(f"The term {text!r} is not a valid expression: {error.msg}.") from None
        if isinstance(self._tree, ast.Call) and ast.unparse(self._tree.func) == "C":
            self._read_category(self._tree)
        elif isinstance(self._tree, ast.Call) and ast.unparse(self._tree.func) in _CODINGS:
            contrasts = ast.keyword("contrasts", ast.parse(_CODINGS[ast.unparse(self._tree.func)], mode="eval").body)
            self._read_category(ast.Call(self._tree.func, self._tree.args, [*self._tree.keywords, contrasts]))
        else:
            self._check(self._tree)
        if not self.columns:
            raise ModelError(f"The term {text!r} uses no column. Arithmetic goes inside I(), as in I(2 * x).")

    @property
    def plain(self) -> str:
        """As a user would write it in a formula."""
        return self.quoted if self.quoted.startswith("`") and not self.text.isidentifier() else self.text

    @property
    def has_jumps(self) -> bool:
        """Whether it compares or rounds, and so has no derivative to speak of."""
        names = {
            ast.unparse(node.func).removeprefix("np.") for node in ast.walk(self._tree) if isinstance(node, ast.Call)
        }
        kinds = ast.Compare | ast.FloorDiv | ast.Mod
        return bool(names & {"ceil", "floor", "sign"}) or any(isinstance(node, kinds) for node in ast.walk(self._tree))

    @property
    def learns(self) -> bool:
        """Whether it learns something from the fitted data."""
        calls = (ast.unparse(node.func) for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        return any(name in _STATEFUL or name == "linear" for name in calls)

    def evaluate(self, columns: Mapping[str, "pd.Series[Any]"], state: dict[str, Any]) -> Any:
        """The values, for an expression that is no `C(...)`. Stateful functions fill `state`, or else follow it."""
        try:
            with np.errstate(all="ignore"):
                return self._evaluate(self._tree, columns, state)
        except (TypeError, ValueError, ArithmeticError, IndexError, RuntimeError) as error:
            raise ModelError(f"The term {self.text!r} could not be computed: {error}") from error

    def _alias(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        alias = f"_quoted_column_{len(self._quoted)}_"
        self._quoted[alias] = match[2]
        return f" {alias} "

    def _refuse(self, node: ast.AST) -> ModelError:
        return ModelError(
            f"The term {self.text!r} is not allowed, because of {ast.unparse(node)!r}. A formula may use columns, "
            "numbers, arithmetic, comparisons, C, dummy, effects, linear, piecewise, "
            f"{LAST_CHOICE} and {', '.join(['I', *_ELEMENTWISE, *_STATEFUL])}. "
            "Write a power as **, put a name with a dot or a space in `backticks`, "
            "and compute anything else as a column first."
        )

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self._refuse(node) from None

    def _arguments(self, call: ast.Call, skip: int) -> tuple[list[Any], dict[str, Any]]:
        if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in call.keywords):
            raise self._refuse(call)
        named = {str(keyword.arg): self._literal(keyword.value) for keyword in call.keywords}
        return [self._literal(node) for node in call.args[skip:]], named

    def _read_category(self, call: ast.Call) -> None:
        named = dict(zip(("data", "contrasts"), call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
        if (
            not isinstance(named.get("data"), ast.Name)
            or len(call.args) > 2
            or len(named) < len(call.args) + len(call.keywords)
            or set(named) - {"data", "contrasts", "levels"}
        ):
            raise self._refuse(call)
        self._check(named["data"])
        self.category = self.columns[0]
        self.levels = self._literal(named["levels"]) if "levels" in named else None
        self.contrasts = None
        if node := named.get("contrasts"):
            contrast = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
            if ast.unparse(contrast.func) not in _CONTRASTS:
                raise self._refuse(node)
            positional, keywords = self._arguments(contrast, 0)
            self.needs_order = ast.unparse(contrast.func) in ("contr.poly", "contr.diff")
            try:
                self.contrasts = _CONTRASTS[ast.unparse(contrast.func)](*positional, **keywords)
            except TypeError:
                raise self._refuse(node) from None

    def _check(self, node: ast.expr) -> None:
        children: list[ast.expr] = []
        match node:
            case ast.Name(name):
                self.columns.append(self._quoted.get(name, name))
            case ast.Call(ast.Name("last_choice"), [], []):
                self.columns.append(LAST_CHOICE)
            case ast.Call(ast.Name("linear"), [ast.Name() as column], []):
                children = [column]
            case ast.Call(ast.Name("piecewise"), [first, knots], []):
                self._literal(knots)
                children = [first]
            case ast.Constant(int() | float()):
                pass
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                children = [operand]
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                children = [left, right]
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                children = [side for side in (left, right) if not isinstance(getattr(side, "value", None), str)]
                for one, label in (left, right), (right, left):
                    if isinstance(one, ast.Name) and isinstance(label, ast.Constant) and isinstance(label.value, str):
                        self.compared.append((self._quoted.get(one.id, one.id), label.value))
            case ast.Compare(_, [_, _, *_]) | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                raise ModelError(f"The term {self.text!r} is not allowed. {JOINING_COMPARISONS}")
            case ast.Call(function, arguments, []) if ast.unparse(function) in _FUNCTIONS:
                # A ufunc takes one argument too many as the place for its output.
                if len(arguments) != getattr(_FUNCTIONS[ast.unparse(function)], "nin", len(arguments)):
                    raise self._refuse(node)
                children = arguments
            case ast.Call(ast.Name(name), [first, *_]) if name in _STATEFUL:
                positional, named = self._arguments(node, 1)
                sizes = (
                    [*positional[:3], named.get("df"), named.get("degree")] if name not in ("center", "scale") else []
                )
                if any(isinstance(size, int | float) and size > MOST_COLUMNS for size in sizes):
                    raise ModelError(f"The term {self.text!r} asks for more than the limit of {MOST_COLUMNS} columns.")
                children = [first]
            case _:
                raise self._refuse(node.func if isinstance(node, ast.Call) else node)
        for child in children:
            self._check(child)

    def _evaluate(self, node: ast.expr, columns: Mapping[str, "pd.Series[Any]"], state: dict[str, Any]) -> Any:
        def number(child: ast.expr) -> Any:
            value = self._evaluate(child, columns, state)
            if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
                raise TypeError(
                    f"column {value.name!r} holds categories, which can only be compared with == or !=, "
                    "or read by linear()."
                )
            return np.asarray(value, dtype=float)

        match node:
            case ast.Name(name):
                return columns[self._quoted.get(name, name)]
            case ast.Call(ast.Name("last_choice")):
                return columns[LAST_CHOICE]
            case ast.Call(ast.Name("linear"), [column]):
                learned = state.setdefault(self.text, {}).setdefault(ast.unparse(node), {})
                return _as_linear(self._evaluate(column, columns, state), learned)
            case ast.Call(ast.Name("piecewise"), [first, knots]):
                return _piecewise(number(first), self._literal(knots))
            case ast.Constant(value):
                return value
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](number(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Compare(left, [op], [right]):
                is_order = not isinstance(op, ast.Eq | ast.NotEq)
                sides = [number(side) if is_order else self._evaluate(side, columns, state) for side in (left, right)]
                if _is_text(sides[0]) != _is_text(sides[1]):
                    raise TypeError("it compares text with a number, which are never equal. Labels go in quotes.")
                result = _OPERATORS[type(op)](*(np.asarray(x) if isinstance(x, pd.Series) else x for x in sides))
                return np.where(pd.isna(sides[0]) | pd.isna(sides[1]), np.nan, result)
            case ast.Call(ast.Name(name), [first, *_]) if name in _STATEFUL:
                positional, named = self._arguments(node, 1)
                learned = state.setdefault(self.text, {}).setdefault(ast.unparse(node), {})
                return _STATEFUL[name](number(first), *positional, _state=learned, **named)
        assert isinstance(node, ast.Call)
        return _FUNCTIONS[ast.unparse(node.func)](*map(number, node.args))


def _as_linear(column: "pd.Series[Any]", state: dict[str, Any]) -> Any:
    """A factor's levels as numbers. One that was not shown counts as their average."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    levels, used = column.cat.categories, np.unique(column.cat.codes)
    numbers = amounts(levels)
    if len(words := levels[used][np.isnan(numbers[used]) & (levels[used] != NOT_SHOWN)]):
        raise TypeError(f"the level {words[0]!r} is no number. Name the levels by numbers, or leave out linear().")
    if "average" not in state:
        state["average"] = float(np.nanmean(numbers[used]))
    return np.where(np.isnan(numbers), state["average"], numbers)[column.cat.codes]


def _is_text(value: Any) -> bool:
    labels = getattr(getattr(value, "dtype", None), "categories", None)
    return isinstance(value, str) if labels is None else not pd.api.types.is_numeric_dtype(labels)


def distinct_levels(levels: list[Any], uses: Iterable[Expression]) -> list[Any]:
    """Of a column of very many labels that is only compared, as in `I(city == "Paris")`: those named, and one other."""
    if len(levels) <= _MOST_UNNAMED:
        return levels
    texts = " ".join(use.text for use in uses)
    named = [level for level in levels if repr(level) in texts or f'"{level}"' in texts]
    return [*[level for level in levels if level not in named][:1], *named]
