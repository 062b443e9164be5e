"""The moves of a population and of its units."""
