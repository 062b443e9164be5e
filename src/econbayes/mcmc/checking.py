"""The joint-distribution test, for a user's sampler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econbayes.arguments import generator, whole_number
from econbayes.errors import ModelError, listing
from econbayes.inference.diagnostics.joint_test import compare, critical_z
from econbayes.inference.sampler import run_sweeps
from econbayes.mcmc.blocks import arguments_of, read_data
from econbayes.mcmc.gibbs import Gibbs, GibbsChain
from econbayes.mcmc.tuned_steps import Independence

_MOST_STATISTICS = 200  # their products are tested too
_LEAST_MOVED = 0.05


@dataclass(frozen=True)
class JointTest:
    passed: bool
    verdict: str
    table: (
        pd.DataFrame
    )  # worst first: `z` is standard normal under a right sampler, and `moved` a share of replications

    def __repr__(self) -> str:
        return self.verdict


def joint_test(
    sampler: Gibbs,
    prior: Callable[[np.random.Generator], Mapping[str, Any]],
    simulate: Callable[..., Mapping[str, Any]],
    replications: int = 2000,
    sweeps: int = 10,
    seed: int | None = None,
) -> JointTest:
    """Test whether a sampler has the right posterior (Geweke, 2004). A right one fails less than 1 time in 2,000.

    Each replication draws parameters from the prior and data from the likelihood, starts the sampler at those
    parameters, and runs some sweeps. That must leave the distribution of parameters and data as it was. The test
    is sharpest with few data and a fairly tight prior.

    Args:
        sampler: Its own data serve for every entry that `simulate` does not give.
        prior: `prior(rng)` returns a mapping of blocks.
        simulate: `simulate(rng, ...)` gets the blocks and data that its arguments name. It returns a mapping of the
            random entries of the data, and of any latent blocks.
    """
    rng, blocks = generator(seed), sampler.blocks
    if len(blocks.positions(sampler.kept)) > _MOST_STATISTICS:
        raise ModelError(
            f"The test takes at most {_MOST_STATISTICS} kept values. Use a smaller model, "
            "or leave latent blocks out of keep=."
        )
    sweeps, wanted = whole_number("sweeps", sweeps, 1), arguments_of(simulate)
    before, after, tunings = [], [], None
    for _ in range(whole_number("replications", replications, 100)):
        data, truth = dict(zip(blocks.data_names, sampler.data, strict=True)), read_data(prior(rng))
        known = {"rng": rng} | data | truth
        drawn = read_data(simulate(**{name: known[name] for name in wanted if name in known}))
        if unknown := [name for name in drawn if name not in data and name not in blocks.shapes]:
            raise ModelError(
                f"simulate returns {listing(unknown)}, which the sampler has neither as data nor as a block."
            )
        truth |= {name: value for name, value in drawn.items() if name in blocks.shapes}
        values = tuple((data | drawn)[name] for name in blocks.data_names)
        # A proposal may depend on the data, but never on the parameters from which the sweeps start.
        if tunings is None or any(isinstance(step, Independence) for step in sampler.steps):
            tunings = sampler.tune(sampler.first_state, values if tunings else sampler.data)
        chain = GibbsChain(sampler, sampler.first_state.copy(), values, tunings, rng, 0)
        chain.place(truth)
        summaries = {
            f"{statistic.__name__} of {name}": statistic(drawn[name])
            for name in drawn
            if name in data
            for statistic in (np.mean, np.std)
        }
        before.append({name: chain.parameters()[name] for name in sampler.kept} | summaries)
        run_sweeps(chain, sweeps)
        after.append({name: chain.parameters()[name] for name in sampler.kept} | summaries)

    table = compare(before, after).sort_values("z", key=np.abs, ascending=False)
    worst, limit = str(table.index[0]), critical_z(table)
    of_blocks = table[table.index.str.partition("[").get_level_values(0).isin(sampler.kept)]
    z, size = table["z"].iloc[0], len(table)
    if abs(z) > limit:
        shift = f"the sweeps shift {worst} by {z:.1f} standard errors, where chance allows {limit:.1f}"
        return JointTest(False, f"FAILED: {shift}. A step, the prior or the simulator is wrong.", table)
    if of_blocks["moved"].min() < _LEAST_MOVED:
        idle = f"{of_blocks['moved'].idxmin()!s} hardly moved, so nothing was tested"
        return JointTest(False, f"FAILED: {idle}. Use more sweeps, or a tighter prior.", table)
    return JointTest(True, f"Passed: none of {size:,} statistics shifts by over {limit:.1f} standard errors.", table)
