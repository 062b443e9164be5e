"""Compiling with Numba, and vectors of lanes. All use of its private names is here."""
