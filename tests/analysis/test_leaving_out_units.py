import numpy as np
import pytest
from scipy import special, stats

import econbayes as eb
from econbayes.inference.sampler import distinct_draws, spread_draws

import support


def population_logs(fit):
    return np.vstack([own for _, own in fit.model.population_log_likelihoods(fit, 100)])


def test_a_pooled_logits_score_is_that_of_refitting_without_each_unit():
    frame = support.panel(units=15, tasks=10, sd=1)

    def fit(rows):
        return eb.MultinomialLogit("x + price", support.choices(rows), clustered=False).fit(seed=1)

    refitted = 0
    for unit, own in frame.groupby("id"):
        coef = spread_draws(fit(frame[frame["id"] != unit]).posterior, 4000)["coef"]
        logs = special.log_softmax((own[["x", "price"]].to_numpy() @ coef.T).reshape(10, 4, -1), axis=1)
        refitted += special.logsumexp(logs.reshape(40, -1)[own["chosen"] == 1].sum(axis=0)) - np.log(len(coef))
    assert eb.compare(fit(frame))["elpd"].item() == pytest.approx(refitted, abs=0.5)


def test_a_number_that_only_tells_units_apart_earns_nothing():
    frame = support.design(units=60, tasks=40, alternatives=2)
    taste, *noise = np.random.default_rng(1).normal(size=(3, 60))
    frame = support.choose(frame, 2 * taste[frame["id"]] * (frame["brand"] == "b"))
    shares = frame[frame["brand"] == "b"].groupby("id")["chosen"].mean().to_numpy()
    # Each has a correlation of about 0.1 with the units' shares, as chance gives 60 units, and 2,400 tasks would not.
    z, w = (own - np.polyval(np.polyfit(shares, own, 1), shares) + 0.1 * stats.zscore(shares) for own in noise)
    choices = support.choices(frame.assign(z=z[frame["id"]], w=w[frame["id"]]))
    fits = {own: eb.MultinomialLogit(own, choices).fit(seed=1) for own in ("brand", "brand + brand:w + brand:z")}
    table = eb.compare(fits)
    # Left out by tasks, each would count as one parameter.
    assert table.loc["brand", "parameters"] > 10
    assert table.index[0] == "brand"


def test_a_hierarchical_logits_units_are_integrated_out(fit, panel):
    draws, rng = spread_draws(fit.posterior, 20_000), np.random.default_rng(0)
    coef = draws["coef"] + (np.linalg.cholesky(draws["coef_cov"]) @ rng.normal(size=(20_000, 2, 1)))[..., 0]
    expected = []
    for _, own in panel[panel["id"] < 20].groupby("id"):
        logs = special.log_softmax((own[["x", "price"]].to_numpy() @ coef.T).reshape(12, 4, -1), axis=1)
        expected.append(special.logsumexp(logs.reshape(48, -1)[own["chosen"] == 1].sum(axis=0), b=1 / len(coef)))
    np.testing.assert_allclose(special.logsumexp(population_logs(fit)[:20], axis=1, b=1 / 100), expected, atol=0.15)


@pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning")
@pytest.mark.parametrize("variances", ["shared", "unit"])
def test_a_hierarchical_regressions_units_are_integrated_out(variances):
    frame = support.table(90).assign(id=np.arange(13).repeat(np.arange(1, 14))[:90])
    frame = frame.assign(y=frame["y"] + frame["id"] % 4 * frame["x"], age=frame["id"] % 5)
    model = eb.HierarchicalRegression("y ~ x + z", frame, "id", 2, "age", common="z", variances=variances)
    fit = model.fit(seed=1, draws=100)
    draws, logs = distinct_draws(fit.posterior, 100), population_logs(fit)
    parts, draw = model.hierarchy.population.components_of(draws), 7
    df, levels = draws["sigma_df"][draw] if variances == "unit" else 1e12, (np.arange(400) + 0.5) / 400
    for unit, own in frame.groupby("id"):
        x, shift = (
            np.c_[np.ones(len(own)), own[["x", "z"]]],
            model.hierarchy.covariate_matrix[unit] @ parts.effects[draw],
        )
        densities = [
            weight
            * stats.multivariate_normal.pdf(own["y"], x @ (mean + shift), x @ cov @ x.T + variance * np.eye(len(x)))
            for weight, mean, cov in zip(parts.weights[draw], parts.means[draw], parts.covs[draw], strict=True)
            for variance in draws["sigma"][draw] ** 2 * df / stats.chi2.ppf(levels, df)
        ]
        assert logs[unit, draw] == pytest.approx(np.log(sum(densities) / 400), abs=0.05 if df < 1e12 else 1e-4)


def test_a_regression_is_scored_by_the_units_of_its_hierarchical_rival_unless_units_cross():
    frame = support.table(400).assign(year=np.arange(400) % 8)
    frame["y"] += np.random.default_rng(1).normal(0, 2, 50)[frame["id"]]
    by_firm, by_year = (
        eb.HierarchicalRegression("y ~ x", frame, own, common="x").fit(seed=1) for own in ("id", "year")
    )
    table = eb.compare({"pooled": eb.Regression("y ~ x", frame[::-1]).fit(seed=1), "by firm": by_firm})
    assert table.index[0] == "by firm"
    assert table.loc["by firm", "parameters"] == pytest.approx(4, abs=1.5)
    with pytest.raises(eb.ModelError, match="units that cross"):
        eb.compare([by_firm, by_year])
