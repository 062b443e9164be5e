"""Hierarchical models by NUTS, in PyMC with nutpie or in NumPyro. It keeps the conventions of peers.R.

The prior is bayesm's, or that with a mean that is independent of the covariance, so that the posteriors can be
compared. The covariance is a Cholesky factor with a log diagonal. The units' coefficients are non-centred, but for a
case that asks otherwise because that is the quicker. Compiling is not counted.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import numpy as np

WARMUP = 500
PROBIT, LOGIT, POISSON, NEGATIVE_BINOMIAL = range(4)


def lower_positions(size):
    """Of each entry of a matrix among those below its diagonal, or else just past them."""
    positions = np.full((size, size), count := size * (size - 1) // 2)
    positions[np.tril_indices(size, -1)] = np.arange(count)
    return positions


def log_posterior(likelihood, inputs, size, lib, mean, log_diagonal, units, below=None, **others):
    """`lib` has the library's NumPy as `xp`, and its special functions."""
    xp, df, conjugate = lib.xp, size + 3, bool(inputs["conjugate"])
    root = xp.diag(xp.exp(log_diagonal))
    if size > 1:
        root = root + xp.concatenate([below, np.zeros(1, "f")])[lower_positions(size)]
    inverse = lib.solve(root, np.eye(size)) if size > 1 else 1 / root
    prior = -(df * (inverse**2).sum() + 0.01 * ((inverse @ mean if conjugate else mean) ** 2).sum()) / 2
    prior -= (log_diagonal * (df + conjugate + np.arange(size))).sum()
    if inputs.get("centred"):
        prior -= (((units - mean) @ inverse.T) ** 2).sum() / 2 + len(set(inputs["unit"])) * log_diagonal.sum()
        return prior + likelihood(lib, units, **others)
    return prior - (units**2).sum() / 2 + likelihood(lib, mean + units @ root.T, **others)


def choices(inputs):
    """The likelihood, how many terms vary, and the shapes of any other parameters."""
    matrix, chosen = inputs["X"], inputs["y"]
    tasks = matrix.reshape(len(set(inputs["unit"])), -1, len(matrix) // len(chosen), size := matrix.shape[1])
    is_chosen = np.arange(1, tasks.shape[2] + 1) == chosen.reshape(len(tasks), -1, 1)
    differences, n_units = tasks[:, :, 1:] - tasks[:, :, :1], len(tasks)
    of_chosen = ((tasks - tasks[:, :, :1]) * is_chosen[..., None]).sum(axis=(1, 2))
    first = np.ptp(differences, axis=(0, 1)).any(axis=0).argmax()  # the columns before it are a shelf's constants

    def likelihood(lib, coef):
        varying = lib.array(differences[..., first:].reshape(n_units, -1, size - first))
        utilities = (varying * coef[:, None, first:]).sum(axis=-1).reshape(differences.shape[:3])
        if first:
            utilities = utilities + (coef[:, :first] @ lib.array(differences[0, 0, :, :first].T))[:, None]
        return (lib.array(of_chosen) * coef).sum() - lib.xp.log1p(lib.xp.exp(utilities).sum(axis=-1)).sum()

    return likelihood, size, {}


def rows(inputs):
    """The same for a family, whose first columns vary."""
    matrix, y, unit, family, size = (
        inputs["X"],
        inputs["y"],
        inputs["unit"].astype(int),
        inputs["family"],
        int(inputs["varying"]),
    )
    values, counts = np.unique(y, return_counts=True)

    def likelihood(lib, coef, common=None, log_dispersion=None):
        xp, index = lib.xp, (lib.array(matrix[:, :size]) * coef[unit]).sum(axis=1)
        index, prior = (
            (index, 0) if common is None else (index + lib.array(matrix[:, size:]) @ common, -0.005 * (common**2).sum())
        )
        if family in (PROBIT, LOGIT):
            return (
                prior
                + (lib.log_ndtr((2 * y - 1) * index) if family == PROBIT else -lib.softplus((1 - 2 * y) * index)).sum()
            )
        if family == POISSON:
            return prior + (y * index - xp.exp(index)).sum()
        dispersion, excess = xp.exp(log_dispersion[0]), index - log_dispersion[0]
        prior += 0.5 * log_dispersion[0] - 0.1 * dispersion
        prior += (counts * (lib.gammaln(values + dispersion) - lib.gammaln(dispersion))).sum()
        return prior + (y * excess - (y + dispersion) * lib.softplus(excess)).sum()

    return (
        likelihood,
        size,
        {"common": (matrix.shape[1] - size,), "log_dispersion": (int(family == NEGATIVE_BINOMIAL),)},
    )


def with_nutpie(density, shapes, draws):
    import nutpie
    import pymc
    from pymc.distributions.dist_math import normal_lcdf
    from pytensor import tensor

    lib = SimpleNamespace(xp=tensor, array=tensor.as_tensor, softplus=tensor.softplus, gammaln=tensor.gammaln)
    lib.solve, lib.log_ndtr = partial(tensor.linalg.solve_triangular, lower=True), partial(normal_lcdf, 0, 1)
    with pymc.Model() as model:
        pymc.Potential("all", density(lib, **{name: pymc.Flat(name, shape=shape) for name, shape in shapes.items()}))
    compiled, start = nutpie.compile_pymc_model(model), time.process_time()
    trace = nutpie.sample(compiled, draws=draws, tune=WARMUP, chains=1, cores=1, seed=1, progress_bar=False)
    return {name: trace.posterior[name].values[0] for name in shapes}, time.process_time() - start


def with_numpyro(density, shapes, draws):
    import jax
    import numpyro
    from numpyro import distributions, infer

    special = jax.scipy.special
    lib = SimpleNamespace(xp=jax.numpy, array=jax.numpy.asarray, softplus=jax.nn.softplus, gammaln=special.gammaln)
    lib.solve, lib.log_ndtr = partial(jax.scipy.linalg.solve_triangular, lower=True), special.log_ndtr
    if "log_dispersion" in shapes:  # whose log gammas cancel beyond single precision
        numpyro.enable_x64()

    def model():
        flat = partial(distributions.ImproperUniform, distributions.constraints.real, ())
        numpyro.factor("all", density(lib, **{name: numpyro.sample(name, flat(own)) for name, own in shapes.items()}))

    def run(warmup, count):
        kernel, start = infer.NUTS(model, init_strategy=infer.init_to_uniform(radius=0.3)), time.process_time()
        sampler = infer.MCMC(kernel, num_warmup=warmup, num_samples=count, progress_bar=False)
        sampler.run(jax.random.PRNGKey(1))
        return {name: np.asarray(sampler.get_samples()[name], float) for name in shapes}, time.process_time() - start

    run(1, 1)
    compiling, (samples, seconds) = run(1, 1)[1], run(WARMUP, draws)
    return samples, seconds - compiling


def main(sampler, folder, iterations, _):
    inputs = {file.stem: np.loadtxt(file, delimiter=",") for file in Path(folder).glob("*.csv")}
    likelihood, size, others = (rows if "family" in inputs else choices)(inputs)
    shapes = {"mean": (size,), "log_diagonal": (size,), "below": (size * (size - 1) // 2,)} | others
    shapes = {name: shape for name, shape in shapes.items() if shape[0]} | {"units": (len(set(inputs["unit"])), size)}
    density, none = partial(log_posterior, likelihood, inputs, size), np.zeros((int(iterations), 0))
    drawn, seconds = {"nutpie": with_nutpie, "NumPyro": with_numpyro}[sampler](density, shapes, int(iterations))
    below = np.pad(drawn.get("below", none), [(0, 0), (0, 1)])[:, lower_positions(size)]
    sd = np.linalg.norm(root := np.exp(drawn["log_diagonal"])[..., None] * np.eye(size) + below, axis=2)
    correlation = (root @ root.mT / sd[:, None] / sd[..., None])[:, *np.triu_indices(size, 1)]
    columns = [drawn["mean"], drawn.get("common", none), sd, correlation, np.exp(drawn.get("log_dispersion", none))]
    np.hstack(columns).tofile(Path(folder, "draws.bin"))
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
