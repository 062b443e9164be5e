"""Options that the commands of several models share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from econbayes.cli.choice_options import as_mapping

Repeated = Annotated[list[str] | None, Parameter(negative="")]
Missing = Annotated[Literal["error", "drop"], Parameter(help="What to do with a row that lacks a value.")]


@Parameter(name="*", group="Population")
@dataclass(frozen=True)
class Population:
    components: int = 1
    """How many normals the population has."""
    covariates: str | None = None
    """Characteristics of the units, such as "income + region"."""
    unit_data: Path | None = None
    """A file of those characteristics, with a row for each unit."""
    common: str | None = None
    """Terms whose coefficients are the same for all units, such as "price"."""


@Parameter(name="*", group="Constraints")
@dataclass(frozen=True)
class Constraints:
    sign: Repeated = None
    """A constraint such as price=-. It may be repeated."""
    order: Repeated = None
    """A factor's levels from worst to best, such as "size=S<M<L". It may be repeated, for one factor too."""

    def read(self) -> dict[str, Any]:
        orders: dict[str, list[object]] = {}
        for text in self.order or []:
            ((name, levels),) = as_mapping("order", [text]).items()
            orders.setdefault(name, []).append(levels.split("<"))
        return {"signs": as_mapping("sign", self.sign), "order": orders}


@Parameter(name="*", group="Intervals")
@dataclass(frozen=True)
class Intervals:
    clustered: str | None = None
    """A column whose groups of rows may share an error."""
    robust: Annotated[bool, Parameter(negative="")] = False
    """Allow for a variance that the model has wrong."""
    weights: str | None = None
    """A column of sampling weights."""


@Parameter(name="*", group="With (terms | unit) in the formula")
@dataclass(frozen=True)
class UnitEffects:
    components: int | None = None
    """How many normals the population has; by default 1."""
    covariates: str | None = None
    """Characteristics of the units, such as "income + region"."""
    unit_data: Path | None = None
    """A file of those characteristics, with a row for each unit."""
    sign: Repeated = None
    """A constraint such as price=-. It may be repeated."""


ONE_NORMAL, PLAIN, NO_UNITS, FREE = Population(), Intervals(), UnitEffects(), Constraints()


def stated(missing: str, intervals: Intervals, units: UnitEffects = NO_UNITS) -> dict[str, Any]:
    """The options that were given, as a model's arguments."""
    options = asdict(intervals) | asdict(units) | {"sign": None, "signs": as_mapping("sign", units.sign) or None}
    return {"missing": missing} | {
        name: value for name, value in options.items() if value is not None and value is not False
    }
