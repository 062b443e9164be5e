"""Models side by side, as in a paper."""

import html
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from econbayes.analysis.decisions import select
from econbayes.analysis.fits import model_of, named
from econbayes.arguments import check_option, check_share, whole_number
from econbayes.data.columns import label_text
from econbayes.errors import ModelError, suggestion
from econbayes.files import FileKind, Target
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Quantity
from econbayes.inference.summaries import has_long_tails, median_of, spreads, summarise
from econbayes.presentation.labels import readable

_NOTE = "Posterior (?:means|medians), with"
_MARK = "†"
_SUFFIXES = {".txt": "text", ".md": "markdown", ".html": "html", ".tex": "latex"}
# One table and its note, in LaTeX, HTML, Markdown or text. A file with anything else in it is the user's.
_WHOLE = (
    r"((\\begin\{table\}\n\\centering\n\\caption.*\n)?\\begin\{tabular\}.*\n(.*\\\\\n|\\\w+rule\n)+\\multicolumn.{0,30}"
    r"|<meta charset=.utf-8.>\n<table>\n(<caption>.*\n)?((</?t(head|body)>|<tr>.*</tr>)\n)+</table>\n<p>"
    r"|(.+\n\n)?(\|.*\n)+\n"
    r"|(.+\n\n)? .*\n[- ]+\n(.+\n)+\n)"
    rf"{_NOTE} .*\n(\\end\{{tabular\}}\n)?(\\end\{{table\}}\n)?"
)
_TABLE = FileKind("table of ours", lambda file: bool(re.fullmatch(_WHOLE.encode(), file.read(2**22))))
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {_MARK: r"\dag{}"}
_LATEX |= {"×": r"$\times$", "²": "$^2$", "³": "$^3$"}


class Table:
    """It prints as text, and shows as HTML in a notebook.

    Attributes:
        frame: Its cells, as text. Its index has the rows' own names, or those from `terms`.
    """

    def __init__(
        self, frame: pd.DataFrame, n_facts: int, note: str, labels: Sequence[str], caption: str | None
    ) -> None:
        self.frame, self._n_facts, self._note, self._labels = frame, n_facts, note, labels
        self._caption = " ".join(label_text(caption or "").split())

    def _under_caption(self, text: str, escape: Any = str) -> str:
        return f"{escape(self._caption)}\n\n{text}" if self._caption else text

    def _render(self, style: str, escape: Any = str, rule: Any = None) -> str:
        from tabulate import tabulate

        def cell(text: object) -> str:
            return str(escape(" ".join(label_text(text).split())))

        rows: list[Any] = [
            list(map(cell, row)) for row in self.frame.set_axis(list(self._labels)).itertuples(name=None)
        ]
        if rule is not None and self._n_facts:
            rows.insert(-self._n_facts, rule)
        align = ["left", *["right"] * self.frame.shape[1]]
        return tabulate(rows, ["", *map(cell, self.frame)], style, disable_numparse=True, colalign=align)

    def text(self) -> str:
        from tabulate import SEPARATING_LINE

        return self._under_caption(f"{self._render('simple', rule=SEPARATING_LINE)}\n\n{self._note}")

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|~$&])", r"\\\1", text)

        return self._under_caption(f"{self._render('pipe', escape)}\n\n{self._note}", escape)

    def html(self) -> str:
        start = "<table>" + f"\n<caption>{html.escape(self._caption)}</caption>" * bool(self._caption)
        return f"{start}{self._render('html').removeprefix('<table>')}\n<p>{self._note}</p>"

    def latex(self) -> str:
        """A tabular, which needs the package booktabs. With a caption, it stands in a table."""

        def escape(text: str) -> str:
            return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(_LATEX.get(sign, sign) for sign in text))

        top, header, *rows, _, end = self._render("latex_raw", escape).replace("\\hline\n", "", 2).splitlines()
        if self._n_facts:
            rows.insert(-self._n_facts, r"\midrule")
        note = rf"\multicolumn{{{self.frame.shape[1] + 1}}}{{l}}{{\footnotesize {escape(self._note)}}}"
        lines = [top, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", note, end]
        if self._caption:
            lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape(self._caption)}}}", *lines, r"\end{table}"]
        return "\n".join(lines)

    def save(self, path: Target) -> None:
        """In the format that the name implies: .txt, .md, .html or .tex. It replaces only an earlier table."""
        check_option("The file's ending", suffix := Path(path).suffix.lower(), _SUFFIXES)
        start = '<meta charset="utf-8">\n' * (suffix == ".html")
        _TABLE.write(path, f"{start}{getattr(self, _SUFFIXES[suffix])()}\n".encode())

    __repr__ = text
    _repr_html_ = html


def table(
    fits: Mapping[Any, Any] | Sequence[Any] | Fit,
    *,
    statistic: str = "sd",
    terms: Sequence[str] | Mapping[str, str] | None = None,
    digits: int | None = None,
    prob: float = 0.95,
    estimate: str = "mean",
    labels: Mapping[str, str] | None = None,
    derived: Mapping[str, Callable[[xr.Dataset], Any]] | None = None,
    caption: str | None = None,
) -> Table:
    """A column for each fit, with its posterior means. It has the methods text, markdown, html, latex and save.

    Where long tails make a mean and its sd unstable, the median and the interval take their places.

    Args:
        fits: A list, or a mapping from headings. A table from `margins` may stand for a fit.
        statistic: What stands under each mean: the "sd", or the "interval".
        terms: The rows to show, in order, or a mapping from those to their labels.
        digits: Decimals. By default, enough to give a row's smallest sd two digits.
        prob: What the intervals of fits hold.
        estimate: The posterior's "mean" or its "median".
        labels: Names for some of the data's columns, in every term that uses them, or for whole rows.
        derived: Further rows: a function of `fit.posterior` under each one's label. It is left blank for a fit that
            lacks what it selects.
        caption: A line above the table.
    """
    check_option("statistic", statistic, ("sd", "interval"))
    check_share("prob", prob)
    check_option("estimate", estimate, ("mean", "median"))
    columns = {heading: _column(fit, prob, estimate, derived or {}) for heading, fit in named(fits).items()}
    parts = [estimates for estimates, _ in columns.values()]
    known = pd.concat(parts).sort_values("is_other", kind="stable").index.unique().tolist()
    if lacking := [label for label in derived or {} if label not in known]:
        raise ModelError(f"No fit has what the row {lacking[0]!r} selects from its posterior. Check its labels.")
    shown = dict(terms) if isinstance(terms, Mapping) else {term: term for term in terms or known}
    shown |= {label: label for label in derived or {} if label not in shown}
    if unknown := [term for term in shown if term not in known]:
        raise ModelError(f"No fit has the term {unknown[0]!r}. {suggestion(unknown[0], known)}")
    index, names, rows = list[str](), list[str](), list[list[str]]()
    for term, label in shown.items():
        found: list[Any] = [part.loc[term] if term in part.index else None for part in parts]
        sd = min((cell["spread"] for cell in found if cell is not None and cell["spread"] > 0), default=0.01)
        decimals = max(0, 1 - math.floor(math.log10(sd))) if digits is None else whole_number("digits", digits, 0, 20)
        form = f"z.{decimals}f" if decimals <= 8 or digits else ".2e"
        rows += map(list, zip(*(_cells(cell, form, statistic) for cell in found), strict=True))
        is_named = isinstance(terms, Mapping) or term in (derived or {})
        index, names = [*index, label, ""], [*names, label if is_named else readable(label, labels or {}), ""]
    facts = pd.DataFrame([fit_facts for _, fit_facts in columns.values()], dtype=object).fillna("").T
    frame = pd.DataFrame(rows + facts.to_numpy().tolist(), index + list(facts.index), list(columns))
    note = "standard deviations in parentheses." if statistic == "sd" else f"{100 * prob:g}% intervals in brackets."
    if any(part["by_median"][part.index.isin(list(shown))].any() for part in parts):
        note += f" {_MARK} Median and {100 * prob:g}% interval, as the tails are long."
    return Table(frame, len(facts), f"Posterior {estimate}s, with {note}", [*names, *facts.index], caption)


def _cells(row: Any, form: str, statistic: str) -> tuple[str, str]:
    if row is None:
        return "", ""
    ends = f"[{row['lower']:{form}}, {row['upper']:{form}}]"
    if row["by_median"]:
        return f"{row['median']:{form}}{_MARK}", ends
    return f"{row['mean']:{form}}", f"({row['sd']:{form}})" if statistic == "sd" else ends


def _derived_quantities(fit: Fit, derived: Mapping[str, Callable[[xr.Dataset], Any]]) -> Iterator[Quantity]:
    for label, function in derived.items():
        with suppress(KeyError):
            quantities, is_single = select(fit, function)
            if not is_single:
                raise ModelError(f"The row {label!r} must be one number in each draw.")
            yield quantities[0]._replace(name=label)


def _column(
    fit: Any, prob: float, estimate: str, derived: Mapping[str, Callable[[xr.Dataset], Any]]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The estimates, with the coefficients under their terms' names, and the facts below them."""
    if isinstance(fit, pd.DataFrame) and {"mean", "sd", "lower", "upper"} <= set(fit):
        if estimate not in fit:
            raise ModelError('That table has no medians. Leave out estimate="median".')
        fit = fit.assign(mean=fit[estimate])
        names = [", ".join(map(label_text, key)) if isinstance(key, tuple) else label_text(key) for key in fit.index]
        return pd.DataFrame(fit).set_axis(names).assign(is_other=False, by_median="median" in fit, spread=spreads), {}
    model_of(fit, object, "a model")
    quantities, (coefficients, has_others, stated) = list(fit.model.quantities(fit.posterior)), fit.model.table_column()
    quantities = [quantity for quantity in quantities if has_others or quantity.name in coefficients]
    quantities += _derived_quantities(fit, derived)
    summary = summarise(quantities, prob, hdi=False)
    if estimate == "median":
        summary["mean"] = list(map(median_of, quantities))
    facts = {"Model": fit.model.name}
    facts = dict(stated) if "Model" in stated else facts | dict(stated)
    summary = summary.assign(by_median=list(map(has_long_tails, quantities)), spread=spreads)
    if fit.has_units:
        facts["Units"] = f"{fit.unit_posterior.sizes['unit']:,}"
    if not fit.converged or fit.cautions:
        facts["Warning"] = "see the verdict" if fit.converged else "NOT CONVERGED"
    is_coef, names = summary.index.isin(list(coefficients)), [coefficients.get(name, name) for name in summary.index]
    names = [
        f"{name} (parameter)" if names.count(name) > 1 and not is_coefficient else name
        for name, is_coefficient in zip(names, is_coef, strict=True)
    ]
    return summary.set_axis(names).assign(is_other=~is_coef), facts
