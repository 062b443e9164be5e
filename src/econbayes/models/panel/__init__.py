"""Models of rows whose coefficients vary by unit."""
