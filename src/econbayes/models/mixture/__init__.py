"""The mixture of normals for data."""
