"""The options that say whom an average stands for, and how a market works."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import econbayes as eb
from econbayes.cli.choice_options import as_prohibitions
from econbayes.cli.model_options import Repeated


@Parameter(name="*", group="Respondents")
@dataclass(frozen=True)
class Respondents:
    population: Literal["whole", "sample", "new"] = "whole"
    """Whom averages stand for: everyone that the units are a sample of, the units alone, or new ones from the model."""
    by: str | None = None
    """A column of segments. A saved fit holds only the columns that its model uses; others come from --unit-data."""
    weights: str | None = None
    """A column of weights, likewise."""
    unit_data: Path | None = None
    """A file with a row for each unit."""


@Parameter(name="*", group="Market")
@dataclass(frozen=True)
class MarketOptions:
    price: str | None = None
    """The price's column; by default the one so named."""
    outside: bool = True
    """Whether choosing nothing is on offer, if the fit has such an alternative."""
    state: str = "steady"
    """With loyalty, what units last bought: steady, last, none or a product."""
    rule: Literal["logit", "first_choice", "randomized_first_choice"] = "logit"
    """How a unit chooses."""
    exponent: float = 1.0
    """Multiplies all utilities."""
    tune: Path | None = None
    """A file of products and their known shares, to which the exponent is tuned."""
    calibrate: Path | None = None
    """Such a file, whose shares the market is then to give."""
    prohibit: Repeated = None
    """A combination that no product may have, such as "brand=Acme&size=S|M". It may be repeated."""

    def build(self, fit: "eb.Fit", products: Path | None, respondents: Respondents, prob: float) -> "eb.Market":
        options: dict[str, Any] = {
            name: getattr(self, name) for name in ("price", "outside", "state", "rule", "exponent")
        }
        market = eb.Market(
            fit, products, prohibit=as_prohibitions(self.prohibit), prob=prob, **options, **asdict(respondents)
        )
        market = market.tuned(self.tune) if self.tune else market
        return market.calibrated(self.calibrate) if self.calibrate else market


EVERYONE, PLAIN_MARKET = Respondents(), MarketOptions()
