"""Which terms of a hierarchical model are the same for all units, and how many may vary."""

from collections.abc import Collection, Sequence

from econbayes.data.formulas.coding import Block
from econbayes.data.formulas.formula import Formula
from econbayes.errors import ModelError, suggestion

MOST_VARYING = 200


def find_terms(
    terms: str | Collection[str] | None, blocks: Sequence[Block], names: Sequence[str], what: str
) -> list[int]:
    """The columns of the formula's terms that are named, as a formula's right side or as a list."""
    columns: dict[frozenset[str], list[int]] = {}
    for block in blocks:
        columns.setdefault(frozenset(block.term.split(":")), []).extend(block.columns)
    found: set[int] = set()
    for text in [terms] if isinstance(terms, str) else terms or []:
        if frozenset({"1"}) in columns and "Intercept" in str(text).replace("+", " ").split():
            found.update(columns[frozenset({"1"})])
            text = " + ".join(part for part in text.split("+") if part.strip() != "Intercept")
        known = any(text == block.term for block in blocks) or text in names
        for term in [text] if known else Formula(text, f"list of {what}s").terms:
            if (key := frozenset(term.split(":"))) not in columns:
                whole = "Name whole terms of the formula, not single levels. " * (term in names)
                raise ModelError(
                    f"The {what} {term!r} is not a term of the formula. "
                    f"{whole}{suggestion(term, [block.term for block in blocks])}"
                )
            found.update(columns[key])
    return sorted(found)


def find_common(common: str | Collection[str] | None, blocks: Sequence[Block], names: Sequence[str]) -> list[int]:
    if len(found := find_terms(common, blocks, names, "common term")) == len(names):
        raise ModelError("Every term is common, so nothing varies by unit. Fit the pooled model instead.")
    if len(names) - len(found) > MOST_VARYING:
        raise ModelError(
            f"{len(names) - len(found)} coefficients vary by unit; the limit is {MOST_VARYING}. Make some common."
        )
    return found
