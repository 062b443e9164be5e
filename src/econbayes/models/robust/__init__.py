"""Intervals that allow for clusters, for a wrong variance and for sampling weights."""
