"""Compiled arithmetic: arrays in, arrays out, no labels."""
