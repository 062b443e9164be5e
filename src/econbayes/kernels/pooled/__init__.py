"""The posteriors and moves of models without unit coefficients."""
