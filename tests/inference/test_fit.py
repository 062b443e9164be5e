import arviz_stats
import numpy as np
import pytest

import econbayes as eb


def test_the_summary_agrees_with_arviz(fit):
    ours = fit.summary(prob=0.9).loc["coef_sd[price]"]
    tree, at = fit.to_datatree(), {"term": "price"}
    draws = fit.posterior["coef_sd"].sel(at)
    assert ours["r_hat"] == pytest.approx(float(arviz_stats.rhat(tree, var_names="coef_sd")["coef_sd"].sel(at)))
    assert ours["ess_bulk"] == round(float(arviz_stats.ess(tree, var_names="coef_sd")["coef_sd"].sel(at)))
    assert ours[["mean", "lower", "upper"]].tolist() == pytest.approx(
        [draws.values.mean(), *np.quantile(draws, [0.05, 0.95])]
    )


def test_a_highest_density_interval_is_no_longer_than_an_equal_tailed_one(fit):
    equal, shortest = (fit.summary(hdi=hdi).eval("upper - lower") for hdi in (False, True))
    assert (shortest <= equal * 1.002).all()
    assert (shortest != equal).all()


def test_the_unit_summary_has_a_row_for_each_unit_and_term(fit):
    row = fit.unit_summary(prob=0.5).loc[(7, "price")]
    expected = np.quantile(fit.unit_posterior["coef"].sel(unit=7, term="price"), [0.25, 0.75])
    assert row[["lower", "upper"]].tolist() == pytest.approx(expected)
    assert row["lower"] < row["mean"] < row["upper"]


def test_a_percentage_is_no_probability(fit):
    with pytest.raises(eb.ModelError, match="prob must lie"):
        fit.summary(prob=95)


def test_labels_stay_text_in_a_notebook(fit):
    summary = fit.summary()
    summary.index, summary.verdict = ["<script>"] * len(summary), "<script>"
    assert "<script>" not in summary._repr_html_()
