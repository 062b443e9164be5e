"""The hierarchical regression, whose sampler needs only cross-products."""
