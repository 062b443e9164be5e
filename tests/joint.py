"""The joint-distribution test of a model's sampler, or of one of its moves."""

import numpy as np

from econbayes.inference.diagnostics.joint_test import compare
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start, run_sweeps


def joint_test(model, transitions, replications, seed, statistics=lambda parameters: parameters, warmup=20):
    """For each transition, a table with a row for each statistic, and for each product of two.

    `z` is standard normal under a right sampler. `moved` is the share of replications in which the statistic
    changed, since a sampler that does nothing also passes. The log likelihood is always among the statistics.
    """
    rng = np.random.default_rng(seed)
    before = []
    after = {name: [] for name in transitions}
    for stream in np.random.SeedSequence(seed).spawn(replications):
        truth = model.draw_parameters(rng, {})
        simulated = model.with_simulated_outcomes(truth, rng)
        before.append({**statistics(truth), "log_likelihood": np.array(simulated.log_likelihood(truth))})
        # The chain tunes itself from its own start, so its tuning knows the data but not θ.
        (chain,) = simulated.start_chains(Start([stream], warmup, ThreadExecutor()))
        run_sweeps(chain, warmup)
        for name, transition in transitions.items():
            chain.place(truth)
            transition(chain)
            drawn = chain.parameters()
            after[name].append({**statistics(drawn), "log_likelihood": np.array(simulated.log_likelihood(drawn))})
    return {name: compare(before, rows) for name, rows in after.items()}
