"""Functions of the fit of a choice model."""
