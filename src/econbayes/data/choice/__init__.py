"""Tables of choices."""
