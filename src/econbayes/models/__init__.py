"""One model a file: its likelihood, default prior, prediction and simulator. Its sampler lies beside it."""
