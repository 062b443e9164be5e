"""Random draws from a stream: four 64-bit words, advanced by Blackman and Vigna's xoshiro256++.

A stream is a plain array, so it is saved with the rest of a chain's state and belongs to no thread.
"""

import math

import numpy as np
from numpy.typing import NDArray

from econbayes.arrays import Floats
from econbayes.kernels.jit.compiling import inline_kernel, kernel, unsigned
from econbayes.kernels.math.linalg import cholesky, gram, solve_lower, solve_upper

Stream = NDArray[np.uint64]
State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def new_streams(seed: np.random.SeedSequence, count: int) -> Stream:
    """`count` streams, one a row. A row depends on the seed and its own position, and not on `count`."""
    return seed.generate_state(4 * count, np.uint64).astype(np.uint64).reshape(count, 4)


@inline_kernel
def _advance(state: State) -> tuple[np.uint64, State]:
    a, b, c, d = state
    both = a + d
    word: np.uint64 = ((both << np.uint64(23)) | (both >> np.uint64(41))) + a
    c ^= a
    d ^= b
    return word, (a ^ d, b ^ c, c ^ (b << np.uint64(17)), (d << np.uint64(45)) | (d >> np.uint64(19)))


@inline_kernel
def _state_of(stream: Stream) -> State:
    return stream[0], stream[1], stream[2], stream[3]


@inline_kernel
def _next_word(stream: Stream) -> np.uint64:
    word, state = _advance(_state_of(stream))
    stream[0], stream[1], stream[2], stream[3] = state
    return word


@inline_kernel
def draw_uniform(stream: Stream) -> float:
    """Uniform on the open interval (0, 1)."""
    return (np.int64(_next_word(stream) >> np.uint64(12)) + 0.5) * 2.0**-52


def _ziggurat_edges(tail: float, layers: int) -> Floats:
    """Right edges of equal-area layers that cover exp(−x²/2). The first layer includes the tail."""
    height = math.exp(-tail * tail / 2)
    area = tail * height + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    edges = [area / height, tail]
    for _ in range(layers - 2):
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_TAIL = 3.6541528853610088  # where the 256 layers close exactly at the top (Marsaglia and Tsang, 2000)
_EDGES = _ziggurat_edges(_TAIL, 256)
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@inline_kernel
def _place_in_layer(bits: np.uint64) -> tuple[int, float]:
    word = np.int64(bits)
    layer = word & 255
    return layer, ((word >> 11) + 0.5) * 2.0**-52 * _EDGES[layer]  # type: ignore[return-value]


@inline_kernel
def draw_normal(stream: Stream) -> float:
    """Standard normal, by the ziggurat method."""
    layer, x = _place_in_layer(_next_word(stream))
    return x if abs(x) < _EDGES[layer + 1] else _finish_normal(stream, layer, x)


@kernel
def _finish_normal(stream: Stream, layer: int, x: float) -> float:
    """The one draw in seventy that is not plainly under the curve."""
    while abs(x) >= _EDGES[layer + 1]:
        while layer == 0:
            excess = -math.log(draw_uniform(stream)) / _TAIL
            if -2 * math.log(draw_uniform(stream)) > excess * excess:
                return math.copysign(_TAIL + excess, x)
        height = _HEIGHTS[layer] + draw_uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < math.exp(-x * x / 2):
            break
        layer, x = _place_in_layer(_next_word(stream))
    return x


@kernel
def fill_normal(stream: Stream, out: Floats) -> None:
    """As by `draw_normal`, but with the state in registers."""
    flat, state, at = out.ravel(), _state_of(stream), 0
    while at < len(flat):
        word, state = _advance(state)
        layer, x = _place_in_layer(word)
        if not abs(x) < _EDGES[layer + 1]:
            stream[0], stream[1], stream[2], stream[3] = state
            x = _finish_normal(stream, layer, x)
            state = _state_of(stream)
        flat[unsigned(at)], at = x, at + 1
    stream[0], stream[1], stream[2], stream[3] = state


@kernel
def fill_uniform(stream: Stream, out: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = draw_uniform(stream)


@inline_kernel
def draw_normal_above(stream: Stream, limit: float) -> float:
    """Standard normal, given that it exceeds `limit`. Exact however far out, where inverting the cdf is not."""
    if limit < 0.6:  # plain rejection then accepts more than half
        while True:
            z = abs(draw_normal(stream)) if limit >= 0 else draw_normal(stream)
            if z > limit:
                return z
    # Robert's (1995) exponential proposal. Its best rate exceeds the limit by the reciprocal of itself.
    rate = (limit + math.hypot(limit, 2.0)) / 2
    while True:
        excess = -math.log(draw_uniform(stream)) / rate
        if not -2 * math.log(draw_uniform(stream)) < (excess - 1 / rate) * (excess - 1 / rate):  # NaN ends it too
            return limit + excess


@kernel
def draw_gamma(stream: Stream, shape: float) -> float:
    """Gamma with rate 1, by Marsaglia and Tsang's method."""
    boost = 1.0
    if shape < 1:
        boost = math.exp(math.log(draw_uniform(stream)) / shape)
        shape += 1
    mode = shape - 1 / 3
    while True:
        z = draw_normal(stream)
        root = 1 + z / math.sqrt(9 * mode)
        cube = root * root * root
        if root > 0 and math.log(draw_uniform(stream)) < z * z / 2 + mode * (1 - cube + math.log(cube)):
            return boost * mode * cube


@kernel
def draw_canonical_normal(stream: Stream, precision: Floats, linear: Floats) -> Floats:
    """A vector with density ∝ exp(linear′x − x′ precision x / 2)."""
    root = cholesky(precision)
    draw = linear.copy()
    solve_lower(root, draw)
    for k in range(len(draw)):
        draw[k] += draw_normal(stream)
    solve_upper(root, draw)
    return draw


@kernel
def draw_precision(stream: Stream, df: float, scale: Floats) -> Floats:
    """The inverse of a draw from the inverse-Wishart(df, scale), by Bartlett's decomposition."""
    size = len(scale)
    root = cholesky(scale)
    factor = np.zeros((size, size))
    for i in range(size):
        factor[i, i] = math.sqrt(2 * draw_gamma(stream, (df - i) / 2))
        for j in range(i + 1, size):
            factor[i, j] = draw_normal(stream)
        solve_upper(root, factor[i])
    return gram(factor)
