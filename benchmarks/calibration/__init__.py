"""How often the intervals that we print cover the truth, under the defaults. docs/calibration.md has the results."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    if module.name != "__main__":
        importlib.import_module(f"{__name__}.{module.name}")
