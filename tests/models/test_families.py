"""A family from outside the package gets the whole hierarchical sampler."""

import numpy as np
import pytest

import econbayes as eb
from econbayes import priors
from econbayes.data.io import parquet
from econbayes.inference.sampler import run_sweeps
from econbayes.kernels.jit.compiling import PluginKernel
from econbayes.kernels.jit.simd import exp
from econbayes.models.family import Family
from econbayes.models.panel.model import HierarchicalRowModel

import support
from joint import joint_test


def log_density(index, outcome, extra):
    scaled = outcome * exp(0.0 - index)
    return 0.0 - index - scaled, scaled - 1.0


class Exponential(Family):
    """Waiting times with the mean exp(index)."""

    kernel, coef_sd, is_discrete = PluginKernel(log_density), 2.0, False

    def mean(self, index, draws):
        return np.exp(index)

    def log_density(self, outcome, index, draws):
        return -index - outcome * np.exp(-index)

    def draw(self, index, draws, rng):
        return rng.exponential(np.exp(index))


class HierarchicalExponential(HierarchicalRowModel):
    family = Exponential()


@pytest.mark.parametrize("replications", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_new_family_keeps_the_joint_distribution_with_a_mixture_signs_and_two_shards(replications, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_UNITS_AT_ONCE", 3)
    frame = support.table(rows=18).assign(id=np.arange(18) // 3)
    prior = {"coef": priors.Normal(-0.5, sd=0.5), "coef_cov": priors.HalfT(6, 0.4)}
    model = HierarchicalExponential("y ~ x", frame, "id", 2, signs={"x": "-"}, prior=prior)
    assert model.sampler().footprint.n_shards == 2

    def statistics(parameters):
        population = {name: parameters[name] for name in ("weights", "component_mean", "scales")}
        return population | {"unit": parameters["unit_coef"][[0, -1]], "cov": parameters["component_cov"][:, 0]}

    table = joint_test(model, {"sweep": lambda chain: run_sweeps(chain, 4)}, replications, 1, statistics, 4)["sweep"]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"].min() > 0.5


def test_a_hierarchical_probit_recovers_its_population_and_serves_the_analyses(tmp_path):
    frame, rng = support.table(rows=2400), np.random.default_rng(3)
    coef = rng.normal([0.3, 0.8], [0.7, 0.4], (300, 2))[frame["id"]]
    frame["buys"] = np.where(coef[:, 0] + coef[:, 1] * frame["x"] + rng.normal(size=2400) > 0, "yes", "no")
    fit = eb.HierarchicalProbit("buys ~ x", frame, "id").fit(seed=1)
    support.assert_recovers(fit.posterior["coef"], [0.3, 0.8])
    support.assert_recovers(fit.posterior["coef_sd"], [0.7, 0.4])
    fit.save(tmp_path / "fit.nc")
    support.assert_same_fit(fit, eb.load(tmp_path / "fit.nc"))
    assert fit.predict(frame.head(1).assign(id=-1, x=0))["mean"].item() == pytest.approx(0.597, abs=0.05)
    assert eb.compare({"by unit": fit, "pooled": eb.Probit("buys ~ x", frame).fit(seed=1)}).index[0] == "by unit"
    eb.report(fit, tmp_path / "report.html")
