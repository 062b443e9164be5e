"""The data behind a page's market simulator. `templates/shares.js` computes from them what `Market.shares` does.

No formula is evaluated in the page. Each group of the design's columns is tabulated over the inputs that it reads, and
interpolated between a number's grid points.
"""

import base64
import itertools
import math
import zlib
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from econbayes.analysis.market.demand import Demand
from econbayes.analysis.market.products import ProductSet
from econbayes.analysis.market.rules import OWN_NOISE, RANDOMIZED, even_points
from econbayes.arrays import Array, Floats
from econbayes.data.choice.attributes import OTHER, Attribute, dummy_groups, with_dummies_joined
from econbayes.data.columns import (
    LAST_CHOICE,
    NOT_SHOWN,
    as_labels,
    as_numbers,
    label_text,
    positions_of,
    shown_numbers,
)
from econbayes.errors import ModelError
from econbayes.models.choice.model import ChoiceModel
from econbayes.presentation.contents import Contents
from econbayes.presentation.names import Names, decimals_for

DRAWS = 200
_STORED_VALUES = 3_000_000  # of two bytes each
_FEWEST_DRAWS = 100
_GRID = 257
_TABLE_ROWS = 5000
_MOST_TABLE_VALUES = 2_000_000


def simulator_data(contents: Contents) -> dict[str, Any]:
    model, names = cast(ChoiceModel, contents.fit.model), contents.names
    count = np.clip(
        _STORED_VALUES // (len(contents.full_demand.respondents.source) * len(model.terms)), _FEWEST_DRAWS, DRAWS
    )
    respondents, product_set = (demand := contents.demand(int(count))).respondents, demand.product_set
    if demand.states is not None:
        raise ModelError("A report's market of a model with loyalty is in its steady state. Leave out state=.")
    # The order is random, so that it says nothing of who is who.
    rng = np.random.default_rng(zlib.crc32(contents.fit.posterior["coef"].values.tobytes()))
    units, weights = _thinned(
        respondents.weights, max(_STORED_VALUES // (respondents.n_draws * len(model.terms)), 1), rng
    )

    products = product_set.frame.iloc[inside := product_set.inside]
    inputs = [_input_of(one, products[one.name], product_set.is_price(one.name), names) for one in model.attributes]
    known = [control["name"] for control in inputs]
    traits = _traits(model, product_set, respondents.source[units])
    state = [{"name": LAST_CHOICE, "levels": [0, 1]}] * product_set.has_state
    for attribute, control in zip(model.attributes, inputs, strict=True):
        control |= {"shown": _shown(attribute, inputs), "label": names.of(attribute.name)}
    values, titles = [_values(control, products[control["name"]]) for control in inputs], contents.product_names(demand)
    alternative = known.index(model.roles["alternative"]) if model.roles["alternative"] in known else -1
    return {
        "inputs": inputs + traits + state,
        "editable": len(inputs),
        "groups": _groups(model, products, known, names),
        "price": next((at for at, name in enumerate(known) if product_set.is_price(name)), -1),
        "alternative": alternative,
        "hasState": product_set.has_state,
        "tables": _tables(product_set, inputs + traits + state),
        "products": [
            {
                "id": int(at),
                "name": titles[at],
                "values": [value[row] for value in values],
                "available": round(100 * product_set.availability[at], 9),
                "cost": contents.costs.get(label_text(product_set.index[at]), 0),
                "nest": 0 if demand.nest is None else int(demand.nest[at]),
            }
            for row, at in enumerate(inside)
        ],
        "hasAvailability": bool(product_set.offered.shape[1]),
        "outside": _outside(demand),
        "segments": contents.segment_names,
        "weights": weights.tolist(),
        **_rule(demand, inputs, alternative),
        **_bootstrap(respondents.factors(units)),
        "sampled": len(np.unique(respondents.source[units])) if len(units) < len(respondents.source) else 0,
        "prob": contents.prob,
        "reach": _reach(respondents.n_draws, contents.prob) if respondents.are_few else 0,
        **_compress(respondents.coef(units[:1] if respondents.are_alike else units)),
    }


def _thinned(weights: Floats, most: int, rng: np.random.Generator) -> tuple[Array, Floats]:
    """At most so many units, in a random order, and their weights. The largest segments give way first."""
    stratum = np.vstack([np.full(weights.shape[1], 1e-300), weights[1:]]).argmax(axis=0)
    sizes, order = np.bincount(stratum), rng.permutation(len(stratum))
    quota = (
        max((limit for limit in range(1, sizes.max() + 1) if np.minimum(sizes, limit).sum() <= most), default=1)
        if most < len(order)
        else most
    )
    units = order[pd.Series(order).groupby(stratum[order]).cumcount() < quota]
    kept = weights[:, units] * np.maximum(sizes / quota, 1)[stratum[units]]
    return units, kept / kept.sum(axis=1, keepdims=True)


def _outside(demand: Demand) -> dict[str, Any] | None:
    if not (is_outside := demand.product_set.is_outside).any():
        return None
    at = int(is_outside.argmax())
    nest = 0 if demand.nest is None else int(demand.nest[at])
    return {"id": at, "row": demand.product_set.model.coding.outside_row.tolist(), "nest": nest}


def _rule(demand: Demand, inputs: list[dict[str, Any]], alternative: int) -> dict[str, Any]:
    """How units choose. The features of randomized first choice are in the order of `ProductSet.features_of`."""
    product_set, model, position = (
        demand.product_set,
        demand.product_set.model,
        {one["name"]: at for at, one in enumerate(inputs)},
    )
    result: dict[str, Any] = {"rule": demand.rule.name, "exponent": demand.rule.exponent, "nests": None, "noise": None}
    result["constants"] = None if demand.constants is None else demand.constants.round(8).tolist()
    size, n_features = len(product_set.labels), demand.situations.noise.shape[1]
    n_partial = size * bool(product_set.offered.shape[1])
    points = even_points(n_features, size * bool(demand.shock_sd), n_partial, len(demand.respondents.source) == 1)
    result["nSituations"] = len(points.levels)
    result["points"] = [_pack(one.astype("f4")) for one in points._replace(shocks=demand.shock_sd * points.shocks)]
    if model.nests:
        by_level = model.nests.of(inputs[alternative]["levels"], "").tolist() if alternative >= 0 else None
        result["nests"] = {"ofLevel": by_level, "dissimilarity": demand.respondents.dissimilarity.tolist()}
    if demand.rule.name == RANDOMIZED:
        groups, features = dummy_groups(model.attributes), list[dict[str, Any]]()
        for attribute in with_dummies_joined(model.attributes):
            if attribute.name in groups:
                features.append({"dummies": [position[member.name] for member in groups[attribute.name]]})
            elif attribute.is_number or product_set.is_price(attribute.name):
                features.append({"input": position[attribute.name], "ends": attribute.tested_range({})})
            else:
                features.append({"input": position[attribute.name], "count": len(attribute.levels) + 1})
        result["noise"] = {"features": features, "own": OWN_NOISE}
    return result


def _bootstrap(factors: Floats) -> dict[str, Any]:
    """The factors (unit, draw) on the weights, as whole numbers whose squares are in proportion to them."""
    roots = np.sqrt(factors / factors.max())
    return {"factors": _pack(np.ceil(65535 * roots).astype("<u2")) if roots.min() < 1 else None}


def _reach(count: int, prob: float) -> float:
    """With few draws an interval is the mean ± so many of their sds, as in `filled_out`."""
    return float(special.stdtrit(count - 1, (1 + prob) / 2) * math.sqrt(1 + 1 / count))


def _input_of(attribute: Attribute, column: "pd.Series[Any]", is_price: bool, names: Names) -> dict[str, Any]:
    """A list of `levels` to pick from, or a number within a `range`. `absent` is the value for not having it."""
    name, levels, numbers = attribute.name, attribute.levels, attribute.numbers
    may_lack = bool((column == NOT_SHOWN).any()) or any(entry.ends is None for entry in attribute.shown)
    if numbers is None or not (attribute.is_number or is_price):
        options = levels + [NOT_SHOWN] * may_lack
        order = np.r_[np.arange(len(levels)) if numbers is None else np.argsort(numbers), len(levels) : len(options)]
        return {
            "name": name,
            "levels": options,
            "labels": list(map(names.of, options)),
            "order": order.tolist(),
            "absent": len(levels),
        }
    values, points = shown_numbers(column, str), np.sort(numbers).tolist()
    if attribute.is_number and levels == [0, 1] and np.isin(values, levels).all():
        return {"name": name, "levels": levels, "labels": ["no", "yes"], "order": [0, 1], "absent": 0}
    low, high = np.nanmin([*values, *points]), np.nanmax([*values, *points])
    control = {"name": name, "range": [low, high], "tested": points, "decimals": decimals_for(points[-1] - points[0])}
    if attribute.is_number:
        return control | {"absent": 0, "grid": points}
    # As in a market, it is interpolated. Lacking it is a first point of the grid, below any that can be typed.
    absent, knots = 2 * low - high, [levels[at] for at in np.argsort(numbers)]
    control["names"] = list(map(names.of, knots))
    return control | {"absent": absent, "grid": [absent] * may_lack + points, "knots": [NOT_SHOWN] * may_lack + knots}


def _shown(attribute: Attribute, inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As `Attribute.shown`, with each condition as an input's position and its value there."""
    position = {control["name"]: at for at, control in enumerate(inputs)}

    def condition(name: str, label: str) -> list[float]:
        control = inputs[position[name]]
        return [
            position[name],
            int(positions_of([label], control["levels"])[0]) if "levels" in control else float(label),
        ]

    return [
        {"when": [condition(*pair) for pair in part.when.items() if pair[0] in position], "ends": part.ends}
        for part in attribute.shown
    ]


def _groups(model: ChoiceModel, products: pd.DataFrame, known: list[str], names: Names) -> list[dict[str, Any]]:
    """The dummies that one list sets. They stay apart where a starting product is at none of its levels."""
    result = []
    for name, members in dummy_groups(model.attributes).items():
        values = np.array([as_numbers(products[member.name].infer_objects(), str) for member in members])
        if np.isin(values, [0, 1]).all() and np.isin(values.sum(axis=0), [1, 1 - members[0].has_other]).all():
            labels = [names.of(member.name) for member in members] + [OTHER] * members[0].has_other
            result.append(
                {
                    "name": name,
                    "label": names.of(name),
                    "inputs": [known.index(one.name) for one in members],
                    "labels": labels,
                }
            )
    return result


def _values(control: dict[str, Any], column: "pd.Series[Any]") -> list[Any]:
    """Numbers, or positions among the levels."""
    if "levels" not in control:
        numbers = shown_numbers(column, str)
        return list(np.nan_to_num(numbers, nan=control.get("absent", 0)).tolist())
    if ((found := positions_of(column, control["levels"])) < 0).any():
        raise ModelError(
            f"In a report, {control['name']!r} must be at a tested level, not {column.iloc[found.argmin()]!r}."
        )
    return list(found.tolist())


def _traits(model: ChoiceModel, product_set: ProductSet, units: Array) -> list[dict[str, Any]]:
    """Inputs that describe the unit or the occasion, with each unit's value."""
    table = product_set.traits.iloc[0 * units if product_set.kind is None else product_set.kind[units]]
    first = product_set.frame.iloc[product_set.inside[0]].drop([attribute.name for attribute in model.attributes])
    result = []
    for name, column in table.assign(**{str(name): value for name, value in first.items()}).items():
        control: dict[str, Any] = {"name": name}
        if name in model.coding.coding.categorical:
            control["levels"] = as_labels(column).categories.tolist()
        else:
            values = as_numbers(column, str)
            control |= {"range": [values.min(), values.max()], "grid": []}
        result.append(control | {"values": _values(control, column)})
    return result


def _tables(product_set: ProductSet, inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    coding, position = product_set.model.coding, {control["name"]: at for at, control in enumerate(inputs)}
    base = {input["name"]: (input.get("levels") or input.get("knots") or input["range"])[0] for input in inputs}
    tables, stored = [], 0
    for names, at in product_set.inputs_of_terms().items():
        read = [inputs[position[name]] for name in names]
        fixed = [len(one.get("levels") or one.get("knots") or ()) for one in read]
        points = int((_TABLE_ROWS / math.prod(filter(None, fixed))) ** (1 / max(fixed.count(0), 1)))
        grids = [_grid(one, int(np.clip(points, 2, _GRID))) for one in read]
        if (stored := stored + math.prod(map(len, grids)) * len(at)) > _MOST_TABLE_VALUES:
            raise ModelError(f"The interaction of {', '.join(names)} has too many levels for a page's simulator.")
        cells = itertools.product(
            *(one.get("levels") or one.get("knots") or grid for one, grid in zip(read, grids, strict=True))
        )
        frame = pd.DataFrame(list(cells), columns=names)
        frame = frame.assign(**{name: value for name, value in base.items() if name not in names})
        is_state = frame[LAST_CHOICE].to_numpy() if LAST_CHOICE in frame else False
        values = np.nan_to_num(coding.rows(frame, str, is_state, finite=False)[:, at])
        tables.append(
            {"inputs": [position[name] for name in names], "grids": grids, "columns": at, "values": _pack(values)}
        )
    return tables


def _grid(control: dict[str, Any], points: int) -> list[float]:
    if "levels" in control:
        return list(range(len(control["levels"])))
    if "knots" in control:
        return list(control["grid"])
    return list(np.union1d(np.linspace(control["range"][0], control["range"][1], points), control["grid"]).tolist())


def _compress(coef: Array) -> dict[str, Any]:
    """Draws (draw, unit, term) as mean + whole numbers · axes. Principal axes keep columns that nearly cancel exact."""
    flat = coef.reshape(-1, coef.shape[2]).astype(float)
    mean, sd = flat.mean(axis=0), flat.std(axis=0) + 1e-300
    standard = (flat - mean) / sd
    axes = np.linalg.eigh(standard.T @ standard)[1].T
    scores = standard @ axes.T
    steps = np.abs(scores).max(axis=0) / 32767 + 1e-300
    whole = np.round(scores / steps).astype("<i2")
    return {
        "mean": mean.tolist(),
        "axes": (steps[:, None] * axes * sd).tolist(),
        "shape": coef.shape,
        "draws": _pack(whole),
    }


def _pack(values: Floats | Array) -> str:
    return base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
