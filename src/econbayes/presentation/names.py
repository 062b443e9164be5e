"""The names under which a report shows attributes, levels, parameters and numbers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from econbayes.data.choice.attributes import Attribute
from econbayes.data.choice.table import ANCHOR
from econbayes.data.columns import label_text
from econbayes.presentation.labels import readable

NONE = "None"
_PERCENTILES = {"25%": "lower quartile", "50%": "median", "75%": "upper quartile"}
_SINGLE = {"sigma": "Error's standard deviation", "rho": "Errors' correlation", "dispersion": "Dispersion"}
_INDEXED = {
    "coef_sd": "{}, spread between units",
    "log_mean": "{}, mean of its log",
    "log_sd": "{}, spread of its log",
    "weights": "Size of group {}",
    "dissimilarity": "Dissimilarity of {}",
}
_HEADINGS = {
    **{
        "mean": "Estimate",
        "sd": "SD",
        "ess_bulk": "ESS, bulk",
        "ess_tail": "ESS, tail",
        "r_hat": "R-hat",
        "rlh": "RLH",
    },
    **{"p_random": "Random", "units": "Respondents", "hit_rate_se": "SE", "log_score_se": "SE"},
}


def heading(column: object) -> str:
    text = str(column).replace("coef_sd:", "spread:").replace("coef:", "prior").replace("_", " ")
    return _HEADINGS.get(str(column), text[:1].upper() + text[1:])


def decimals_for(spread: float) -> int:
    """Enough to tell a hundred steps across it."""
    return int(np.clip(2 - math.floor(math.log10(spread)), 0, 12)) if spread > 0 else 2


def number_text(value: float, decimals: int, percent: bool = False) -> str:
    return "" if np.isnan(value) else f"{value:z,.{decimals}{'%' if percent else 'f'}}".replace("-", "−")


class Names:
    """`labels` renames columns of the data, and levels."""

    def __init__(self, labels: Mapping[Any, Any]) -> None:
        self._labels = {label_text(name): str(label) for name, label in labels.items()}

    def of(self, name: object) -> str:
        return self._labels.get(
            text := label_text(name), {"(outside)": "Choosing nothing", ANCHOR: "Anchor"}.get(text, text)
        )

    def level(self, attribute: Attribute, value: Any) -> str:
        if not attribute.is_number:
            return self.of(value)
        if attribute.levels == [0, 1] and value in (0, 1):
            return "yes" if value else "no"
        levels = np.array(attribute.levels)
        decimals = decimals_for(np.ptp(levels))
        return label_text(float(value) if np.ptp(levels) == 0 else round(float(value), decimals + 1))

    def parameter(self, name: str) -> str:
        """Of a row of the summary."""
        kind, _, entry = name.removesuffix("]").partition("[")
        if kind == "coef_quantile" and (found := re.fullmatch(r"(.*), (\d+%)", entry)):
            return f"{self.parameter(found[1])}, {_PERCENTILES[found[2]]} among units"
        if kind in ("covariate_effect", "component_mean") and ", " in entry:
            first, second = (self.parameter(part) for part in entry.split(", ", 1))
            return f"{second}, in group {first}" if kind == "component_mean" else f"Effect of {first} on {second}"
        if kind in _INDEXED and entry:
            return _INDEXED[kind].format(self.parameter(entry))
        return self._labels.get(name) or _SINGLE.get(name) or readable(name, self._labels)
