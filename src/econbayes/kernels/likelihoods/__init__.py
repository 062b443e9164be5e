"""The log likelihood of a block of units, with its gradient and information."""
