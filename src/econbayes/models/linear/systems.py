"""Several regressions whose errors are correlated within a row."""

import graphlib
from collections.abc import Mapping, Sequence
from typing import Unpack

from econbayes.arguments import Missing
from econbayes.data.formulas.expressions import MOST_COLUMNS
from econbayes.data.formulas.formula import Formula, split_equation
from econbayes.data.formulas.grouping import without_fixed_effects
from econbayes.data.io.reading import Source, read_table
from econbayes.errors import ModelError, listing
from econbayes.models.linear.model import LinearModel
from econbayes.models.robust.sampling_design import Options

_MOST_COEFFICIENTS = 4 * MOST_COLUMNS


def check_size(count: int) -> None:
    if count > _MOST_COEFFICIENTS:
        raise ModelError(f"The equations have {count:,} coefficients; the limit is {_MOST_COEFFICIENTS:,}.")


class MultivariateRegression(LinearModel):
    """Y = X B + E, where every outcome has the same terms and each row of E is N(0, Σ).

    Under the default, a conjugate or a flat prior the posterior is exact, and the draws are independent. Under
    any other, it is sampled as a `SUR`.

    Args:
        formula: Such as "y1 + y2 ~ x". A coefficient is labelled like `y1~x`.
        data: A pandas or polars frame, or a path.
        prior: Maps "coef" and "cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
        options: `clustered`, `robust` and `weights`, as in `Probit`.
    """

    several_outcomes = True

    def __init__(
        self,
        formula: str,
        data: Source,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self._learn_sampling(options, prior)
        left, right = split_equation(without_fixed_effects(formula, "A system"), several=True)
        self._learn([left], [right], self._read([left], [right], read_table(data), missing))
        check_size(len(self.terms))
        self._learn_prior(prior)


class SUR(LinearModel):
    """Seemingly unrelated regressions: yⱼ = xⱼ′βⱼ + eⱼ, where a row's errors are N(0, Σ).

    A Gibbs sweep draws all the βⱼ together from their normal conditional, then the scales of Σ's half-t prior, and
    Σ from its inverse-Wishart conditional. It costs nothing per row.

    Args:
        formulas: One for each outcome, such as ["y1 ~ x1", "y2 ~ x2"]. A coefficient is labelled like `y1~x1`.
        data: A pandas or polars frame, or a path.
        prior: Maps "coef" and "cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value in any equation. By default they are an error.
        options: `clustered`, `robust` and `weights`, as in `Probit`.
    """

    several_outcomes = True

    def __init__(
        self,
        formulas: Sequence[str],
        data: Source,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self._learn_sampling(options, prior)
        if not isinstance(formulas, list | tuple) or len(formulas) < 2:
            raise ModelError('SUR needs a list of at least two formulas, such as ["y1 ~ x1", "y2 ~ x2"].')
        left, right = zip(*map(split_equation, formulas), strict=True)
        refuse_simultaneous(left, right)
        self._learn(left, right, self._read(left, right, read_table(data), missing))
        check_size(len(self.terms))
        self._learn_prior(prior)


def refuse_simultaneous(left: Sequence[Formula], right: Sequence[Formula]) -> None:
    """Outcomes that explain each other have another likelihood. Where one only feeds the next, SUR's is right."""
    feeds = {
        outcome.text.strip(): [
            other.text.strip() for other in left if other is not outcome and set(other.columns) <= set(terms.columns)
        ]
        for outcome, terms in zip(left, right, strict=True)
    }
    try:
        graphlib.TopologicalSorter(feeds).prepare()
    except graphlib.CycleError as error:
        raise ModelError(
            f"The outcomes {listing(dict.fromkeys(error.args[1]))} are among each other's terms. "
            "This model cannot estimate "
            "simultaneous equations: fit their reduced form, with no outcome on a right side."
        ) from None
