"""Rebuilds a model and its fit from a saved file."""

import os
import sys
from pathlib import Path

from econbayes.errors import DataError, Error
from econbayes.inference import storage
from econbayes.inference.fit import Fit, Fittable, Run
from econbayes.mcmc import Gibbs


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    try:
        groups, record, tables, state = storage.read(path)
        kind = Gibbs if record["model"] == "Gibbs" else getattr(sys.modules["econbayes"], record["model"], None)
        if not (isinstance(kind, type) and issubclass(kind, Fittable)):
            raise DataError(
                f"{Path(path).name} holds a {record['model']!r}, which this econbayes lacks. Upgrade to open it."
            )
        model = kind.blank(record["specification"])
        coords = {str(name): labels.values for group in groups.values() for name, labels in group.coords.items()}
        model.restore(record["specification"], tables, coords)
        model.standing_cautions = record["standing_cautions"]
        return Fit(model, Run(**record["run"]), groups, state)
    except Error:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{Path(path).name} is not a saved fit, or is damaged or cut short ({error}). Copy it again, or refit."
        ) from error
