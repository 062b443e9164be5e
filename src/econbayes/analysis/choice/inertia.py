"""Is inertia loyalty, or something that only looks like it? The tests of Dubé, Hitsch and Rossi (2010)."""

import textwrap
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from econbayes.analysis.fits import model_of
from econbayes.arguments import generator, whole_number
from econbayes.arrays import Floats
from econbayes.data.choice.choices import ChoiceData
from econbayes.data.choice.history import History
from econbayes.data.columns import LAST_CHOICE, as_numbers, find_column, free_name
from econbayes.errors import ConvergenceWarning, DataError, DataWarning, ModelError, warn
from econbayes.inference.fit import Fit
from econbayes.inference.summaries import interval
from econbayes.models.choice.loyal_tasks import LoyalTasks
from econbayes.models.hierarchical.choices import HierarchicalChoiceModel

_PROB = 0.95
_DRAWS = 4000

# For each test: what it estimates, and when it flags its rival account.
_TESTS = {
    "loyalty": (
        "The median household's gain in utility from having bought the brand last.",
        "Flagged unless the interval lies above zero.",
    ),
    "taste": (
        "The fall in loyalty when each household's trips are shuffled.",
        "Flagged unless the interval lies above zero.",
    ),
    "autocorrelation: discounts": (
        "The change in loyalty when the brand was last bought on discount.",
        "Flagged if the interval lies below zero.",
    ),
    "autocorrelation: past prices": (
        "The effect of a brand's price on the previous trip, in a model without loyalty.",
        "Flagged unless the interval lies below zero.",
    ),
    "search": (
        "The extra effect of a display on a brand that was not bought last.",
        "Flagged if the interval lies above zero, and the estimate is at least half of loyalty.",
    ),
    "learning: fading": (
        "The change in loyalty with each earlier purchase of the brand, less that in panels simulated from the fit.",
        "Flagged if the interval lies below zero.",
    ),
    "learning: experience": (
        "The effect of each earlier purchase of a brand, less that in panels simulated from the fit.",
        "Flagged if the interval lies above zero.",
    ),
}


class Finding(NamedTuple):
    draws: Floats
    flagged: bool
    reading: str


class Findings(pd.DataFrame):
    """A data frame that prints each row as a paragraph."""

    def __repr__(self) -> str:
        parts = []
        for name, row in self.iterrows():
            result = "not run" if pd.isna(row["flagged"]) else "FLAGGED" if row["flagged"] else "passed"
            numbers = "" if pd.isna(row["flagged"]) else " {estimate:.3g} [{lower:.3g}, {upper:.3g}].".format(**row)
            lines = row["reading"], f"{row['quantity']}{numbers} {row['rule']}"
            paragraphs = (textwrap.indent(textwrap.fill(line, 96), "    ") for line in lines)
            parts.append("\n".join([f"{name}: {result}", *paragraphs]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return str(super()._repr_html_())  # type: ignore[misc]


def inertia(
    fit: Fit,
    *,
    price: str | None = None,
    discount: str | None = None,
    display: str | None = None,
    replicas: int = 8,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Test a fit's loyalty against differences in taste, autocorrelated errors, search costs and learning.

    Each test refits the model. Added terms are common to all units, and a model with any has the default priors.

    Args:
        fit: Of a `HierarchicalLogit` with `last_choice()`.
        price, display: Their columns; by default those so named. A test that lacks its column is listed as not run.
        discount: A column that is positive where a brand is on discount. By default, a price below the brand's median.
        replicas: How many simulated panels calibrate the tests of learning.
        seed: Of the shuffle, the simulations and the fits.
        options: For `fit`.

    Returns:
        A row for loyalty and for each test: an `estimate` with a 95% interval, whether the rival account is
        `flagged` (missing if the test was not run), a `reading` in words, the `quantity` and the `rule`.
    """
    study = Study(fit, whole_number("replicas", replicas, 2, 1000), seed, options)
    price, display = study.column(price, "price"), study.column(display, "display")
    discount = study.column(discount, None)
    tests: list[tuple[Callable[[], Finding], str | None]] = [
        (study.loyalty, None),
        (study.taste, None),
        (lambda: study.discounts(price, discount), None if price or discount else "price= or discount="),
        (lambda: study.past_prices(str(price)), None if price else "price="),
        (lambda: study.search(str(display)), None if display else "display="),
        (study.fading, None),
        (study.experience, None),
    ]
    rows: list[tuple[Any, ...]] = []
    converged = True
    for test, lacking in tests:
        study.converged, unrun = True, (np.nan, np.nan, np.nan, pd.NA)
        if lacking:
            rows.append((*unrun, f"Not run: it needs a column that the data lack. Name one with {lacking}."))
            continue
        try:
            draws, flagged, reading = test()
        except _Unidentified as error:
            rows.append((*unrun, f"Not run: {error}"))
            continue
        if not study.converged:
            converged = False
            warn(reading := f"NOT CONVERGED: do not rely on this test. {reading}", ConvergenceWarning)
        rows.append((np.median(draws), *interval(draws, _PROB), flagged, reading))
    table = pd.DataFrame(rows, list(_TESTS), ["estimate", "lower", "upper", "flagged", "reading"])
    texts = pd.DataFrame(list(_TESTS.values()), table.index, ["quantity", "rule"])
    findings = Findings(table.astype({"flagged": "boolean"}).join(texts))
    findings.attrs["converged"] = converged
    return findings


class _Unidentified(Exception):
    """The data cannot tell a test's terms from the model's own."""


def _sign(draws: Floats) -> int:
    """Of the interval, or 0 if it holds zero."""
    lower, upper = interval(draws, _PROB)
    return int(lower > 0) - int(upper < 0)


class Study:
    """One test a method."""

    def __init__(self, fit: Fit, replicas: int, seed: int, options: dict[str, Any]) -> None:
        self._fit, self._model = fit, model_of(fit, HierarchicalChoiceModel, "a HierarchicalLogit")
        if not isinstance(tasks := self._model.tasks, LoyalTasks):
            raise ModelError(f"There is no loyalty to test. Add {LAST_CHOICE} to the formula, and fit again.")
        self._choices, self._gain = self._model.choices, dict(zip(self._model.terms, tasks.mean_gain(), strict=True))
        self._rng, self._options, self.converged = generator(seed), options, True
        self._replicas, self._spells = replicas, History(self._choices).spells

    def column(self, name: str | None, default: str | None) -> str | None:
        if name is None:
            return next(
                (str(header) for header in self._choices.frame if str(header).strip().casefold() == default), None
            )
        find_column(self._choices.frame, name, "for the tests of inertia")
        return name

    def loyalty(self) -> Finding:
        draws, self.converged = self._loyalty(self._fit), self._fit.converged
        readings = {
            1: "Having bought a brand last makes a household likelier to buy it again, beyond its taste for it.",
            0: "There is no clear effect of the last purchase, so the other tests have little to explain.",
            -1: "Households avoid the brand that they bought last. The other tests suppose loyalty, and do not apply.",
        }
        return Finding(draws, _sign(draws) < 1, readings[_sign(draws)])

    def taste(self) -> Finding:
        after = self._loyalty(self._refit(self._model.with_choices(self._choices.shuffled(self._seed()))))
        fall = self._loyalty(self._fit) - after
        if _sign(fall) < 1:
            reading = "The order of the trips makes no clear difference, so lasting tastes may explain the inertia."
        elif _sign(after) > 0:
            reading = (
                f"The order of the trips matters, so it is not taste alone. But {np.median(after):.2g} survives the "
                "shuffle, which is taste that the model misses: try more components."
            )
        else:
            reading = "Loyalty vanishes when the trips are shuffled, so lasting tastes do not explain it."
        return Finding(fall, _sign(fall) < 1, reading)

    def discounts(self, price: str | None, discount: str | None) -> Finding:
        choices, values = self._choices, pd.Series(self._numbers(str(discount or price)))
        cheap = values > 0 if discount else values < values.groupby(choices.alternative_of_row).transform("median")
        purchases = cheap.astype(float).mask(choices.is_outside)[choices.is_chosen].reset_index(drop=True)
        before = purchases.groupby(self._spells).ffill().groupby(self._spells).shift()
        usual = float(purchases.mean())
        data, name = _with_column(choices, "bought_on_discount", before.fillna(usual)[choices.task_of_row], usual)
        draws = self._added(self._refit(self._extended(data, term := f"{LAST_CHOICE}:{name}")), term)
        flagged = _sign(draws) < 0
        reading = (
            "A purchase on discount builds less loyalty than one at full price, as passing whims would make it seem."
            if flagged
            else "A purchase on discount builds no clearly weaker loyalty, so there is no sign of passing whims."
        )
        return Finding(draws, flagged, reading)

    def past_prices(self, price: str) -> Finding:
        choices = self._choices
        values, brand = pd.Series(self._numbers(price)), choices.alternative_of_row
        # On a brand's first offer to a household, and its first after a gap, its average price stands in.
        previous = values.groupby([self._spells[choices.task_of_row], brand]).shift()
        average = values.groupby([choices.unit_of_row, brand]).transform("mean")
        data, name = _with_column(choices, "previous_price", previous.fillna(average))
        model = self._extended(data, name, base=self._model.coding.formula.without_state())
        flagged = _sign(draws := self._added(self._refit(model), name)) > -1
        reading = (
            "Past prices have no clear effect on today's choice, so passing whims are not ruled out."
            if flagged
            else "A low price on the last trip raises demand today, which passing whims would not bring about."
        )
        return Finding(draws, flagged, reading)

    def search(self, display: str) -> Finding:
        data, name = _with_column(self._choices, "on_display", 1.0 * (self._numbers(display) > 0))
        formula = self._model.coding.formula
        base = formula.text if display in formula.columns else f"{formula.text} + {name}"
        fit = self._refit(self._extended(data, term := f"I((1 - {LAST_CHOICE}) * {name})", base=base))
        draws = self._added(fit, term)
        flagged = _sign(draws) > 0 and bool(np.median(draws) >= np.median(self._loyalty(fit)) / 2)
        if flagged:
            reading = "A display removes most of the last brand's advantage, as it would if that were a cost of search."
        elif _sign(draws) > 0:
            reading = "A display removes less than half of the last brand's advantage, so search is at most a part."
        else:
            reading = "A display helps other brands no more than the last one, so there is no sign of search costs."
        return Finding(draws, flagged, reading)

    def fading(self) -> Finding:
        (_, draws), self.converged = self._learning
        flagged = _sign(draws) < 0
        reading = (
            "Loyalty fades as a household gains experience of a brand, as it would if it were learning."
            if flagged
            else "Loyalty does not clearly fade with experience of a brand, so this shows no sign of learning."
        )
        return Finding(draws, flagged, reading)

    def experience(self) -> Finding:
        (draws, _), self.converged = self._learning
        flagged = _sign(draws) > 0
        reading = (
            "Earlier purchases count too, beyond the last. That may be learning, a longer habit, or tastes that drift."
            if flagged
            else "Purchases before the last have no clear effect, so this shows no sign of learning."
        )
        return Finding(draws, flagged, reading)

    @cached_property
    def _learning(self) -> tuple[Floats, bool]:
        """Draws of the effect of purchases and of their interaction with loyalty, and whether the fit converged.

        Purchases also stand in for taste, so each effect is taken relative to its value in simulated panels.
        """

        def estimate(choices: ChoiceData, fitting: Callable[[HierarchicalChoiceModel], Fit]) -> Floats:
            bought = pd.Series(1.0 * choices.is_chosen)
            counts = bought.groupby([choices.unit_of_row, choices.alternative_of_row]).cumsum() - bought
            data, name = _with_column(choices, "purchases", counts, 0.0)
            fit = fitting(self._extended(data, *(terms := (name, f"{LAST_CHOICE}:{name}"))))
            return np.array([self._added(fit, term) for term in terms])

        def briefly(model: HierarchicalChoiceModel) -> Fit:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # only its median is used
                return model.fit(chains=2, draws=200, warmup=200, seed=self._seed(), progress=False)

        observed, posterior, simulated = estimate(self._choices, self._refit), self._fit.posterior, []
        for _ in range(self._replicas):
            truth = posterior.isel({dim: self._rng.integers(posterior.sizes[dim]) for dim in ("chain", "draw")})
            data = self._model.simulate(truth, self._seed()).data.in_time_order()
            simulated.append(np.median(estimate(data, briefly), axis=1))
        centre, error = np.mean(simulated, axis=0), np.std(simulated, axis=0, ddof=1) / np.sqrt(self._replicas)
        return observed - self._rng.normal(centre, error, (_DRAWS, 2)).T, self.converged

    def _seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _numbers(self, name: str) -> Floats:
        choices = self._choices
        values = as_numbers(choices.in_use([name], "for the tests of inertia")[name], choices.locate)
        if (blank := ~np.isfinite(values) & ~choices.is_outside).any():
            raise DataError(f"Column {name!r} is missing or infinite in {choices.locate(int(blank.argmax()))}.")
        return np.where(choices.is_outside, 0.0, values)

    def _extended(self, data: ChoiceData, *terms: str, base: str | None = None) -> HierarchicalChoiceModel:
        formula = " + ".join([self._model.coding.formula.text if base is None else base, *terms])
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # the fit has had them
                return self._model.with_terms(formula, data, terms)
        except ModelError as error:
            raise _Unidentified(str(error).partition(" Remove")[0]) from None

    def _refit(self, model: HierarchicalChoiceModel) -> Fit:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the row says so
            fit = model.fit(seed=self._seed(), **self._options)
        self.converged &= fit.converged
        return fit

    def _sample(self, draws: Floats) -> Floats:
        return self._rng.choice(draws.ravel(), _DRAWS)

    def _added(self, fit: Fit, term: str) -> Floats:
        return self._sample(fit.posterior["coef"].sel(term=term).values)

    def _loyalty(self, fit: Fit) -> Floats:
        medians = fit.posterior["coef_quantile"].sel(percentile=50)
        return self._sample(medians.values @ [self._gain.get(term, 0.0) for term in medians["term"].values])


def _with_column(choices: ChoiceData, name: str, values: Any, at_start: float | None = None) -> tuple[ChoiceData, str]:
    """The data with these values in the rows in use, under a name that is free."""
    name, column = free_name(choices.frame, name), np.zeros(len(choices.frame))
    column[choices.rows] = values
    return choices.with_column(name, column, at_start), name
