"""Who holds the shards of a large model."""
