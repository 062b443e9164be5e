"""Models whose units have coefficients of their own, and their samplers."""
