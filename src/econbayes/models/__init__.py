"""Each model's likelihood, default prior, prediction and simulator. Its sampler lies in a file beside it."""
