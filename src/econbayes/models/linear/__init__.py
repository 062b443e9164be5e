"""Regressions, the Tobit, systems of equations and IV."""
