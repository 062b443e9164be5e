"""One file for each likelihood of a single outcome, with the models that it gives."""
