"""The parts of a Hamiltonian step, for a position that is a matrix whose rows share one metric L L′.

The momentum is held as L⁻¹ times the usual one, so it is standard normal. Where the metric equals the
posterior's precision, a trajectory of length π/2 ends at an independent draw, and one of length π at the
mirror image of its start.

A step is an angle h of that rotation. Its kick is 2 tan(h/2) long and its drift sin h, where the plain leapfrog has h
for both. It is then exact for a normal posterior that the metric fits, and errs only by how far the posterior is not.
"""

import math
from typing import TypeVar

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import inline_kernel, kernel
from econbayes.kernels.jit.simd import Lanes
from econbayes.kernels.math.linalg import solve_lower, solve_upper
from econbayes.kernels.math.random import Stream, draw_uniform

QUARTER_TURN = math.pi / 2
Angle = TypeVar("Angle", float, Lanes)


@inline_kernel
def leapfrog_lengths(angle: Angle) -> tuple[Angle, Angle]:
    """Of the kick and of the drift. Any pair makes a valid step, so a rational function serves for the tangent."""
    square = angle * angle
    kick_length = angle * (60.0 - square) / (60.0 - 6.0 * square)
    return kick_length, kick_length / (1.0 + 0.25 * kick_length * kick_length)


@kernel
def kick(momentum: Floats, root: Floats, gradient: Floats, size: float) -> None:
    """momentum += size · L⁻¹ gradient, over the length of `momentum`. `gradient` is overwritten."""
    solve_lower(root, gradient)
    for k in range(len(momentum)):
        momentum[k] += size * gradient[k]


@kernel
def drift(position: Floats, root: Floats, momentum: Floats, size: float) -> None:
    """position += size · L′⁻¹ momentum, over the length of `momentum`."""
    velocity = momentum.copy()
    solve_upper(root, velocity)
    for k in range(len(momentum)):
        position[k] += size * velocity[k]


@kernel
def kick_share(leapfrog: int, n_leapfrogs: int) -> float:
    """The leapfrog's first and last kicks are half as long as the others."""
    return 0.5 if leapfrog == 0 or leapfrog == n_leapfrogs else 1.0


@kernel
def count_leapfrogs(length: float, step: float, most: float) -> int:
    """How many leapfrog steps of this size make a trajectory of about this length."""
    return int(max(1.0, min(length / step + 0.5, most)))


@kernel
def jitter(stream: Stream, step: float, share: float = 0.3) -> float:
    """A step near `step`. A fixed size could resonate, or always be too long for a narrow corner."""
    return step * (1 + share * (2 * draw_uniform(stream) - 1))


@kernel
def acceptance(log_ratio: float) -> float:
    """The Metropolis probability of accepting; zero for NaN."""
    return 1.0 if log_ratio >= 0 else math.exp(log_ratio) if log_ratio < 0 else 0.0


@kernel
def tuning_gain(sweep: int, warmup: int) -> float:
    """How far a step size follows one sweep's acceptance. It is zero after warm-up, so the chain is then Markov."""
    return 1 / math.sqrt(sweep + 1.0) if sweep < warmup else 0.0


@kernel
def averaging_share(sweep: int, warmup: int) -> float:
    """This sweep's share in the averages of warm-up, if any. They lean on recent sweeps.

    The start is forgotten outright, since a count's information there can be a million times too large.
    """
    if sweep == 0 or (sweep < warmup and (sweep < 32 or sweep % 4 == 0)):
        return 1.0 if sweep < warmup // 8 and sweep < 24 else 3 / (3 + min(sweep, 24 + sweep // 4))
    return 0.0


@kernel
def tune_step(step: float, accepted: float, gain: float, longest: float) -> float:
    """Steer towards accepting three proposals in four."""
    return min(step * math.exp(gain * (accepted - 0.75)), longest)
