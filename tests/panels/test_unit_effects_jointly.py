"""The sweep of a family with unit effects, and its common move alone, leave the joint distribution intact."""

import copy

import numba
import numpy as np
import pytest

import econbayes as eb
from econbayes import priors
from econbayes.data.rows import Rows
from econbayes.inference.sampler import run_sweeps
from econbayes.kernels.hierarchical.common.common_move import move_common, publish_point
from econbayes.kernels.hierarchical.unit_moves import evaluate_stale_units

import support
from joint import joint_test

SIZES = [700, pytest.param(10_000, marks=pytest.mark.slow)]
ROWS = support.table(rows=14).assign(id=[0, 0, 0, 0, 1, 1, 2, 3, 3, 4, 4, 4, 5, 5], y=lambda f: f["y"] - 48)
ROWS = ROWS.assign(top=2 + ROWS["z"], age=ROWS["id"] ** 2, yes=np.arange(14) % 3 == 0, count=np.arange(14) * 5 % 4)
ROWS = ROWS.assign(seen=ROWS["y"].clip(-1, ROWS["top"]), z=ROWS["z"] / 2)
TIGHT = {"coef": priors.Normal(0.3, sd=0.6), "coef_cov": priors.HalfT(8, 0.6)}
EFFECT = {"covariate_effect": priors.Normal(0, sd=0.05)}
CASES = {
    "default probit": lambda: eb.Probit("yes ~ x + z + (1 | id)", ROWS),
    "probit with everything": lambda: eb.Probit(
        "yes ~ z + (x | id)", ROWS, components=2, covariates="age", signs={"x": "+", "z": "-"}, prior=TIGHT | EFFECT
    ),
    "independent probit": lambda: eb.Probit("yes ~ (1 + x + z || id)", ROWS),
    "independent mixture": lambda: eb.Probit("yes ~ x + (1 + z || id)", ROWS, components=2, prior=TIGHT),
    "logit with a common intercept": lambda: eb.Logit("yes ~ z + (0 + x | id)", ROWS, prior=TIGHT),
    "poisson": lambda: eb.Poisson("count ~ x + (1 | id)", ROWS, "log(top)", prior=TIGHT),
    "negative binomial": lambda: eb.NegativeBinomial(
        "count ~ x + (1 | id)", ROWS, prior=TIGHT | {"dispersion": priors.Gamma(3, 1)}
    ),
    "ordered probit": lambda: eb.OrderedProbit("count ~ z + (1 + x | id)", ROWS),
    "default regression": lambda: eb.Regression("y ~ z + (1 + x | id)", ROWS),
    "known variance": lambda: eb.Regression("y ~ z + (1 | id)", ROWS, prior=TIGHT | {"variance": priors.Fixed(2)}),
    "t errors": lambda: eb.Regression("y ~ z + (1 | id)", ROWS, "t", df=3, prior=TIGHT),
    "tobit": lambda: eb.Tobit(
        "seen ~ x + (1 | id)", ROWS, -1, "top", prior=TIGHT | {"variance": priors.InverseGamma(2, 3)}
    ),
}


def statistics(parameters):
    names = "weights", "component_mean", "covariate_effect", "scales", "sigma", "dispersion", "cutpoints"
    variances, label = np.diagonal(parameters["component_cov"], axis1=1, axis2=2), parameters["unit_component"]
    gaps = parameters["unit_coef"] - parameters["component_mean"][label]
    return {name: parameters[name] for name in names if name in parameters} | {
        "variances": variances,
        "unit": parameters["unit_coef"][[0, -1]],
        "distance": (gaps**2 / variances[label].clip(1e-300))[:, variances[0] > 0].sum(),
    }


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
@pytest.mark.parametrize("replications", SIZES)
@pytest.mark.parametrize("case", CASES)
def test_the_sweep_keeps_the_joint_distribution(case, replications):
    table = joint_test(CASES[case](), {"sweep": run_sweeps}, replications, 1, statistics)["sweep"]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"].min() > 0.7


@numba.njit(error_model="numpy")
def repeat_common_move(shard, population, prior, model, state):
    publish_point(shard, population, model, state)
    evaluate_stale_units(shard)
    for _ in range(8):
        move_common(shard, population, prior, model, state, 0.0)
        publish_point(shard, population, model, state)


@pytest.mark.parametrize("replications", SIZES)
def test_the_common_move_alone_keeps_it_and_a_broken_one_does_not(replications):
    def only(factor):
        def move(chain):
            prior = chain._coordinates.prior
            prior = prior._replace(shared_precision=factor * prior.shared_precision)
            repeat_common_move(support.shard_of(chain), chain._population, prior, chain._model, chain._common)

        return move

    tables = joint_test(
        CASES["probit with everything"](), {"right": only(1), "broken": only(2)}, replications, 1, statistics
    )
    assert support.passes(tables["right"]), tables["right"].sort_values("z", key=abs).tail()
    assert tables["right"]["moved"]["log_likelihood"] > 0.9
    assert not support.passes(tables["broken"])


def log_density(coef, y, x):
    return -(((y - coef[0] - coef[1] * x) / coef[2]) ** 2).sum() / 2 - len(y) * np.log(coef[2])


class Simulated(eb.Hierarchical):
    def with_simulated_outcomes(self, parameters, rng):
        result, coef = copy.copy(self), self.hierarchy.population.natural(parameters["unit_coef"])[ROWS["id"]]
        result._rows = Rows(
            ROWS.assign(y=rng.normal(coef[:, 0] + coef[:, 1] * ROWS["x"], coef[:, 2])), ["y", "x", "id"]
        )
        del result._function
        return result


@pytest.mark.parametrize("replications", [300, pytest.param(3000, marks=pytest.mark.slow)])
def test_your_own_likelihood_keeps_the_joint_distribution(replications):
    model = Simulated(
        log_density, ROWS, "id", ["level", "slope", "noise"], common="slope", signs={"noise": "+"}, prior=TIGHT
    )
    table = joint_test(model, {"sweep": lambda chain: run_sweeps(chain, 3)}, replications, 1, statistics, 5)["sweep"]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"].min() > 0.7
