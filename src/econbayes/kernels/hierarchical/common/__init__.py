"""The move of what all units' rows share: their common coefficients, and their family's own parameters."""
