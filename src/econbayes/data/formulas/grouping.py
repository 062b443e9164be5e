"""The parts of a formula that group its rows: lme4's `(1 + x | unit)`, and fixest's `y ~ x | firm + year`.

Among covariates, the same bar names the terms on which they act.
"""

import itertools
import re
from typing import NamedTuple

from econbayes.data.formulas.expressions import QUOTED
from econbayes.data.formulas.formula import Formula
from econbayes.errors import ModelError, listing

_NAME = re.compile(r"`([^`]+)`|([\w.]+)")


class UnitTerms(NamedTuple):
    formula: str  # with all terms, and no bar
    varying: Formula
    unit: str
    is_independent: bool


def _masked(text: str) -> tuple[str, list[int]]:
    """With quoted names as letters, and the depth of the brackets after each character."""
    masked = QUOTED.sub(lambda match: "x" * len(match[0]), text)
    return masked, list(itertools.accumulate((sign in "([{") - (sign in ")]}") for sign in masked))


def _unit_spans(text: str) -> list[tuple[int, int, int, int]]:
    """Where each `(terms | unit)` starts, where its bars start and end, and where it ends."""
    (masked, depths), spans = _masked(text), []
    for match in re.finditer(r"[~+:*-]\s*\(", masked):
        if depths[start := match.end() - 1] == 1 and 0 in depths[start:]:
            end = depths.index(0, start)
            bars = [at for at in range(start, end) if masked[at] == "|" and depths[at] == 1]
            spans += [(start, bars[0], bars[-1] + 1, end + 1)] if bars else []
    return spans


def has_unit_terms(text: object) -> bool:
    return isinstance(text, str) and bool(_unit_spans(text))


def split_unit_terms(text: str) -> UnitTerms:
    """A term that varies has a mean, whether or not the rest of the formula names it."""
    rest, parts, units, bars = text, list[Formula](), list[str](), set[str]()
    for start, bar, after, end in reversed(_unit_spans(text)):
        before = rest[:start].rstrip()
        if before[-1] not in "~+" or rest[end:].strip()[:1] not in "+-|":
            raise ModelError(f"Add {text[start:end]} to the formula as a term of its own, with a +.")
        rest = (before[:-1] if before.endswith("+") else f"{before} 1") + rest[end:]
        parts.insert(0, Formula(text[start + 1 : bar], "list of terms that vary"))
        units = [*map(str.strip, re.split(r"/(?=(?:[^`]*`[^`]*`)*[^`]*$)", text[after : end - 1])), *units]
        bars.add(text[bar:after])
    unit = _only_unit(list(dict.fromkeys(units)))
    if split_fixed_effects(rest)[1]:
        raise ModelError(
            f"The formula has both effects of {unit!r} that vary and absorbed fixed effects. Write the fixed ones as "
            "factors, as in '+ C(year)'."
        )
    sizes = [len(part.terms) + part.intercept for part in parts]
    if not all(sizes) or bars - {"|", "||"}:
        raise ModelError(f"Name the terms that vary before one bar or two, as in (1 + x | {unit}).")
    if len(parts) > 1 and max(sizes) > 1 and bars != {"||"}:
        raise ModelError(
            f"The coefficients of {unit!r} are all correlated, as in (1 + x + z | {unit}), or all independent, as in "
            f"(1 + x + z || {unit}). Write them in one pair of brackets."
        )
    terms = [*(term for part in parts for term in part.quoted_terms), *["1"] * any(part.intercept for part in parts)]
    is_independent = len(parts) > 1 or bars == {"||"}
    return UnitTerms(" + ".join([rest, *terms]), Formula(" + ".join(["0", *terms])), unit, is_independent)


def split_covariates(text: str) -> tuple[Formula, dict[str, str]]:
    """From "age + (income | price)": all covariates, and for those that act on only some terms, those terms."""
    if not isinstance(text, str) or not (spans := _unit_spans(rest := f"+{text}")):
        return Formula(text, "covariates"), {}
    acts_on: dict[str, list[str]] = {}
    listed = []
    for start, bar, after, end in reversed(spans):
        if not rest[:start].rstrip().endswith("+") or rest[end:].strip()[:1] not in "+":
            raise ModelError(f"Add {rest[start:end]} to the covariates with a +, as in 'age + (income | price)'.")
        listed += (some := Formula(rest[start + 1 : bar], "covariates")).quoted_terms[::-1]
        for term in some.terms:
            acts_on.setdefault(term, []).append(rest[after : end - 1].strip())
        rest = f"{rest[:start]}1{rest[end:]}"
    everywhere = Formula(rest[1:], "covariates")
    formula = Formula(" + ".join([*everywhere.quoted_terms, *reversed(listed)]), "covariates")
    return formula, {term: " + ".join(terms) for term, terms in acts_on.items() if term not in everywhere.terms}


def _only_unit(units: list[str]) -> str:
    if len(units) > 1:
        raise ModelError(
            f"Coefficients can vary by one grouping, and the formula has {listing(units)}. Keep the one with the most "
            f"levels, and write any other as a factor, as in '+ C({units[0]})' or '+ C({units[-1]})'."
        )
    if not (name := _NAME.fullmatch(units[0])):
        raise ModelError(f"The unit after the bar is one column, not {units[0]!r}. Join several into a new column.")
    return name[1] or name[2]


def split_fixed_effects(text: str) -> tuple[str, list[list[str]]]:
    """The formula before its bar, and the columns of each fixed effect after it. `a^b` has a level for each pair."""
    masked, depths = _masked(text if isinstance(text, str) else "")
    bars = [at for at, sign in enumerate(masked) if sign == "|" and not depths[at]]
    if not bars or "~" not in masked[: bars[0]]:
        return text, []
    listed = re.sub(r"\b(?:C|factor)\(([^()]*)\)", r"\1", text[bars[0] + 1 :])
    if not re.fullmatch(r"\s*x\s*([+^:]\s*x\s*)*", _NAME.sub("x", listed)):
        raise ModelError(
            f"After its one bar, the formula lists the columns of fixed effects, as in 'y ~ x | firm + year', not "
            f"{listed.strip()!r}. Instruments go before it, as in 'y ~ x + [w ~ z] | firm'."
        )
    effects: list[list[str]] = [[]]
    for match in re.finditer(rf"{_NAME.pattern}|\+", listed):
        if match[0] == "+":
            effects.append([])
        else:
            effects[-1].append(match[1] or match[2])
    return text[: bars[0]].rstrip(), list(map(list, dict.fromkeys(map(tuple, effects))))


def without_fixed_effects(text: str, model: str) -> str:
    """For a model that cannot absorb any."""
    if effects := split_fixed_effects(text)[1]:
        raise ModelError(
            f"{model} cannot absorb fixed effects; only IV and a Regression with normal errors can. Write "
            f"'+ (1 | {effects[0][0]})' for effects that vary about a mean, or '+ C({effects[0][0]})' for a few levels."
        )
    return text
