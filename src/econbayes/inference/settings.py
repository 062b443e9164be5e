"""What a run is asked for, what it may use, and the memory that follows from both."""

import math
import numbers
import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from econbayes.arguments import whole_number
from econbayes.errors import ModelError
from econbayes.files import Target
from econbayes.inference.executors.dask import DaskExecutor
from econbayes.inference.executors.threads import Executor, ThreadExecutor
from econbayes.inference.sampler import Footprint, Layout
from econbayes.inference.trace import bytes_per_draw
from econbayes.inference.workers import count_cores
from econbayes.memory import gigabytes, require_memory

MOST_STATE = 2**30  # bytes of the sampler's state that a fit keeps
_MOST_CHAINS = 256
_POPULATION_BUDGET = 2**29  # bytes, before thinning sets in early
_POPULATION_LIMIT = 2**33  # bytes, beyond which a run is refused
_UNIT_BUDGET = 2**28  # bytes
_UNIT_DRAWS = 32, 2048  # the least room by default, and the most, over all chains
_OVERHEAD = 2**29  # bytes: the libraries, and the piece of a file that is being read


def _positive(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ModelError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Settings:
    """All that the draws depend on."""

    chains: int
    draws: int | None
    warmup: int
    ess: float
    seed: int
    max_sweeps: int
    unit_memory: float | None
    is_seeded: bool  # by the user

    @classmethod
    def checked(
        cls,
        chains: int,
        draws: int | None,
        warmup: int,
        ess: float,
        seed: int | None,
        max_sweeps: int,
        unit_memory: float | None,
    ) -> Self:
        return cls(
            whole_number("chains", chains, 1, _MOST_CHAINS),
            None if draws is None else whole_number("draws", draws, 1),
            whole_number("warmup", warmup, 0),
            _positive("ess", ess),
            secrets.randbits(32) if seed is None else whole_number("seed", seed, 0),
            whole_number("max_sweeps", max_sweeps, 1),
            None if unit_memory is None else _positive("unit_memory", unit_memory),
            seed is not None,
        )


class Resources(NamedTuple):
    threads: int | None
    progress: bool | None
    checkpoint: Target | None
    cluster: Any

    def engage(self, chains: int, has_shards: bool) -> tuple[int, Executor]:
        """How many chains run at once, and the executor for the shards."""
        cores = count_cores()
        threads = cores if self.threads is None else whole_number("threads", self.threads, 1)
        if self.cluster is None:
            return min(threads, chains), ThreadExecutor(max(threads - chains, 0))
        if isinstance(self.cluster, list) or (isinstance(self.cluster, str) and ":" not in self.cluster):
            raise ModelError(
                f"cluster= takes a Dask client or a scheduler's address, not {self.cluster!r}. For clustered "
                "intervals, the model's own argument clustered= is meant."
            )
        if not has_shards:
            raise ModelError("Only a hierarchical model can use a cluster. Leave it out.")
        return chains, DaskExecutor(self.cluster)


class Room(NamedTuple):
    """How many draws each chain may store."""

    draws: int
    unit_draws: int
    statement: str  # for the user, where memory is what limits the units' draws


def plan_room(layout: Layout, footprint: Footprint | None, settings: Settings, executor: Executor) -> Room:
    """Refuses a run that cannot fit."""
    chains = settings.chains
    size = chains * bytes_per_draw(layout, layout.posterior)
    # After thinning, half the room remains, which must still hold the effective draws asked for.
    least = min(math.ceil(8 * settings.ess / chains), settings.max_sweeps)
    draws = settings.draws or max(least, min(8192, _POPULATION_BUDGET // size), 64)
    if draws * size > _POPULATION_LIMIT:
        raise ModelError(
            f"{draws:,} draws for each of {chains} chains need {gigabytes(draws * size)}, and the limit is "
            f"{gigabytes(_POPULATION_LIMIT)}. Ask for fewer draws or a lower ess, or use fewer terms."
        )
    unit_size = max(chains * bytes_per_draw(layout.of_units, layout.units, layout.unit_dtype), 1)
    wanted = max(2, min(draws, _UNIT_DRAWS[1] // chains))
    if settings.unit_memory is None:
        unit_draws = min(wanted, max(_UNIT_BUDGET // unit_size, _UNIT_DRAWS[0] // chains, 2))
    elif (unit_draws := min(wanted, int(settings.unit_memory * 1e9 / unit_size))) < 2:
        raise ModelError(f"unit_memory must be at least {2 * unit_size / 1e9:.2g}, for two draws a chain.")
    if not footprint:
        # Relabelling, summaries and saving each copy the draws.
        require_memory(_OVERHEAD + 3 * draws * size, "This fit", "Ask for fewer draws, or use fewer terms.")
        return Room(draws, unit_draws, "")

    state = chains * footprint.state
    held = executor.make_room(footprint.data + chains * footprint.chain, footprint.n_shards)
    result = max(state * (state <= MOST_STATE), footprint.state) + 6 * bytes_per_draw(layout.of_units, layout.units)
    needed = _OVERHEAD + held + result + draws * size + 1.5 * unit_draws * unit_size
    remedy = "Use fewer chains, a lower unit_memory, fewer units, or a cluster."
    require_memory(needed, f"This fit of {len(layout.coords['unit']):,} units", remedy)
    statement = (
        f"Storing at most {chains * unit_draws:,} draws of each unit, in {gigabytes(unit_draws * unit_size)}; their "
        f"means and sds use every sweep. The fit needs about {gigabytes(needed)} of memory here."
    )
    return Room(draws, unit_draws, statement * (unit_draws < wanted))
