"""The data behind a page's market simulator. `templates/simulator.js` computes from them what `Market.shares` does.

No formula is evaluated in the page. Each group of the design's columns is tabulated over the inputs that it reads, and
interpolated between a number's grid points.
"""

import base64
import itertools
import math
import zlib
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from econbayes.analysis.choice.respondents import EVERYONE, Respondents, Segments
from econbayes.analysis.market.products import ProductSet
from econbayes.arrays import Array, Floats
from econbayes.data.choice.attributes import OTHER, Attribute, dummy_groups
from econbayes.data.columns import LAST_CHOICE, NOT_SHOWN, as_labels, as_numbers, label_text, positions_of
from econbayes.data.formulas.coding import read_columns
from econbayes.errors import ModelError
from econbayes.models.choice.model import ChoiceModel
from econbayes.presentation.contents import Contents

DRAWS = 200
_STORED_VALUES = 3_000_000  # of two bytes each
_FEWEST_DRAWS = 100
_GRID = 257
_TABLE_ROWS = 5000
_MOST_TABLE_VALUES = 2_000_000


def simulator_data(contents: Contents, model: ChoiceModel) -> dict[str, Any] | None:
    """None if the formula needs characteristics of the units, and there are no data to give them."""
    has_traits = len(model.attributes) < len(model.coding.formula.table_columns)
    if has_traits and not model.has_data and contents.unit_data is None and contents.products is None:
        return None
    product_set = ProductSet(model, contents.products, None, True, contents.unit_data)
    segments, size = Segments(model, **contents.by_unit), len(model.terms)
    # For the whole population, a unit appears once for all and once for its segment.
    n_units = segments.weights.shape[1] * (1 + (contents.population == "whole" and contents.by is not None))
    count = int(np.clip(_STORED_VALUES // (n_units * size), _FEWEST_DRAWS, DRAWS))
    respondents = Respondents(contents.fit, segments, count, contents.population, contents.prob)
    if product_set.kind is None:
        respondents.merge()
    # The order is random, so that it says nothing of who is who.
    secret = zlib.crc32(contents.fit.posterior["coef"].values.tobytes())
    units = np.random.default_rng(secret).permutation(len(respondents.source))[
        : max(_STORED_VALUES // (respondents.n_draws * size), 1)
    ]
    weights = respondents.weights[:, units]
    present = weights.sum(axis=1) > 0

    products = product_set.frame.iloc[product_set.inside]
    inputs = [_input_of(attribute, products[attribute.name]) for attribute in model.attributes]
    known = [input["name"] for input in inputs]
    others = [name for name in model.coding.formula.table_columns if name not in known]
    traits = [] if not others else _traits(model, others, products, contents, respondents.source[units])
    state = [{"name": LAST_CHOICE, "levels": [0, 1]}] * product_set.has_state
    for attribute, control in zip(model.attributes, inputs, strict=True):
        control["shown"] = _shown(attribute, inputs)
    values = [_values(input, products[input["name"]]) for input in inputs]
    return {
        "inputs": inputs + traits + state,
        "editable": len(inputs),
        "groups": _groups(model, products, known),
        "hasState": product_set.has_state,
        "tables": _tables(model, inputs + traits + state),
        "products": [
            {"name": label_text(name), "values": [value[row] for value in values]}
            for row, name in enumerate(product_set.index[product_set.inside])
        ],
        "outside": model.coding.outside_row.tolist() if product_set.is_outside.any() else None,
        "segments": [label_text(label) for label in np.array(segments.labels or [EVERYONE], object)[present]],
        "weights": (weights[present] / weights[present].sum(axis=1, keepdims=True)).tolist(),
        **_bootstrap(respondents.factors(units)),
        "sampled": len(np.unique(respondents.source[units])) if len(units) < len(respondents.source) else 0,
        "prob": contents.prob,
        "reach": _reach(respondents.n_draws, contents.prob) if respondents.are_few else 0,
        **_compress(respondents.coef(units[:1] if respondents.are_alike else units)),
    }


def _bootstrap(factors: Floats) -> dict[str, Any]:
    """The factors (unit, draw) on the weights, as whole numbers whose squares are in proportion to them."""
    roots = np.sqrt(factors / factors.max())
    return {"factors": _pack(np.ceil(65535 * roots).astype("<u2")) if roots.min() < 1 else None}


def _reach(count: int, prob: float) -> float:
    """With few draws an interval is the mean ± so many of their sds, as in `filled_out`."""
    return float(special.stdtrit(count - 1, (1 + prob) / 2) * math.sqrt(1 + 1 / count))


def _input_of(attribute: Attribute, column: "pd.Series[Any]") -> dict[str, Any]:
    """A list of `levels` to pick from, or a number within a `range`. `absent` is the value for not having it."""
    name, levels = attribute.name, attribute.levels
    if attribute.is_number:
        values = as_numbers(column.infer_objects(), str)
        if levels == [0, 1] and np.isin(values, levels).all():
            return {"name": name, "levels": levels, "labels": ["no", "yes"], "absent": 0}
        ends = [min(levels[0], values.min()), max(levels[-1], values.max())]
        return {"name": name, "range": ends, "tested": levels, "absent": 0}
    may_lack = bool((column == NOT_SHOWN).any()) or any(entry.ends is None for entry in attribute.shown)
    if name.casefold() == "price" and (numbers := attribute.numbers) is not None:  # as in a market, it is interpolated
        points, knots = np.sort(numbers).tolist(), [levels[at] for at in np.argsort(numbers)]
        absent = 2 * points[0] - points[-1]  # a point of the grid, below any that can be typed
        grid = {"tested": [absent] * may_lack + points, "knots": [NOT_SHOWN] * may_lack + knots}
        return {"name": name, "range": [points[0], points[-1]], "absent": absent, **grid}
    options = levels + [NOT_SHOWN] * may_lack
    return {"name": name, "levels": options, "labels": list(map(label_text, options)), "absent": len(levels)}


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


def _groups(model: ChoiceModel, products: pd.DataFrame, names: list[str]) -> list[dict[str, Any]]:
    """The dummies that one list sets. They stay apart where a starting product is at none of its levels."""
    result = []
    for name, members in dummy_groups(model.attributes).items():
        values = np.array([as_numbers(products[member.name].infer_objects(), str) for member in members])
        if np.isin(values, [0, 1]).all() and np.isin(values.sum(axis=0), [1, 1 - members[0].has_other]).all():
            labels = [member.name for member in members] + [OTHER] * members[0].has_other
            result.append({"name": name, "inputs": [names.index(member.name) for member in members], "labels": labels})
    return result


def _values(control: dict[str, Any], column: "pd.Series[Any]") -> list[Any]:
    """Numbers, or positions among the levels."""
    if "levels" not in control:
        numbers = as_numbers(column.mask(column.isin([NOT_SHOWN])).infer_objects(), str)
        return list(np.nan_to_num(numbers, nan=control.get("absent", 0)).tolist())
    if ((found := positions_of(column, control["levels"])) < 0).any():
        raise ModelError(
            f"In a report, {control['name']!r} must be at a tested level, not {column.iloc[found.argmin()]!r}."
        )
    return list(found.tolist())


def _traits(
    model: ChoiceModel, names: list[str], products: pd.DataFrame, contents: Contents, units: Array
) -> list[dict[str, Any]]:
    """Inputs that describe the unit, with each unit's value."""
    given = [name for name in names if name in products]
    table = (
        model.unit_columns([name for name in names if name not in given], contents.unit_data).iloc[units]
        if len(given) < len(names)
        else pd.DataFrame(index=units)
    )
    result = []
    for name, column in table.assign(**{name: products[name].iloc[0] for name in given}).items():
        control: dict[str, Any] = {"name": name}
        if name in model.coding.coding.categorical:
            control["levels"] = as_labels(column).categories.tolist()
        else:
            values = as_numbers(column, str)
            control |= {"range": [values.min(), values.max()], "tested": []}
        result.append(control | {"values": _values(control, column)})
    return result


def _tables(model: ChoiceModel, inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    coding, position = model.coding, {control["name"]: at for at, control in enumerate(inputs)}
    base = {input["name"]: (input.get("levels") or input.get("knots") or input["range"])[0] for input in inputs}
    columns = read_columns(coding.formula, pd.DataFrame([base]), str, known=coding.coding)
    tables, stored = [], 0
    for names, positions in coding.coding.columns_by_inputs(columns).items():
        if not names:
            continue
        read = [inputs[position[name]] for name in names]
        fixed = [len(one.get("levels") or one.get("knots") or ()) for one in read]
        points = int((_TABLE_ROWS / math.prod(filter(None, fixed))) ** (1 / max(fixed.count(0), 1)))
        grids = [_grid(one, int(np.clip(points, 2, _GRID))) for one in read]
        if (stored := stored + math.prod(map(len, grids)) * len(positions)) > _MOST_TABLE_VALUES:
            raise ModelError(f"The interaction of {', '.join(names)} has too many levels for a page's simulator.")
        cells = itertools.product(
            *(one.get("levels") or one.get("knots") or grid for one, grid in zip(read, grids, strict=True))
        )
        frame = pd.DataFrame(list(cells), columns=names)
        frame = frame.assign(**{name: value for name, value in base.items() if name not in names})
        at = [column - (not coding.outside_constant) for column in positions]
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
        return list(control["tested"])
    return list(np.union1d(np.linspace(control["range"][0], control["range"][1], points), control["tested"]).tolist())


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
