"""Heckman's model of an outcome that is seen only in selected rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import block_diag

from econbayes.arguments import Missing
from econbayes.arrays import Flags, Floats
from econbayes.data.columns import free_name, replaced
from econbayes.data.formulas.coding import Coding
from econbayes.data.formulas.formula import Formula, split_equation
from econbayes.data.formulas.grouping import without_fixed_effects
from econbayes.data.io.reading import Source, read_table
from econbayes.data.outcomes import check_flags, with_flags
from econbayes.data.rows import Rows
from econbayes.data.scaling import main_columns, mean_square_root, standardise, without_far_values
from econbayes.data.separation import find_separation
from econbayes.errors import DataError, DataWarning, ModelError, listing, warn
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Arrays, Chain, Layout, Start, spread_draws
from econbayes.models.families.normal import NormalFamily
from econbayes.models.families.probit import ProbitFamily
from econbayes.models.linear.selection_sampler import SelectionRows, selection_chains
from econbayes.models.model import Pointwise
from econbayes.models.parameters import Parameters, Pooled
from econbayes.models.robust.sampling_design import Options
from econbayes.models.row_model import COEF_SD, Predictor, RowModel
from econbayes.models.truth import read_truth
from econbayes.priors.resolved import ResolvedNormal, check_keys, resolve_normal


@dataclass(frozen=True)
class Correlation(Parameters):
    layout = Layout({}, {"rho": ()})

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame({"uniform from": -1.0, "to": 1.0}, index=["rho"])

    def log_priors(self, draws: Arrays) -> dict[str, Floats]:
        return {"rho": np.full(len(draws["rho"]), -np.log(2))}

    def draw(self, rng: np.random.Generator, given: Mapping[str, Any], n_units: int) -> Arrays:
        drawn = read_truth(given, self.layout) or {"rho": np.asarray(rng.uniform(-1, 1))}
        if abs(drawn["rho"]) >= 1:
            raise ModelError("The true rho must lie between -1 and 1.")
        return drawn


class Heckman(RowModel):
    """y = x′β + σ e is seen only where z′γ + u > 0, and (e, u) are standard normal with the correlation `rho`.

    The sampler is that of `Probit`, on the full likelihood. Predictions and marginal effects are of y in every row,
    selected or not, and a prediction's `selection` is the chance that it is.

    Args:
        outcome_formula: Such as "log(wage) ~ education". Its columns may be missing in rows that are not selected.
        selection_formula: Such as "works ~ education + children". With nothing before the ~, a row is selected where
            its outcome is not missing. A coefficient is labelled like `works~children`.
        data: A pandas or polars frame, or a path.
        prior: Maps "coef" and "variance" to priors. That of `rho` is uniform.
        missing, options: As in `Probit`.
    """

    several_outcomes, default_warmup = True, 300

    def __init__(
        self,
        outcome_formula: str,
        selection_formula: str,
        data: Source,
        *,
        prior: Mapping[str, object] | None = None,
        missing: Missing = "error",
        **options: Unpack[Options],
    ) -> None:
        self._learn_sampling(options, stated := check_keys(prior, ["coef", "variance"]))
        outcome, terms = split_equation(without_fixed_effects(outcome_formula, "A Heckman"))
        frame = read_table(data)
        if isinstance(selection_formula, str) and selection_formula.strip().startswith("~"):
            is_seen = ~Rows(frame, outcome.columns).incomplete([outcome], None)
            frame = replaced(frame, name := free_name(frame, "selected"), is_seen)
            selection_formula = f"{name} {selection_formula}"
        flag, chances = split_equation(without_fixed_effects(selection_formula, "A Heckman"))
        self._check_sides([outcome], [terms], missing)
        rows = self._read([flag], [chances], with_flags(flag, frame), missing, [*outcome.columns, *terms.columns])
        self._learn_equations(outcome, terms, flag, chances, rows)
        self._learn_prior(stated)

    def _learn_equations(self, outcome: Formula, terms: Formula, flag: Formula, chances: Formula, rows: Rows) -> None:
        response = rows.learn_outcomes(flag)
        check_flags(name := response.names[0], values := rows.matrix([response])[:, 0], rows.locate)
        if values.min() == values.max():
            raise DataError(f"The selection {name!r} is {values[0]:g} in every row, and must be both 0 and 1.")
        is_selected, is_incomplete = values == 1, np.zeros(len(rows), dtype=bool)
        is_incomplete[is_selected] = rows.only(is_selected).incomplete([outcome, terms], self._remedy_for_missing)
        self._rows = rows = rows.without(is_incomplete)
        selected = rows.only(is_selected[~is_incomplete])
        self._responses = [selected.learn_outcomes(outcome), response]
        self._designs = [selected.learn(terms), rows.learn(chances)]
        if self.outcomes[0] == name:
            raise ModelError(f"{name!r} is the outcome of both formulas. The second is of whether it is seen.")
        rows.report_dropped()

    def _learn_prior(self, stated: Mapping[str, object]) -> None:
        (x, z), outcome, self._errors = self._parts, self._observed[self._is_selected, 0], NormalFamily()
        roots = [mean_square_root(without_far_values(matrix)) for matrix in (x[self._is_selected], z)]
        transforms = [standardise(root, one.blocks, one.names) for root, one in zip(roots, self._designs, strict=True)]
        origin, self._unit = self._origin_and_unit(outcome, self._designs[0])
        if len(outcome) <= len(origin) + 1 or not np.ptp(outcome):
            raise DataError(f"{self.outcomes[0]!r} varies in too few selected rows for {len(origin)} coefficients.")
        if (direction := find_separation(z @ transforms[1] * (2 * self._observed[:, 1:] - 1))) is not None:
            names = main_columns(transforms[1] @ direction, roots[1], self._designs[1].names)
            raise ModelError(
                f"The terms {listing(names)} predict the selection {self.outcomes[1]!r} perfectly in some rows, so its "
                "equation has no finite estimate. Remove them, or leave out those rows."
            )
        self._origin = np.append(origin, np.zeros(z.shape[1]))
        self._transform = block_diag(self._unit * transforms[0], transforms[1])
        default = ResolvedNormal(
            self._origin, self._transform * np.where(self._equation, ProbitFamily.coef_sd, COEF_SD)
        )
        self._coef = resolve_normal("coef", stated.get("coef"), default, self._term_keys()).without_conjugacy("Heckman")
        self._errors.resolve(stated, self._unit)
        if self._errors.errors and self._errors.errors.is_fixed:
            raise ModelError("A Heckman takes no Fixed variance. State a narrow InverseGamma.")
        if set(self._designs[1].formula.columns) <= set(self._designs[0].formula.columns):
            text = (
                "Every column of the selection is also in the outcome's equation, so only the normal errors' shape "
                "tells selection from the terms' own effects. Add a column that affects selection alone."
            )
            self.standing_cautions = [text]
            warn(text, DataWarning)

    @cached_property
    def _observed(self) -> Floats:
        """The outcome is NaN where it is not seen."""
        values = np.column_stack([np.full(len(self.rows), np.nan), self.rows.matrix(self._responses[1:])])
        values[values[:, 1] == 1, :1] = self.rows.only(values[:, 1] == 1).matrix(self._responses[:1])
        return values

    @property
    def _is_selected(self) -> Flags:
        return np.asarray(self._observed[:, 1] == 1)

    @cached_property
    def _matrix(self) -> Floats:
        """The outcome's columns are zero where it is not seen."""
        x = np.zeros((len(self.rows), len(self._designs[0].names)))
        x[self._is_selected] = self.rows.only(self._is_selected).matrix(self._designs[:1])
        return np.hstack([x, self.rows.matrix(self._designs[1:])])

    @property
    def _parts(self) -> list[Floats]:
        return [self._matrix[:, columns] for columns in self._columns]

    @property
    def measure(self) -> str:  # type: ignore[override]
        return f"selected, and {super().measure}"

    @property
    def parameters(self) -> list[Parameters]:
        return [Pooled(self.terms, self._coef), *self._errors.parameters, Correlation()]

    def facts(self) -> dict[str, str]:
        return super().facts() | ({"Selected": f"{self._is_selected.sum():,} rows"} if self.has_data else {})

    def start_chains(self, start: Start) -> Sequence[Chain]:
        standard, size = self._matrix @ self._transform, len(self._designs[0].names)
        outcome = (self._observed[:, 0] - self._matrix @ self._origin) / self._unit
        rows = SelectionRows(standard[:, :size] / self._unit, outcome, standard[:, size:], self._weights)
        sigma = self._errors.extras(np.array([[0, self._weights[self._is_selected].sum()]]), self._unit)
        return selection_chains(rows, self._coef, self._transform, self._origin, sigma, start)

    def log_likelihoods(self, draws: Arrays) -> Pointwise:
        sigma, rho = draws["sigma"], draws["rho"]
        for piece in self.rows.pieces(2 * len(rho)):
            means, index = self._means(self._matrix[piece], draws["coef"]).swapaxes(0, 1)
            outcome, is_selected = np.nan_to_num(self._observed[piece, :1]), self._is_selected[piece, None]
            margin = np.where(is_selected, (index + rho * (outcome - means) / sigma) / np.sqrt(1 - rho**2), -index)
            logs = special.log_ndtr(margin) + is_selected * self._errors.log_density(outcome, means, draws)
            yield piece, logs * self._weights[piece, None]

    def _new_outcomes(self, rows: Rows, piece: slice, draws: Arrays, rng: np.random.Generator) -> Floats:
        """(row, outcome, draw)."""
        means, index = self._means(rows.matrix(self._designs, piece), draws["coef"]).swapaxes(0, 1)
        error, other = rng.standard_normal((2, *means.shape))
        is_selected = index + draws["rho"] * error + np.sqrt(1 - draws["rho"] ** 2) * other > 0
        return np.stack([np.where(is_selected, means + draws["sigma"] * error, np.nan), is_selected], axis=1)

    def _draw_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> Floats:
        draws = {name: value[None] for name, value in parameters.items()}
        self.rows.incomplete(self._designs, "A simulation needs them in every row, since any may be selected.")
        return self._new_outcomes(self.rows, slice(0, len(self.rows)), draws, rng)[..., 0]

    def with_simulated_outcomes(self, parameters: Arrays, rng: np.random.Generator) -> "Heckman":
        result = super().with_simulated_outcomes(parameters, rng)
        result.__dict__.pop("_matrix", None)
        return result

    @property
    def index_codings(self) -> list[Coding]:
        return self._designs[:1]

    def index_coefficients(self, draws: Arrays) -> Floats:
        return draws["coef"][:, self._equation == 0]

    @property
    def _predicts_several(self) -> bool:
        return False

    def _predictor(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Predictor:
        draws = spread_draws(fit.posterior, count)
        coef = self.index_coefficients(draws)
        return lambda piece: self._errors.predicted(rows.matrix(self.index_codings, piece) @ coef.T, draws, rng)

    def predict(self, fit: Fit, data: Source | None, prob: float, unit_data: Source | None) -> pd.DataFrame:
        data = None if data is None else read_table(data)
        table, (_, complete, rows) = super().predict(fit, data, prob, unit_data), self._rows_to_predict(data)
        coef, chances = spread_draws(fit.posterior, 1000)["coef"][:, self._equation == 1], np.full(len(table), np.nan)
        parts = (special.ndtr(rows.matrix(self._designs[1:], piece) @ coef.T) for piece in rows.pieces(len(coef)))
        chances[complete] = np.concatenate([part.mean(axis=1) for part in parts])
        return table.assign(selection=chances)

    def _replica_pieces(
        self, fit: Fit, rows: Rows, unit_data: Source | None, count: int, rng: np.random.Generator
    ) -> Iterator[Floats]:
        draws = spread_draws(fit.posterior, count)
        return (self._new_outcomes(rows, piece, draws, rng) for piece in rows.pieces(2 * count))

    def to_record(self) -> dict[str, Any]:
        scaling = {"transform": self._transform.tolist(), "origin": self._origin.tolist(), "outcome_unit": self._unit}
        return super().to_record() | scaling | {"coef": self._coef.to_record()} | self._errors.to_record()

    def restore(self, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], coords: Arrays) -> None:
        super().restore(record, tables, coords)
        self._transform, self._origin = np.array(record["transform"]), np.array(record["origin"])
        self._coef, self._unit = ResolvedNormal.from_record(record["coef"]), record["outcome_unit"]
        self._errors = NormalFamily()
        self._errors.restore(record)
