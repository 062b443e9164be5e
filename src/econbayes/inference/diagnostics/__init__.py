"""Whether a run, a prior and a sampler can be trusted."""
