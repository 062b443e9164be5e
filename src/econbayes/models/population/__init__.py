"""How coefficients vary between units, and their prior."""
