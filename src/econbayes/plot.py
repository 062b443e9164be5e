"""Pictures of a fit. Each function returns a Matplotlib figure.

`of` picks the quantities, as in `eb.estimate`: a row of the summary, a variable, a function of the posterior, or a list
of names. By default it is the summary's first rows.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

from econbayes.analysis import mixtures
from econbayes.analysis.choice.predictive_checks import choice_checks
from econbayes.analysis.decisions import Target, select
from econbayes.analysis.fits import hierarchy_of
from econbayes.arguments import generator, whole_number
from econbayes.arrays import Floats
from econbayes.errors import ModelError
from econbayes.inference.fit import Fit
from econbayes.inference.sampler import Quantity, quantities_of
from econbayes.inference.summaries import interval_of
from econbayes.models.choice.model import ChoiceModel
from econbayes.models.model import Model

__all__ = [
    "autocorrelation",
    "curves",
    "density",
    "forest",
    "pairs",
    "predictive_check",
    "prior_posterior",
    "rank",
    "trace",
]

_MOST_PANELS = 60
_PRIOR_DRAWS = 600
_REPLICAS = 50
_MAIN, _OTHER = "#1f5fa8", "#c8551b"


class _Figure(Figure):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        """A notebook shows a cell's last value, and then every open figure. So one that it has shown is closed."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}


def _text(label: object) -> str:
    """Between two dollar signs Matplotlib would read mathematics."""
    return str(label).replace("$", r"\$")


def _pick(fit: Fit, of: Target, first: int, most: int = _MOST_PANELS) -> list[Quantity]:
    if of is None:
        return select(fit, None)[0][:first]
    chosen = select(fit, of)[0]
    if not 0 < len(chosen) <= most:
        raise ModelError(f"This plot shows from 1 to {most} quantities, not {len(chosen)}. Name them in of=.")
    return chosen


def _figure(fit: Fit | None, rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, Any]:
    figure, axes = pyplot.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, FigureClass=_Figure
    )
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    if fit and not fit.converged:
        figure.suptitle("NOT CONVERGED: do not rely on these results", color="firebrick", fontsize=10)
    return figure, axes


def _panels(fit: Fit, titles: Sequence[str], across: str, up: str) -> tuple[Figure, Any]:
    columns = min(len(titles), 2 if len(titles) == 4 else 3)
    rows = math.ceil(len(titles) / columns)
    figure, axes = _figure(fit, rows, columns, (max(3.2 * columns, 5), max(2.0 * rows + 0.6, 3.2)))
    for panel in axes.flat[len(titles) :]:
        panel.remove()
    for panel, title in zip(axes.flat, titles, strict=False):
        panel.set_title(_text(title), fontsize=9)
    figure.supxlabel(across, fontsize=9)
    figure.supylabel(up, fontsize=9)
    return figure, axes.flat[: len(titles)]


def _legend(figure: Figure, panel: Any) -> None:
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=8)


def _by_chain(fit: Fit, of: Target, across: str, up: str, line: Any, level: float | None = None) -> Figure:
    """A panel for each quantity, with the lines that `line(draws)` gives for its chains."""
    quantities = _pick(fit, of, 9)
    figure, panels = _panels(fit, [quantity.name for quantity in quantities], across, up)
    for panel, quantity in zip(panels, quantities, strict=True):
        x, lines, style = line(quantity.draws)
        for chain, y in enumerate(lines):
            panel.plot(x, y, label=f"chain {chain}", **style)
        if level is not None:
            panel.axhline(level, color="0.3", linewidth=0.6, linestyle="--")
            panel.set_ylim(bottom=min(panel.get_ylim()[0], 0), top=max(panel.get_ylim()[1], 2 * level))
    _legend(figure, panels[0])
    return figure


def trace(fit: Fit, of: Target = None) -> Figure:
    """Each chain's draws in order. They should overlap, with no trend."""
    step = math.ceil(fit.posterior.sizes["draw"] / 2000)
    sweeps = fit.posterior["draw"].values[::step]
    return _by_chain(
        fit, of, "Sweep", "Value", lambda draws: (sweeps, draws[:, ::step], {"linewidth": 0.5, "alpha": 0.7})
    )


def rank(fit: Fit, of: Target = None) -> Figure:
    """Where each chain's draws fall among those of all chains. Every line should be level."""

    def line(draws: Floats) -> Any:
        order = np.lexsort([generator(0).random(draws.size), draws.ravel()])  # ties fall at random
        shares, edges = (np.argsort(order).reshape(draws.shape) + 0.5) / draws.size, np.linspace(0, 1, 21)
        heights = [np.histogram(share, edges, density=True)[0] for share in shares]
        return edges, [np.r_[height, height[-1]] for height in heights], {"drawstyle": "steps-post", "linewidth": 1}

    return _by_chain(fit, of, "Rank among all draws", "Relative frequency", line, level=1)


def autocorrelation(fit: Fit, of: Target = None, lags: int = 30) -> Figure:
    """Each chain's correlation with its own past, over so many stored draws. The sooner it reaches zero, the better."""
    count = min(whole_number("lags", lags, 1) + 1, fit.posterior.sizes["draw"])

    def line(draws: Floats) -> Any:
        centred = draws - draws.mean(axis=1, keepdims=True)
        sums = np.array([(centred[:, lag:] * centred[:, : centred.shape[1] - lag]).sum(axis=1) for lag in range(count)])
        return fit.posterior["draw"].values[:count], (sums / np.where(sums[0] > 0, sums[0], np.nan)).T, {"linewidth": 1}

    return _by_chain(fit, of, "Lag, in sweeps", "Autocorrelation", line, level=0)


def _smooth_density(draws: Floats, grid: Floats) -> Floats:
    """A kernel estimate whose width heeds the quartiles, since a prior may have no variance."""
    draws = draws[:: math.ceil(len(draws) / 4000)]
    width = 0.8 * np.ptp(np.quantile(draws, [0.25, 0.75])) * len(draws) ** -0.2 or 0.01 * np.ptp(grid)

    def heights(points: Floats) -> Floats:
        scores = np.clip((points[:, None] - draws) / width, -30, 30)
        return np.asarray(np.exp(-(scores**2) / 2).mean(axis=1) / (width * math.sqrt(2 * math.pi)))

    if draws.min() >= 0:  # mirrored, so that no mass leaks below zero
        return np.where(grid >= 0, heights(grid) + heights(-grid), np.nan)
    return heights(grid)


def prior_posterior(fit: Fit, of: Target = None, prior: Mapping[str, Any] | None = None, seed: int = 0) -> Figure:
    """The posterior's density and the prior's, around the posterior. Where they are alike, the data said little.

    For your own sampler, `prior` maps blocks to arrays of draws from their priors, with the draw first.
    """
    if prior is not None:
        for name in set(prior) & set(fit.posterior):
            if np.ndim(prior[str(name)]) < 1 or np.shape(prior[str(name)])[1:] != fit.posterior[name].shape[2:]:
                raise ModelError(f"prior[{name!r}] must be an array of draws of that block, with the draw first.")
        by_name = {
            name: (fit.posterior[name].dims, np.asarray(values)[None])
            for name, values in prior.items()
            if name in fit.posterior
        }
        draws = xr.Dataset(
            by_name, {dim: labels for dim, labels in fit.posterior.coords.items() if dim not in ("chain", "draw")}
        )
    elif isinstance(fit.model, Model):
        rng, model = generator(seed), fit.model.without_units()
        parts = [model.label_parameters(model.draw_parameters(rng, {})) for _ in range(_PRIOR_DRAWS)]
        names = [name for name in parts[0].data_vars if name in fit.posterior]
        draws = xr.Dataset(
            {name: (fit.posterior[name].dims, np.array([[part[name].values for part in parts]])) for name in names},
            parts[0].coords,
        )
    else:
        raise ModelError("Your own sampler has no prior to draw from. Pass prior=, which maps blocks to draws of it.")
    before = {
        quantity.name: quantity.draws.ravel() for variable in draws.values() for quantity in quantities_of(variable)
    }
    quantities = [quantity for quantity in _pick(fit, of, 10**6) if quantity.name in before][
        : 9 if of is None else None
    ]
    if not quantities:
        raise ModelError(
            f"The prior is known only for the parameters {', '.join(map(str, draws))}. Name some of those in of=."
        )
    figure, panels = _panels(fit, [quantity.name for quantity in quantities], "Value", "Density")
    for panel, quantity in zip(panels, quantities, strict=True):
        low, high = np.quantile(quantity.draws, [0.001, 0.999])
        reach = (high - low) or 1
        grid = np.linspace(low - reach, high + reach, 300)
        panel.fill_between(
            grid, _smooth_density(quantity.draws.ravel(), grid), color=_MAIN, alpha=0.6, linewidth=0, label="posterior"
        )
        panel.plot(
            grid, _smooth_density(before[quantity.name], grid), color=_OTHER, label="prior", clip_on=False, zorder=3
        )
        panel.set_ylim(bottom=0)
    _legend(figure, panels[0])
    return figure


def forest(fit: Fit, of: Target = None, prob: float = 0.95) -> Figure:
    """Each quantity's median, its central half as a thick line, and its interval as a thin one."""
    quantities = _pick(fit, "coef" if of is None and "coef" in fit.posterior else of, 40, most=500)
    figure, ((panel,),) = _figure(fit, 1, 1, (6.5, 1.0 + 0.28 * len(quantities)))
    rows = np.arange(len(quantities))
    for share, width in (prob, 1.2), (0.5, 3.5):
        panel.hlines(
            rows,
            *np.transpose([interval_of(quantity, share, False) for quantity in quantities]),
            color=_MAIN,
            linewidth=width,
        )
    panel.plot(
        [np.median(quantity.draws) for quantity in quantities],
        rows,
        "o",
        color="white",
        markeredgecolor=_MAIN,
        markersize=5,
    )
    panel.axvline(0, color="0.3", linewidth=0.6, linestyle="--")
    panel.set_yticks(rows, [_text(quantity.name) for quantity in quantities])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.set_xlabel(f"Median, with 50% and {100 * prob:g}% intervals", fontsize=9)
    return figure


def pairs(fit: Fit, of: Target = None) -> Figure:
    """Each quantity's histogram, and its draws against each other's."""
    quantities = _pick(fit, of, 4, most=10)
    size, draws = len(quantities), [quantity.draws.ravel() for quantity in quantities]
    figure, axes = _figure(fit, size, size, (1.7 * size + 1,) * 2)
    step = math.ceil(len(draws[0]) / 2000)
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.remove()
            continue
        if row == column:
            panel.hist(draws[row], 30, color=_MAIN, alpha=0.6)
            panel.set_yticks([])
            panel.spines["left"].set_visible(False)
        else:
            panel.plot(draws[column][::step], draws[row][::step], ".", color=_MAIN, alpha=0.25, markersize=2.5)
            panel.sharex(axes[column, column])
        panel.tick_params(labelbottom=row == size - 1, labelleft=column == 0)
        panel.locator_params(axis="x", nbins=3)
        panel.set_xlabel(_text(quantities[column].name) * (row == size - 1), fontsize=8)
        panel.set_ylabel(_text(quantities[row].name) * (column == 0 < row), fontsize=8)
    return figure


def predictive_check(
    fit: Fit, observed: Any = None, replicas: Any = None, draws: int | None = None, seed: int = 0, prob: float = 0.95
) -> Figure:
    """The outcomes' cumulative distribution, over those of data drawn from the fitted model. It should lie among them.

    For a choice model it has instead how often each alternative and each level is chosen when shown, and how often
    units repeat a choice, with `prob` of the replicas.

    For your own sampler, pass the `observed` outcomes and `replicas`, with the draw first.
    """
    if isinstance(getattr(fit, "model", None), ChoiceModel) and observed is None and replicas is None:
        return _choice_check(fit, choice_checks(fit, draws, seed, prob), prob)
    titles = [""]
    if observed is None or replicas is None:
        if observed is not None or replicas is not None or not isinstance(fit.model, Model):
            raise ModelError("For outcomes of your own, pass both observed= and replicas=.")
        replicas, observed = (
            fit.posterior_predictive(draws=_REPLICAS if draws is None else draws, seed=seed),
            fit.model.observed(),
        )
        titles = (
            list(observed["outcome"].values) if "outcome" in observed.dims else getattr(fit.model, "outcomes", titles)
        )
    if np.shape(replicas)[1:] != np.shape(observed):
        raise ModelError(f"Each of the replicas must have the shape of the observed outcomes, {np.shape(observed)}.")
    real = np.reshape(np.asarray(observed), (-1, len(titles)))
    drawn = np.reshape(np.asarray(replicas), (len(replicas), -1, len(titles)))
    figure, panels = _panels(fit, titles, "Outcome", "Share at or below")
    levels = np.linspace(0, 1, min(len(real), 500))
    for index, panel in enumerate(panels):
        curves = np.nanquantile(drawn[..., index], levels, axis=1, method="nearest")
        panel.plot(curves, levels, color=_MAIN, alpha=0.2, linewidth=0.7)[0].set_label("replicas")
        panel.plot(
            np.nanquantile(real[:, index], levels, method="nearest"),
            levels,
            color=_OTHER,
            linewidth=1.5,
            label="observed",
        )
    _legend(figure, panels[0])
    return figure


def _choice_check(fit: Fit, table: pd.DataFrame, prob: float) -> Figure:
    figure, axes = _figure(fit, 1, 1, (7, 1 + 0.19 * len(table)))
    panel, places = axes.flat[0], -np.arange(len(table)) - 0.6 * pd.factorize(table.index.get_level_values(0))[0]
    panel.hlines(
        places,
        table["lower"],
        table["upper"],
        color=_MAIN,
        alpha=0.5,
        linewidth=5,
        label=f"{100 * prob:g}% of replicas",
    )
    panel.plot(table["observed"], places, "o", color=_OTHER, markersize=4, label="observed")
    panel.set_yticks(places, [_text(f"{check}: {level}") for check, level in table.index], fontsize=8)
    panel.set(xlabel="Share", xlim=(-0.01, None), ylim=(places[-1] - 1, 1))
    _legend(figure, panel)
    return figure


def density(fit: Fit, columns: str | Sequence[str] | None = None, prob: float = 0.95) -> Figure:
    """A population's density of each coefficient, or a `NormalMixture`'s of each column over its data, with bands."""
    if hierarchy := hierarchy_of(fit):
        known, data = [hierarchy.population.terms[k] for k in hierarchy.population.varying][:12], None
    else:
        model = mixtures.mixture_of(fit)
        known, data = model.outcomes[:9], model.observed() if model.has_data else None
    names = known if columns is None else [columns] if isinstance(columns, str) else list(columns)
    curves = [mixtures.density(fit, name, prob) for name in names]
    figure, panels = _panels(fit, names, "Value", "Density")
    for panel, name, curve in zip(panels, names, curves, strict=True):
        grid, mean, lower, upper = curve.to_numpy().T
        if data is not None:
            panel.hist(data.sel(outcome=name), 30, density=True, color="0.85", label="data")
        panel.fill_between(grid, lower, upper, color=_MAIN, alpha=0.3, linewidth=0, label=f"{100 * prob:g}% band")
        panel.plot(grid, mean, color=_MAIN, label="mean")
        panel.set_ylim(0, min(upper.max(), 3 * mean.max()) * 1.05 if data is None else None)
    _legend(figure, panels[0])
    return figure


def curves(table: pd.DataFrame) -> Figure:
    """A market's demand curve or price path, with its bands. Each product or segment gets a line."""
    axis = next(
        (str(name) for name in getattr(table, "index", pd.Index([])).names if name not in (None, "segment")), None
    )
    if (
        axis is None
        or not {"mean", "lower", "upper"} <= set(table)
        or not pd.api.types.is_numeric_dtype(table.index.get_level_values(axis))
    ):
        raise ModelError("This needs the table of Market.demand_curve or Market.price_path.")
    figure, ((panel,),) = _figure(None, 1, 1, (6.5, 3.6))
    others = [level for level, name in enumerate(table.index.names) if name != axis]
    for key, curve in table.groupby(level=others if others[1:] else others[0], sort=False) if others else [("", table)]:
        x, label = curve.index.get_level_values(axis), ", ".join(map(str, key if isinstance(key, tuple) else [key]))
        (line,) = panel.plot(x, 100 * curve["mean"], marker="o", markersize=3, label=_text(f" {label}"))
        panel.fill_between(
            x, 100 * curve["lower"], 100 * curve["upper"], color=line.get_color(), alpha=0.2, linewidth=0
        )
    panel.axhline(0, color="0.3", linewidth=0.6, linestyle="--")
    panel.set_xlabel(_text(axis), fontsize=9)
    panel.set_ylabel("Change in share, in points" if "before" in table else "Share, in percent", fontsize=9)
    if others:
        _legend(figure, panel)
    return figure
