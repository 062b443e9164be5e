"""Rank-normalised split R-hat, and bulk and tail effective sample sizes (Vehtari et al., 2021).

They equal ArviZ's, as a test checks. Importing and running those takes longer than most of our samplers do.
"""

import numpy as np
from scipy import fft, special

from econbayes.arrays import Array, Floats


def sizes_and_r_hat(draws: Floats) -> tuple[float, float, float]:
    """Of finite draws (chain, draw): the bulk size, the tail size and R-hat."""
    half = draws.shape[1] // 2
    halves = np.vstack([draws[:, :half], draws[:, -half:]])
    scores, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
    tail = min(_effective_size(1.0 * (halves <= end)) for end in np.quantile(draws, [0.05, 0.95]))
    return _effective_size(scores), tail, max(_r_hat(scores), _r_hat(folded))


def _normal_scores(values: Floats) -> Floats:
    """Ties share their average rank."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.asarray(special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[position].reshape(values.shape))


def _r_hat(chains: Floats) -> float:
    between, within = chains.mean(axis=1).var(ddof=1), chains.var(axis=1, ddof=1).mean()
    return float(np.sqrt(between / within + 1 - 1 / chains.shape[1]))


def _effective_size(chains: Array) -> float:
    """By Geyer's initial monotone sequence."""
    if not np.ptp(chains):
        return float(chains.size)
    length, means = chains.shape[1], chains.mean(axis=1, keepdims=True)
    spectra = fft.rfft(chains - means, padded := fft.next_fast_len(2 * length, real=True))
    covariance = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=0), padded)[:length] / length
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / (covariance[0] + means.var(ddof=1))
    correlation[0], most = 1, (length - 3) // 2
    pairs = correlation[: 2 * most].reshape(-1, 2).sum(axis=1)
    count = int(np.argmax(np.append(pairs, 0) <= 0))
    time = 2 * np.minimum.accumulate(pairs[:count]).sum() - 1 + max(correlation[2 * count], 0)
    return float(chains.size / max(time, 1 / np.log10(chains.size)))
