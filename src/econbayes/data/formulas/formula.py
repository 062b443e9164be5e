"""The right side of a formula: parsed by formulaic, checked, and not yet tied to any data."""

import itertools
import math
import re
from contextlib import suppress
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term

from econbayes.data.columns import LAST_CHOICE
from econbayes.data.formulas.expressions import JOINING_COMPARISONS, MOST_COLUMNS, QUOTED, Expression
from econbayes.errors import ModelError

_MOST_CHARACTERS = 20_000
_ALIAS = re.compile(r"_quoted_name_\d+_")
_SIGNS = re.compile(r"[=!]=|[<>&|~,()\[\]{}]")


class Formula:
    """`terms` maps each term's text to the texts of its factors, and `expressions` maps those to their code."""

    def __init__(self, text: str, purpose: str = "formula") -> None:
        if not isinstance(text, str):
            raise ModelError(f"The {purpose} must be text, such as 'brand + price', not a {type(text).__name__}.")
        self.text = text
        self.intercept = False
        self.terms: dict[str, list[str]] = {}
        self.expressions: dict[str, Expression] = {}
        for term in _parse(text, purpose):
            if str(term) == "1" and term.factors[0].eval_method == Factor.EvalMethod.LITERAL:
                self.intercept = True
                continue
            self.terms[str(term)] = [factor.expr for factor in term.factors]
            for factor in term.factors:
                self.expressions[factor.expr] = Expression(factor.expr, factor.eval_method == Factor.EvalMethod.LOOKUP)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for expression in self.expressions.values() for column in expression.columns))

    def require_brackets(self) -> None:
        """Python reads `a > 0 & b` as `a > (0 & b)`, and R and Stata as `(a > 0) & b`. They differ on `~a > 0` too.

        Only the text can tell, since the parser drops brackets that Python does not need.
        """
        masked = QUOTED.sub(lambda match: " " * len(match[0]), self.text)
        groups: list[tuple[int, str]] = []  # of each open bracket: its place, and the signs directly within it
        for match in _SIGNS.finditer(masked):
            if match[0] in "([{":
                groups.append((match.end(), ""))
            elif groups and match[0] in ")]}":
                start, signs = groups.pop()
                if re.search("[&|~][^,]*=|=[^,]*[&|]", signs):
                    raise ModelError(
                        f"{self.text[start : match.start()]!r} could be read in two ways. {JOINING_COMPARISONS}"
                    )
            elif groups:
                groups[-1] = groups[-1][0], groups[-1][1] + (match[0] if match[0] in "&|~," else "=")

    @property
    def has_state(self) -> bool:
        return LAST_CHOICE in self.columns

    @property
    def quoted_terms(self) -> list[str]:
        """As a formula would have them."""
        return [":".join(self.expressions[text].quoted for text in factors) for factors in self.terms.values()]

    def without_state(self) -> str:
        """The text of the terms that do not use the last choice."""
        kept = [
            term
            for term, factors in zip(self.quoted_terms, self.terms.values(), strict=True)
            if not any(LAST_CHOICE in self.expressions[text].columns for text in factors)
        ]
        return " + ".join(["0", *kept])

    @property
    def table_columns(self) -> list[str]:
        """The columns that a table of choices must have."""
        return [name for name in self.columns if name != LAST_CHOICE]


def split_equation(text: str, several: bool = False) -> tuple[Formula, Formula]:
    """The two sides of "y ~ x"."""
    if not isinstance(text, str):
        raise ModelError(f"The formula must be text, such as 'y ~ x', not a {type(text).__name__}.")
    masked = QUOTED.sub(lambda match: " " * len(match[0]), text)
    depths = itertools.accumulate((character in "([{") - (character in ")]}") for character in masked)
    tildes = [at for at, depth in enumerate(depths) if masked[at] == "~" and not depth]
    if len(tildes) != 1 or not text[: tildes[0]].strip():
        raise ModelError(f"The formula {text!r} needs an outcome, one ~ and its terms, as in 'y ~ x'.")
    _check_sum_of_outcomes(text[: tildes[0]].strip())
    left, right = Formula(text[: tildes[0]], "outcome"), Formula(text[tildes[0] + 1 :])
    if len(left.terms) > 1 and not several:
        raise ModelError(
            f"The formula {text!r} has several outcomes. Fit a MultivariateRegression, or write I(a + b) for their sum."
        )
    return left, right


def find_instruments(text: str) -> tuple[str, list[re.Match[str]]]:
    """The text with its quoted names blanked, and each `[w ~ z]` in that."""
    masked = QUOTED.sub(lambda match: " " * len(match[0]), text) if isinstance(text, str) else ""
    return masked, [*re.finditer(r"\[(?:[^][]|\[[^][]*\])*~(?:[^][]|\[[^][]*\])*\]", masked)]


def split_instruments(text: str) -> tuple[Formula, str, Formula, Formula]:
    """From "y ~ x + [w ~ z]": the outcome, the text of the exogenous terms, the endogenous ones and the instruments."""
    masked, found = find_instruments(text)
    if (
        len(found) != 1
        or not re.search(r"[~+]\s*$", masked[: found[0].start()])
        or masked[found[0].end() :].strip()[:1] not in "+-"
    ):
        raise ModelError(
            "An IV's formula adds one pair of brackets to its terms, as in 'y ~ x + [endogenous ~ z1 + z2]'."
        )
    start, end = found[0].span()
    before = text[:start].rstrip()
    outcome, exogenous = split_equation((before[:-1] if before.endswith("+") else f"{before} 1") + text[end:])
    if re.search("[:*]", re.sub(r"\(.*\)", "", masked[start:end].partition("~")[0])):
        raise ModelError("Each endogenous term is one column of numbers. A product goes inside I(), as in I(w * x).")
    endogenous, instruments = split_equation(text[start + 1 : end - 1], several=True)
    return outcome, exogenous.text, endogenous, instruments


def _check_sum_of_outcomes(text: str) -> None:
    """Formulaic would read `y - x` as y without the term x."""
    with suppress(FormulaicError, SyntaxError, RecursionError):  # reported when the text is parsed in earnest
        nodes = [DefaultFormulaParser(include_intercept=False).get_ast(text)]
        while nodes:
            node = nodes.pop()
            if node.operator.symbol != "+" if isinstance(node, ASTNode) else node is None or node.kind.value == "value":
                raise ModelError(f"Arithmetic in an outcome goes inside I(), as in I({text}).")
            nodes += getattr(node, "args", [])


def _parse(text: str, purpose: str) -> list[Term]:
    if len(text) > _MOST_CHARACTERS:
        raise ModelError(f"The {purpose} is longer than the limit of {_MOST_CHARACTERS:,} characters.")
    names: dict[str, str] = {}
    try:
        if _most_terms(DefaultFormulaParser().get_ast(plain := _with_aliases(text, names))) > 20 * MOST_COLUMNS:
            raise ModelError(f"The {purpose} expands to more than the limit of {MOST_COLUMNS} columns.")
        parsed = formulaic.Formula(plain)
    except (FormulaicError, SyntaxError) as error:
        cause = (
            "name each column instead of a dot."
            if "`.`" in str(error)
            else str(error).splitlines()[0].partition(" (tip")[0]
        )
        is_logical = re.search(r"!(?!=)|&|\|\|", QUOTED.sub("", text))
        remedy = JOINING_COMPARISONS if is_logical else "Arithmetic goes inside I(), as in I(x / 100)."
        raise ModelError(f"The {purpose} {text!r} could not be read: {cause} {remedy}") from None
    except RecursionError:
        raise ModelError(f"The {purpose} has too many parts; the limit is {MOST_COLUMNS} columns.") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ModelError(f"The {purpose} {text!r} must be a right side only, such as 'brand + price', with no ~ or |.")
    quoted = {alias: name for name, alias in names.items()}
    for factor in (factor for term in parsed for factor in term.factors):
        factor.expr = _ALIAS.sub(lambda match: quoted.get(match[0], match[0]), factor.expr)
    return list(parsed)


def _with_aliases(text: str, names: dict[str, str]) -> str:
    """Formulaic restores the quoted names in code by replacing text, so `Q1.1` would break `Q1.10`."""

    def alias(match: re.Match[str]) -> str:
        return match[1] or names.setdefault(match[0], f"_quoted_name_{len(names)}_")

    for token in reversed([piece for piece in tokenize(text) if piece.kind is piece.Kind.PYTHON]):
        start, end = token.source_start, token.source_end + 1
        text = text[:start] + QUOTED.sub(alias, text[start:end]) + text[end:]
    return text


def _most_terms(node: Any) -> float:
    """A bound on the terms of a parsed formula, so that a*b*c*… is refused before it is expanded."""
    if not isinstance(node, ASTNode):
        return 1
    counts = list(map(_most_terms, node.args))
    match node.operator.symbol:
        case ":":
            return math.prod(counts)
        case "*":
            return math.prod(counts) + sum(counts)
        case "**" | "^":
            if not isinstance(node.args[0], ASTNode):  # in a formula, a power only crosses terms
                raise ModelError(
                    f"In a formula a power of {node.args[0]} is just that term. "
                    f"Write I({node.args[0]}**{node.args[1]})."
                )
            power = str(getattr(node.args[1], "token", ""))
            return float(min(counts[0], 1e6) ** int(power)) if power.isdigit() and int(power) < 20 else math.inf
    return sum(counts)
