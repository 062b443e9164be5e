import numpy as np
import pandas as pd
import pytest

import econbayes as eb

import support


def data(rows=2000, strength=0.5, seed=0):
    """y = 1 + x + 2w − v + e, where w and v share e's confounder."""
    x, a, b, c, confounder, *noise = np.random.default_rng(seed).normal(size=(8, rows))
    w, v = x + strength * (a + b) + confounder + noise[0], strength * (b - c) - confounder + noise[1]
    y = 1 + x + 2 * w - v + 2 * confounder + noise[2]
    return pd.DataFrame({"x": x, "a": a, "b": b, "c": c, "w": w, "v": v, "y": y, "one": y + v})


FRAME = data()


def two_stage(frame, outcome, terms, instruments):
    x, z = (np.column_stack([np.ones(len(frame)), frame[own]]) for own in (terms, instruments))
    fitted = z @ np.linalg.lstsq(z, x)[0]
    coef = np.linalg.lstsq(fitted, frame[outcome])[0]
    return coef, np.sqrt(np.diag(np.linalg.inv(fitted.T @ fitted))) * (frame[outcome] - x @ coef).std()


def test_strong_instruments_give_two_stage_least_squares(tmp_path):
    fit = eb.IV("y ~ x + [w + v ~ a + b + c]", FRAME).fit(seed=1)
    (coef, errors), ours = two_stage(FRAME, "y", ["x", "w", "v"], ["x", "a", "b", "c"]), fit.summary()[:4]
    np.testing.assert_array_less(np.abs(ours["mean"] - coef), 0.2 * errors)
    np.testing.assert_allclose(ours["sd"], errors, rtol=0.1)
    support.assert_recovers(fit.posterior["coef"][..., :4], [1, 1, 2, -1])
    fit.save(tmp_path / "fit.nc")
    support.assert_same_fit(eb.load(tmp_path / "fit.nc"), fit)
    assert fit.predict(pd.DataFrame({"x": [0], "w": 1, "v": 0}))["mean"][0] == pytest.approx(
        ours["mean"].iloc[[0, 2]].sum()
    )
    assert eb.margins(fit, "w")["mean"].item() == pytest.approx(ours["mean"].iloc[2])
    again, truth = fit.model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1)
    support.assert_recovers(eb.IV("y ~ x + [w + v ~ a + b + c]", again).fit(seed=1).posterior["coef"], truth["coef"])
    eb.report(fit, tmp_path / "report.html")
    assert "first-stage F" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_instruments_that_explain_little_of_many_rows_still_mix():
    fit = eb.IV("one ~ [w ~ a + b] + x", data(50_000, 0.04)).fit(seed=1)
    assert fit.sweeps <= 1000


def test_units_change_nothing():
    frames = FRAME, FRAME.assign(w=FRAME["w"] * 1e4 + 1e6, a=FRAME["a"] / 1e3, one=FRAME["one"] * 100)
    plain, scaled = (eb.IV("one ~ x + [w ~ a]", own).fit(seed=1).posterior["coef"].sel(term="one~w") for own in frames)
    support.assert_same_mean(plain, scaled * 100)


def test_weak_instruments_get_a_warning_with_their_f():
    frame = data(300, 0.1)
    short, long = (eb.Regression(f"w ~ {terms}", frame)._least_squares()[1] for terms in ("x", "x + a + b"))
    short, long = (
        ((np.column_stack([np.ones(300), frame[own]]) @ weights) ** 2).sum()
        for own, weights in ((["x", "w"], short), (["x", "a", "b", "w"], long))
    )
    with pytest.warns(eb.DataWarning, match=f"weak: their first-stage F is {(short - long) / 2 / long * 296:.1f}"):
        model = eb.IV("one ~ x + [w ~ a + b]", frame)
    with pytest.warns(eb.ConvergenceWarning):
        assert "instruments are weak" in model.fit(draws=20, seed=1).verdict


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + w", "one pair of brackets"),
        ("y ~ x * [w ~ a]", "one pair of brackets"),
        ("y ~ x + [w + v ~ a]", "need as many instruments"),
        ("y ~ x + [w ~ x]", "need as many instruments"),
        ("y ~ I(w**2) + [w ~ a]", "depends on 'w'"),
        ("y ~ x + [w ~ a + y]", "depends on 'y'"),
        ("y ~ x + [w + w:x ~ a + b]", "inside I"),
    ],
)
def test_a_faulty_formula_names_its_fault(formula, message):
    with pytest.raises(eb.ModelError, match=message):
        eb.IV(formula, FRAME)


def test_errors_that_are_nearly_one_do_not_pull_towards_least_squares():
    a, shock, noise = np.random.default_rng(0).normal(size=(3, 500))
    frame = pd.DataFrame({"a": a, "w": 0.4 * a + shock, "y": 0.4 * a + 2 * shock + 0.05 * noise})
    (coef, errors), ours = (
        two_stage(frame, "y", ["w"], ["a"]),
        eb.IV("y ~ [w ~ a]", frame).fit(seed=1).posterior["coef"],
    )
    assert ours.sel(term="y~w").median() == pytest.approx(coef[1], abs=0.3 * errors[1])


@pytest.mark.filterwarnings("ignore:The instruments are weak")
def test_many_weak_instruments_do_not_pull_towards_least_squares():
    rng, names = np.random.default_rng(0), [f"z{k}" for k in range(60)]
    z, shock = rng.normal(size=(4000, 60)), rng.normal(size=4000)
    w = z.sum(axis=1) * np.sqrt(4 / 4000) + shock
    frame = pd.DataFrame(z, columns=names).assign(w=w, y=w + 0.9 * shock + 0.4 * rng.normal(size=4000))
    effect = eb.IV(f"y ~ [w ~ {' + '.join(names)}]", frame).fit(seed=1).posterior["coef"].sel(term="y~w")
    assert effect.quantile(0.025) < 1 < effect.quantile(0.975) < two_stage(frame, "y", ["w"], names)[0][1]


@pytest.mark.filterwarnings("ignore:The instruments are weak", "ignore::econbayes.ConvergenceWarning")
def test_long_tails_put_the_median_first():
    weak, strong = (eb.IV("one ~ x + [w ~ a]", own).fit(seed=1, draws=4000) for own in (data(400, 0.2), FRAME))
    summary, draws = weak.summary(), weak.posterior["coef"].sel(term="one~w")
    assert (summary.columns[0], strong.summary().columns[0], eb.margins(weak).columns[0]) == (
        "median",
        "mean",
        "median",
    )
    assert summary.loc["coef[one~w]", "median"] == draws.median()
    assert "go by the medians" in repr(summary).replace("\n", " ")
    cells = eb.table([weak, strong], digits=2).frame.loc["w"].tolist()
    assert cells == [f"{draws.median():.2f}†", f"{strong.summary().loc['coef[one~w]', 'mean']:.2f}"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: eb.IV("one ~ x + [w ~ a + b]", FRAME),
        lambda: eb.SUR(["one ~ x + w", "w ~ x + a + b"], FRAME),
        lambda: eb.SUR(["one ~ x + w + I(w**2)", "w ~ x + a + b"], FRAME),
    ],
)
def test_replicas_of_a_recursive_system_draw_their_endogenous_terms(build):
    fit = build().fit(seed=1)
    replicas = fit.posterior_predictive(draws=50, seed=1).transpose(..., "outcome").values.reshape(-1, 2)
    np.testing.assert_allclose(np.cov(replicas.T), FRAME[["one", "w"]].cov(), rtol=0.04)
    assert len(eb.plot.predictive_check(fit).axes) == 2


def test_endogenous_terms_that_an_identity_ties_are_fitted(tmp_path):
    rng = np.random.default_rng(0)
    near, age, ability, noise = rng.normal(size=(4, 2000))
    frame = pd.DataFrame({"near": near, "age": 30 + 3 * age, "school": 12 + near + ability})
    frame["exper"] = frame["age"] - frame["school"] - 6
    frame["y"] = 0.5 * frame["school"] + 0.2 * frame["exper"] + ability + noise
    fit = eb.IV("y ~ [school + exper ~ near + age]", frame).fit(seed=1)
    support.assert_recovers(fit.posterior["coef"].sel(term=["y~school", "y~exper"]), [0.5, 0.2])
    assert fit.model.strength == pytest.approx(eb.IV("y ~ age + [school ~ near]", frame).strength)
    fit.save(tmp_path / "fit.nc")
    replica = eb.load(tmp_path / "fit.nc").model.simulate(fit.posterior.isel(chain=0, draw=0), seed=1).data
    np.testing.assert_allclose(replica["exper"], replica["age"] - replica["school"] - 6, atol=1e-8)
    assert replica["y"].std() == pytest.approx(frame["y"].std(), rel=0.1)
