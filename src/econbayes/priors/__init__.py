"""Priors. A model's `prior` argument maps the names of its parameters to these objects.

A prior that you state applies in your own units and coding. A name that you leave out gets its default.
"""

from econbayes.priors.stated import Dirichlet, Fixed, Flat, Gamma, HalfT, InverseGamma, InverseWishart, Normal

__all__ = ["Dirichlet", "Fixed", "Flat", "Gamma", "HalfT", "InverseGamma", "InverseWishart", "Normal"]
