"""Searches for designs, products and bundles."""
