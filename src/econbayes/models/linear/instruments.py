"""Linear instrumental variables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import has_column
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import Formula, split_instruments
from econbayes.data.formulas.grouping import split_fixed_effects
from econbayes.data.io.reading import Source, read_table
from econbayes.data.rows import Rows
from econbayes.data.scaling import dependent_columns, mean_square_root_of_pieces
from econbayes.errors import ModelError, listing, weak_instruments
from econbayes.inference.fit import Fit, TableColumn
from econbayes.inference.sampler import Arrays
from econbayes.kernels.pooled.linear import Instruments
from econbayes.models.linear.absorption import (
    columns_of,
    lacks_level,
)
from econbayes.models.linear.instrument_prior import InstrumentScale, orthonormal_instruments
from econbayes.models.linear.model import LinearModel
from econbayes.models.linear.prior import DataScales, LinearPrior
from econbayes.models.linear.systems import check_size
from econbayes.models.robust.sampling_design import Options
from econbayes.models.robust.scores import ScoredRows
from econbayes.models.row_model import COEF_SD
from econbayes.priors.resolved import ResolvedCovariance

# The errors' prior scale, in those of least squares. These are uncorrelated, so more would pull towards least squares.
_SLIGHT = 1e-3


class IV(LinearModel):
    """y = x′β + w′γ + e, where the endogenous terms are w = Π′(x, z) + v, and a row's (e, v) is N(0, Σ).

    The likelihood is that of a `SUR` of these equations. To its sweep we add a joint draw of β, γ and the regression of
    e on v. Without it, γ and Σ hold each other in place unless the instruments explain most of w.
    With more instruments than endogenous terms plus one, the sweep first draws the prior scale that they share.

    Args:
        formula: Such as "y ~ x + [w1 + w2 ~ z1 + z2]". A coefficient is labelled like `y~w1` or `w1~z1`. Fixed
            effects come after a bar, as in `Regression`.
        data: A pandas or polars frame, or a path.
        prior: Maps "coef" and "cov" to priors. `print(model)` shows the defaults.
        missing: "drop" leaves out, and counts, rows that lack a value. By default they are an error.
        options: `clustered`, `robust` and `weights`, as in `Probit`.

    Attributes:
        strength: The instruments' first-stage F. With several endogenous terms, it is that of their weakest
            combination (Cragg and Donald, 1993).
    """

    several_outcomes = True
    collinear_errors = "so the outcome is a combination of the endogenous terms and the instruments. Check the formula"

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
        self._formula, self._effects = split_fixed_effects(formula)
        outcome, exogenous, endogenous, instruments = split_instruments(self._formula)
        endogenous.require_brackets()
        instrumented = [endogenous.expressions[factors[0]] for factors in endogenous.terms.values()]
        left = [outcome, *(Formula(f"0 + {expression.quoted}") for expression in instrumented)]
        structural = Formula(" + ".join([exogenous, *(expression.quoted for expression in instrumented)]))
        first_stage = Formula(f"{exogenous} + {instruments.text}")
        for term, factors in first_stage.terms.items():
            read = {name for text in factors for name in first_stage.expressions[text].columns}
            if inside := next((one for one in left if set(one.columns) <= read), None):
                raise ModelError(
                    f"The term {term!r} depends on {listing(inside.terms)}, "
                    "so it cannot be exogenous or an instrument. "
                    "Remove it, or put it among the endogenous terms."
                )
        right = [structural, *[first_stage] * len(instrumented)]
        self._read_absorbing(left, right, data, missing)
        check_size(len(self.terms))
        if self._n_instruments < len(instrumented):
            raise ModelError(
                f"{len(instrumented)} endogenous terms need as many instruments that are not among the other terms, "
                f"not {self._n_instruments}."
            )
        self._untie()
        self._learn_prior(prior)
        if self._prior.coef.flat or self._prior.errors.flat:
            raise ModelError("A flat prior can leave an IV with no posterior. Use the default, or state a proper one.")
        self._judge_instruments()

    def _untie(self) -> None:
        """A term that an identity ties to the others and the instruments has no error, and so no first stage."""
        first, names, size = self._designs[1], self.outcomes, len(self._designs[1].names)
        pieces = (
            self._within[piece, -size - len(names) :]
            if self._effects
            else np.hstack([self.rows.matrix([first], piece), self._observed[piece]])
            for piece in self.rows.pieces(size)
        )
        root, kept = mean_square_root_of_pieces(pieces), list(range(1, len(names)))
        while (weights := dependent_columns(root[size:, size:][:, kept], 1e-5)) is not None and len(kept) > 1:
            kept.pop(int(np.flatnonzero(weights)[-1]))
        known = root[:, [*range(size), *(size + at for at in kept)]]
        norms, tied = np.linalg.norm(known, axis=0) + 1e-300, sorted(set(range(1, len(names))) - set(kept))
        solved = np.linalg.lstsq(known / norms, root[:, size:][:, tied])[0].T / norms
        self._ties = {names[at]: np.insert(weights, size, 0) for at, weights in zip(tied, solved, strict=True)}
        self._responses, self._designs = (
            [codings[at] for at in (0, *kept)] for codings in (self._responses, self._designs)
        )
        for cached in ("_observed", "_matrix", "_within") if tied else ():
            self.__dict__.pop(cached, None)

    @property
    def _n_instruments(self) -> int:
        return len(self._designs[1].names) - len(self._designs[0].names) + len(self.outcomes) - 1

    def _split_terms(self, root: Floats) -> tuple[Floats, Floats]:
        """The columns of a root for the outcome's endogenous terms, and for its exogenous ones."""
        structural, is_endogenous = root[:, self._columns[0]], np.isin(self._designs[0].names, self.outcomes)
        structural, endogenous = structural.copy(), root[:, 1 - len(self.outcomes) :]
        for name, weights in self._ties.items():  # what is left of such a term is exogenous
            structural[:, self._designs[0].names.index(name)] -= endogenous @ weights[1 - len(self.outcomes) :]
        return structural[:, is_endogenous], structural[:, ~is_endogenous]

    def _resolve_prior(
        self, stated: Mapping[str, object], error_key: str, scales: DataScales, typical_root: Floats
    ) -> LinearPrior:
        (structural, first, *_), count = scales.transforms, self._n_instruments
        if are_many := count > len(self.outcomes):
            columns = typical_root[:, self._columns[1]] @ first
            first = first @ orthonormal_instruments(columns, self._split_terms(typical_root)[1], count)
            scales = replace(scales, transforms=[structural, *[first] * (len(self.outcomes) - 1)])
        prior = super()._resolve_prior(stated, error_key, scales, typical_root)
        if "cov" not in stated:
            size = len(self.outcomes)
            slight = ResolvedCovariance(float(size), _SLIGHT * scales.residual_root.T, np.arange(size), np.zeros(0))
            prior = replace(prior, errors=slight)
        roots = [COEF_SD * unit * first for unit in scales.units[1:]]
        return replace(prior, instruments=InstrumentScale.learned_under(prior.coef, roots, count) if are_many else None)

    def _instruments(self, transform: Floats) -> Instruments:
        if not (scale := self._prior.instruments):
            return Instruments(np.zeros((0, 0)), 0)
        scores = scale.scores.sum(axis=0) @ transform
        return Instruments(scores.T @ scores, scale.df)

    def _expected_columns(self, values: Floats) -> Floats:
        first, values = values[:, self._columns[1]] @ self._transforms[1], values.copy()
        values[:, self._columns[0]] = first @ np.linalg.lstsq(first, values[:, self._columns[0]])[0]
        return self._by_equation(values)

    def _scored_rows(self) -> ScoredRows | None:
        """The errors' covariance only follows the coefficients."""
        scored = super()._scored_rows()
        return scored and scored._replace(log_likelihoods=lambda draws: ())

    def _judge_instruments(self) -> None:
        def squares(columns: Floats) -> Floats:
            residuals = endogenous - columns @ np.linalg.lstsq(columns, endogenous)[0]
            return np.asarray(residuals.T @ residuals)

        everything, (endogenous, exogenous) = self._root[:, self._columns[1]], self._split_terms(self._root)
        left = squares(everything @ self._transforms[1])
        explained = squares(exogenous / np.linalg.norm(exogenous, axis=0)) - left
        least = scipy.linalg.eigh(explained, left, eigvals_only=True)[0]
        self.strength = float(least * (self._n_rows - everything.shape[1]) / self._n_instruments)
        self.standing_cautions = weak_instruments(self.strength, "least squares")

    def facts(self) -> dict[str, str]:
        learned = "; the prior scale of their coefficients is learned" * bool(self._prior.instruments)
        strength = f"first-stage F {self.strength:.1f}{learned}"
        return super().facts() | {self.name: self._formula.strip(), "Instruments": strength}

    def table_column(self) -> TableColumn:
        """Only the outcome's equation."""
        outcome, facts = self.outcomes[0], dict(super().table_column().facts)
        rows = {f"coef[{outcome}~{term}]": term for term in self._designs[0].names}
        return TableColumn(rows, False, facts | {"Outcome": outcome, "First-stage F": f"{self.strength:.1f}"})

    @property
    def index_codings(self) -> list[Coding]:
        return self._designs[:1]

    def index_coefficients(self, draws: Arrays) -> Floats:
        return draws["coef"][:, self._equation == 0]

    @property
    def _predicts_several(self) -> bool:
        return False

    def predictive_columns(self, frame: pd.DataFrame) -> list[str]:
        return self.index_columns(frame) + columns_of(self._effects)

    def incomplete(self, rows: Rows, remedy: str | None) -> Flags:
        return rows.incomplete(self.index_codings, remedy) | lacks_level(self._effects, rows, remedy)

    @property
    def _predicted_designs(self) -> list[Coding]:
        """A prediction is of the outcome, were its terms set to those values. That needs no instruments."""
        return self.index_codings

    def posterior_predictive(
        self, fit: Fit, data: Source | None, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> xr.DataArray:
        """Of the outcome and the endogenous terms. With no instruments, or with fixed effects, as in prediction."""
        frame = self.rows.frame if data is None else read_table(data)
        instruments = set(self._designs[1].formula.columns) - set(self.index_columns(frame))
        if not self._effects and (not instruments or any(has_column(frame, name) for name in instruments)):
            return super().posterior_predictive(fit, frame, unit_data, count, rng)
        return self._replicas(fit, frame, unit_data, count, rng, None).isel(outcome=0, drop=True)

    def data(self) -> pd.DataFrame:
        exogenous = list(
            dict.fromkeys([*self._designs[1].formula.columns, *columns_of(self._effects), *self._sampling.columns])
        )
        tied = {name: self._matrix[:, self._designs[0].names.index(name)] for name in self._ties}
        return self.rows.frame[exogenous].assign(**tied, **dict(zip(self.outcomes, self._observed.T, strict=True)))

    def with_more(self, data: Source) -> Self:
        result = super().with_more(data)
        result._judge_instruments()
        return result

    def to_record(self) -> dict[str, Any]:
        ties = {"ties": {name: weights.tolist() for name, weights in self._ties.items()}} if self._ties else {}
        return super().to_record() | {"formula": self._formula, "strength": self.strength} | ties

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._formula, self.strength = record["formula"], record["strength"]
        self._ties = {name: np.array(weights) for name, weights in record.get("ties", {}).items()}
