"""Files to frames to checked arrays."""
