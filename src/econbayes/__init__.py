"""Bayesian econometrics for Python.

`__init__.pyi` lists the public names. Each is imported on first use, since the whole stack takes seconds to load.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
