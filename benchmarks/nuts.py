"""The hierarchical logit by NUTS, in PyMC with nutpie or in NumPyro. It keeps the conventions of peers.R.

The prior is bayesm's, or that with a mean that is independent of the covariance, so that the posteriors can be
compared. The units' coefficients are non-centred, and the
covariance is a Cholesky factor with a log diagonal. Compiling is not counted.
"""

import os
import sys
import time
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import numpy as np

WARMUP = 500


def log_posterior(xp, solve, differences, conjugate, mean, log_diagonal, below, scores):
    """Without the standard normal density of the scores. `xp` is the library's NumPy."""
    size = differences.shape[-1]
    df = size + 3
    root = xp.diag(xp.exp(log_diagonal)) + xp.concatenate([below, np.zeros(1, "f")])[lower_positions(size)]
    inverse = solve(root, np.eye(size))
    prior = -(df * (inverse**2).sum() + 0.01 * ((inverse @ mean if conjugate else mean) ** 2).sum()) / 2
    prior -= (log_diagonal * (df + conjugate + np.arange(size))).sum()
    coef = mean + scores @ root.T
    utilities = (differences.reshape(len(differences), -1, size) * coef[:, None]).sum(axis=-1)
    return prior - xp.log1p(xp.exp(utilities).reshape(differences.shape[:-1]).sum(axis=-1)).sum()


def lower_positions(size):
    """Of each entry of a matrix among those below its diagonal, or else just past them."""
    positions = np.full((size, size), count := size * (size - 1) // 2)
    positions[np.tril_indices(size, -1)] = np.arange(count)
    return positions


def shapes(differences):
    size = differences.shape[-1]
    return {"mean": (size,), "log_diagonal": (size,), "below": (size * (size - 1) // 2,)}


def with_nutpie(differences, conjugate, draws):
    import nutpie
    import pymc
    from pytensor import tensor

    def solve(root, right):
        return tensor.linalg.solve_triangular(root, right, lower=True)

    with pymc.Model() as model:
        free = [pymc.Flat(name, shape=shape) for name, shape in shapes(differences).items()]
        scores = pymc.Normal("scores", shape=differences.shape[::3])
        pymc.Potential("rest", log_posterior(tensor, solve, differences, conjugate, *free, scores))
    compiled, start = nutpie.compile_pymc_model(model), time.process_time()
    trace = nutpie.sample(compiled, draws=draws, tune=WARMUP, chains=1, cores=1, seed=1, progress_bar=False)
    return [trace.posterior[name].values[0] for name in shapes(differences)], time.process_time() - start


def with_numpyro(differences, conjugate, draws):
    import jax
    import numpyro
    from numpyro import distributions, infer

    def solve(root, right):
        return jax.scipy.linalg.solve_triangular(root, right, lower=True)

    def model():
        flat = (
            distributions.ImproperUniform(distributions.constraints.real, (), own)
            for own in shapes(differences).values()
        )
        free = [numpyro.sample(name, own) for name, own in zip(shapes(differences), flat, strict=True)]
        scores = numpyro.sample("scores", distributions.Normal().expand(differences.shape[::3]))
        numpyro.factor(
            "rest", log_posterior(jax.numpy, solve, jax.numpy.asarray(differences), conjugate, *free, scores)
        )

    def run(warmup, count):
        kernel, start = infer.NUTS(model, init_strategy=infer.init_to_uniform(radius=0.3)), time.process_time()
        sampler = infer.MCMC(kernel, num_warmup=warmup, num_samples=count, progress_bar=False)
        sampler.run(jax.random.PRNGKey(1))
        return [
            np.asarray(sampler.get_samples()[name], float) for name in shapes(differences)
        ], time.process_time() - start

    run(1, 1)
    compiling, (samples, seconds) = run(1, 1)[1], run(WARMUP, draws)
    return samples, seconds - compiling


def main(sampler, folder, iterations, _):
    names = "X", "y", "unit", "conjugate"
    matrix, chosen, unit, conjugate = (np.loadtxt(Path(folder, f"{name}.csv"), delimiter=",") for name in names)
    tasks = matrix.reshape(len(chosen), -1, matrix.shape[1])
    is_chosen = np.arange(1, tasks.shape[1] + 1) == chosen[:, None]
    differences = (tasks - tasks[is_chosen][:, None])[~is_chosen].reshape(
        len(set(unit)), -1, tasks.shape[1] - 1, tasks.shape[2]
    )
    (mean, log_diagonal, below), seconds = {"nutpie": with_nutpie, "NumPyro": with_numpyro}[sampler](
        differences, bool(conjugate), int(iterations)
    )
    size = mean.shape[1]
    root = np.exp(log_diagonal)[..., None] * np.eye(size) + np.pad(below, [(0, 0), (0, 1)])[:, lower_positions(size)]
    sd = np.linalg.norm(root, axis=2)
    correlation = root @ root.mT / sd[:, None] / sd[..., None]
    np.hstack([mean, sd, correlation[:, *np.triu_indices(size, 1)]]).tofile(Path(folder, "draws.bin"))
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
