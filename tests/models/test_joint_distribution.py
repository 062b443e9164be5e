"""Every sampler, and every move on its own, leaves the joint distribution of parameters and data intact."""

import numba
import numpy as np
import pytest

import econbayes as eb
from econbayes import priors
from econbayes.inference.executors.threads import ThreadExecutor
from econbayes.inference.sampler import Start, run_sweeps
from econbayes.kernels.hierarchical import hyperprior, interweaving, population, relocation, unit_moves
from econbayes.kernels.hierarchical.units import sum_moments
from econbayes.kernels.hierarchical.wide.joint_move import move_jointly
from econbayes.kernels.hierarchical.wide.stretch import stretch
from econbayes.models.choice.class_sampler import Peaks
from econbayes.models.laplace import Laplace

import support
from joint import joint_test

SIZES = [1500, pytest.param(10_000, marks=pytest.mark.slow)]
MOVES = ["jump", "units", "labels", "gibbs", "components", "scales", "shared"]
LEARNED = ["df", "mean_multipliers", "scale_multipliers", "factors"]


def small_choices(units=6, outside=None, gaps=False):
    """Ragged units and tasks. With few units an error in a prior's term shows most; 18 need a second block."""
    frame = support.design(units=units, tasks=(1, 4 + 3 * gaps), alternatives=(2, 3), seed=3)
    choices = support.choices(frame.assign(age=frame["income"] + frame["id"] % 5 * 4), chosen=None, outside=outside)
    return choices.split(tasks=[1, 4])[0] if gaps else choices


def hierarchical(formula="x + price", units=6, outside=None, gaps=False, **options):
    return lambda: eb.HierarchicalLogit(formula, small_choices(units, outside, gaps), **options)


TIGHT = {"coef": priors.Normal([0.5, -0.5], cov=[[0.5, 0.2], [0.2, 0.4]])}
WISHART = {"coef_cov": priors.InverseWishart(4, [[2, 0.5], [0.5, 1]])}
CONJUGATE = {"coef": priors.Normal(0.3, sd=0.8, conjugate=True)}
# Each case names the moves that its sweep makes, beyond the three that every sweep has.
CASES = {
    "default": (hierarchical("brand + price", units=18), ["scales"]),
    "inverse-Wishart": (hierarchical(prior=TIGHT | WISHART), []),
    "degrees of freedom enough to overshoot": (
        hierarchical("x + brand", units=18, prior=CONJUGATE | {"coef_cov": priors.InverseWishart(6, 4)}),
        [],
    ),
    "conjugate half-t": (hierarchical(prior=CONJUGATE | {"coef_cov": priors.HalfT(3, [1, 0.5])}), []),
    "covariates and common terms": (
        hierarchical(
            "x + brand + price",
            covariates="income + age",
            common="x",
            prior={
                "coef": priors.Normal(0.3, sd=0.6),
                "coef_cov": priors.HalfT(4, 0.7),
                "covariate_effect": priors.Normal(0.01, sd=0.04),
            },
        ),
        ["scales", "shared"],
    ),
    "default with a common interaction": (hierarchical("x * price", common="x:price"), ["scales", "shared"]),
    "loyalty with gaps": (
        hierarchical(
            "price + last_choice()",
            outside="a",
            gaps=True,
            prior={"coef": priors.Normal(1, sd=1), "coef_cov": priors.InverseWishart(5, 3)},
        ),
        [],
    ),
    "constraints in a mixture with covariates": (
        hierarchical(
            "price + brand + x",
            components=2,
            covariates="income",
            common="x",
            signs={"price": "-", "x": "+"},
            order={"brand": ["b", "a", "c"]},
            prior={
                "coef": priors.Normal(-0.3, sd=0.6),
                "coef_cov": priors.HalfT(6, 0.5),
                "covariate_effect": priors.Normal(0, sd=0.03),
            },
        ),
        ["jump", "scales", "shared"],
    ),
    "independent coefficients": (hierarchical("brand + price", correlated=False), ["shared"]),
    "money values with a sign and a common term": (
        hierarchical(
            "x + brand + price",
            outside="a",
            common="x",
            wtp="price",
            signs={"x": "+"},
            prior={"coef": priors.Normal(-0.3, sd=0.6), "coef_cov": priors.HalfT(6, 0.5)},
        ),
        ["scales", "shared"],
    ),
    "default mixture": (hierarchical("x * price", components=3, common="x:price"), ["jump", "labels", "scales"]),
    "conjugate mixture with covariates and common terms": (
        hierarchical(
            "x + price + brand",
            units=18,
            components=3,
            covariates="income",
            common="brand",
            prior=CONJUGATE
            | WISHART
            | {"weights": priors.Dirichlet([0.7, 2, 4]), "covariate_effect": priors.Normal(0, sd=0.05)},
        ),
        ["jump", "labels", "shared"],
    ),
}


def hierarchical_statistics(parameters):
    """The population, two units, and sums that tie the units to their components."""
    cov, label = parameters["component_cov"], parameters["unit_component"]
    varying = np.diag(cov[0]) > 0
    cov = cov[:, varying][:, :, varying]
    sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    gap = (parameters["unit_coef"] - parameters["component_mean"][label])[:, varying]
    return {
        name: parameters[name]
        for name in ("weights", "component_mean", "covariate_effect", "centre", "spreads", "scales", *LEARNED)
        if name in parameters
    } | {
        "sd": sd,
        "correlation": cov[:, 0, 1] / sd[:, 0] / sd[:, 1],
        "log_determinant": np.linalg.slogdet(cov)[1],
        "unit_coef": parameters["unit_coef"][[0, -1]],
        "unit_spread": parameters["unit_coef"][:, varying].std(axis=0),
        "distance": (gap * np.linalg.solve(cov[label], gap[..., None])[..., 0]).sum(),
        "own_weight": parameters["weights"][label].mean(),
        "own_sd": np.log(sd[label]).mean(),
    }


@numba.njit(error_model="numpy")
def repeat_move(move, shard, state, prior, tuning):
    unit_moves.evaluate_stale_units(shard)
    for _ in range(8):
        if move == 0:
            unit_moves.jump_units(shard, state, False)
        elif move == 1:
            unit_moves.move_units(shard, state, np.zeros((1, 0, 0)), 0.0)
        elif move == 2:
            relocation.relocate_components(shard, state, prior)
        elif move == 3:
            moments = sum_moments(shard, state)
            population.draw_weights(state, prior, moments)
            population.draw_means(state, prior, moments, 0.8)
            population.draw_covariate_effects(state, prior, moments, 0.8)
            population.draw_covariances(state, prior, moments, 0.8)
            hyperprior.draw_hyperparameters(state, prior)
        elif move == 4:
            interweaving.interweave_components(shard, state, prior, tuning, 0.0)
        elif move == 5:
            interweaving.interweave_scales(shard, state, prior, tuning, 0.0)
        else:
            interweaving.interweave_shared(shard, state, prior, tuning, 0.0)


def only(move, break_prior=lambda prior: prior, break_shard=lambda shard: shard, break_state=lambda state: state):
    """One move alone, so that the others cannot wash out its error."""
    return lambda chain: repeat_move(
        MOVES.index(move),
        break_shard(support.shard_of(chain)),
        break_state(chain._population),
        break_prior(chain._coordinates.prior),
        chain._tuning,
    )


@pytest.mark.parametrize("replications", SIZES)
@pytest.mark.parametrize("case", CASES)
def test_hierarchical_logit_keeps_the_joint_distribution(case, replications):
    build, extra = CASES[case]
    moves = ["units", "gibbs", *["components"] * ("independent" not in case), *extra]
    transitions = {"sweep": run_sweeps} | {move: only(move) for move in moves}
    tables = joint_test(build(), transitions, replications, seed=1, statistics=hierarchical_statistics)
    for name, table in tables.items():
        assert support.passes(table), f"{name}:\n{table.sort_values('z', key=abs).tail()}"
        assert table["moved"].max() > 0.5, name
    assert tables["sweep"]["moved"].min() > 0.5


@pytest.fixture
def few_terms_are_many(monkeypatch):
    """A prior that learns, and the joint move, on a model small enough to test."""
    for name in (
        "hyperprior.FEWEST_TERMS",
        "hyperprior._FEWEST_IN_A_MIXTURE",
        "normal.FEWEST_TERMS",
        "hierarchy._MANY_TERMS",
    ):
        monkeypatch.setattr(f"econbayes.models.population.{name}", 2)


LEARNING = {
    "one normal": (hierarchical("brand + price", units=18), ["components", "scales"]),
    "a mixture": (hierarchical("brand + x", components=2), ["labels", "components", "scales"]),
}


@pytest.mark.parametrize("replications", SIZES)
@pytest.mark.parametrize("case", LEARNING)
def test_a_prior_that_learns_keeps_the_joint_distribution(case, replications, few_terms_are_many, monkeypatch):
    monkeypatch.setattr("econbayes.models.population.hierarchy._MANY_TERMS", 99)
    build, moves = LEARNING[case]
    transitions = {"sweep": run_sweeps} | {move: only(move) for move in ["gibbs", *moves]}
    tables = joint_test(build(), transitions, replications, seed=1, statistics=hierarchical_statistics)
    for name, table in tables.items():
        assert support.passes(table), f"{name}:\n{table.sort_values('z', key=abs).tail()}"
    assert tables["gibbs"].loc[["df[0]", "mean_multipliers[0]", "scale_multipliers[1]"], "moved"].min() > 0.9


@numba.njit(error_model="numpy")
def repeat_wide_move(is_joint, shard, state, prior, tuning):
    unit_moves.evaluate_stale_units(shard)
    accepted = 0.0
    for _ in range(8):
        accepted += move_jointly(shard, state, prior, tuning) if is_joint else stretch(shard, state, prior)
    return accepted / 8


def only_wide(move, break_prior=lambda prior: prior):
    """With masses that follow the own tastes' sds, which a warm-up on so few data would not choose."""
    return lambda chain: repeat_wide_move(
        move == "joint",
        support.shard_of(chain),
        chain._population,
        break_prior(chain._coordinates.prior),
        chain._tuner.tuning._replace(following=np.ones(1)),
    )


WIDE = {
    "default": hierarchical("brand + price", units=18),
    "factors": hierarchical("brand + price", units=18),
    "factors with a sign, covariates and a common term": hierarchical(
        "x + brand + price",
        covariates="income",
        common="x",
        signs={"price": "-"},
        prior={"coef": priors.Normal(0.3, sd=0.6), "covariate_effect": priors.Normal(0.01, sd=0.04)},
    ),
    "inverse-Wishart": hierarchical(prior=TIGHT | WISHART),
    "half-t with a sign, covariates and a common term": hierarchical(
        "x + brand + price",
        covariates="income",
        common="x",
        signs={"price": "-"},
        prior={
            "coef": priors.Normal(0.3, sd=0.6),
            "coef_cov": priors.HalfT(4, 0.7),
            "covariate_effect": priors.Normal(0.01, sd=0.04),
        },
    ),
}


@pytest.mark.parametrize("replications", [800, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", WIDE)
def test_the_sweep_for_many_terms_keeps_the_joint_distribution(case, replications, few_terms_are_many, monkeypatch):
    def doubled_rates(prior):
        cov = prior.cov._replace(rate=2 * prior.cov.rate)
        return prior._replace(cov=cov, mean_precision=2 * prior.mean_precision)

    monkeypatch.setattr("econbayes.models.population.hierarchy._TERMS_FOR_FACTORS", 2 if "factors" in case else 99)
    model = WIDE[case]()
    assert model.hierarchy.shares_metric
    assert bool(model.hierarchy.population.n_factors) == ("factors" in case)
    transitions = {"sweep": run_sweeps, "joint": only_wide("joint"), "broken": only_wide("joint", doubled_rates)}
    transitions |= {} if case == "inverse-Wishart" else {"stretch": only_wide("stretch")}
    tables = joint_test(model, transitions, replications, 1, hierarchical_statistics, warmup=12)
    assert not support.passes(tables.pop("broken"))
    for name, table in tables.items():
        assert support.passes(table), f"{name}:\n{table.sort_values('z', key=abs).tail()}"
        assert table["moved"][["log_determinant[0]", "log_likelihood"]].min() > 0.5, name


@pytest.mark.parametrize("case", WIDE)
def test_the_joint_move_keeps_its_energy_in_small_steps(case, few_terms_are_many, monkeypatch):
    """So its gradients are right, which the joint distribution does not depend on."""
    monkeypatch.setattr("econbayes.models.population.hierarchy._TERMS_FOR_FACTORS", 2 if "factors" in case else 99)
    model, rng = WIDE[case](), np.random.default_rng(2)
    simulated = model.with_simulated_outcomes(model.draw_parameters(rng, {}), rng)
    (chain,) = simulated.start_chains(Start([np.random.SeedSequence(1)], 30, ThreadExecutor()))
    run_sweeps(chain, 30)
    chain._tuner.tuning.trajectory[:] = 0.002, 0.5
    assert np.median([only_wide("joint")(chain) for _ in range(9)]) > 0.998


@pytest.mark.parametrize("replications", SIZES)
@pytest.mark.parametrize(("formula", "prior"), [("x + price", TIGHT), ("x + last_choice()", None)])
def test_pooled_logit_keeps_the_joint_distribution(formula, prior, replications):
    model = eb.MultinomialLogit(formula, small_choices(18, gaps=prior is None), prior=prior)
    table = joint_test(model, {"sweep": run_sweeps}, replications, seed=1)["sweep"]
    assert support.passes(table), table
    assert table["moved"].min() > 0.9


def class_statistics(parameters):
    """They do not depend on the classes' labels."""
    order = np.argsort(parameters["component_mean"][:, 0])
    by_class = {name: parameters[name][order] for name in ("weights", "component_mean")}
    return by_class | {"effect": np.diff(parameters["covariate_effect"][:, order])}


@pytest.mark.parametrize("replications", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_latent_classes_keep_the_joint_distribution(replications, monkeypatch):
    def false_peaks(surface, classes):
        """They overlap and have unlike metrics, which must do no harm."""
        mode, metric = surface.peak_from(np.linspace(-0.5, 0.5, 10))
        return Peaks([Laplace(mode, metric), Laplace(mode + 0.3, 1.4 * metric)], np.array([0.4, 0.6]), 1, 1)

    monkeypatch.setattr("econbayes.models.choice.latent_classes.find_peaks", false_peaks)
    model = eb.LatentClassLogit("x + price", small_choices(18), 3, "income", prior=TIGHT)
    table = joint_test(model, {"sweep": run_sweeps}, replications, 1, class_statistics)["sweep"]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"].min() > 0.9


def test_the_harness_catches_broken_samplers():
    def weaken(shard):
        data = shard.panel.data
        tasks = data.tasks._replace(
            numbers=data.tasks.numbers._replace(values=data.tasks.numbers.values * np.float32(0.8))
        )
        return shard._replace(panel=shard.panel._replace(data=data._replace(tasks=tasks)))

    broken = {
        "one degree of freedom too many": only("gibbs", break_state=lambda state: state._replace(df=state.df + 1)),
        "the Jacobian of the square root left out": only(
            "components", break_state=lambda state: state._replace(df=state.df + 1)
        ),
        "a prior mean twice as precise": only("components", lambda p: p._replace(mean_precision=2 * p.mean_precision)),
        "attributes a fifth too small": only("units", break_shard=weaken),
    }
    model = hierarchical(prior=TIGHT | WISHART)()
    tables = joint_test(model, broken, SIZES[0], seed=1, statistics=hierarchical_statistics)
    assert [name for name, table in tables.items() if support.passes(table)] == []


ROWS = support.table(rows=9).assign(y=lambda f: f["y"] - 48, top=lambda f: 2 + f["z"], id=[0, 0, 0, 0, 1, 1, 2, 3, 3])
ROWS = ROWS.assign(seen=ROWS["y"].clip(-1, ROWS["top"]), age=ROWS["id"] ** 2, yes=ROWS["w"] > 0)
ROWS = ROWS.assign(count=[0, 3, 1, 0, 2, 7, 1, 0, 4])
COEF = {"coef": priors.Normal(0.5, sd=1.5)}
EXACT = {"coef": priors.Normal(0.5, sd=0.7, conjugate=True)}
VARIANCE = {"variance": priors.InverseGamma(2, 3)}
KNOWN = {"variance": priors.Fixed(2.5)}
COV = {"cov": WISHART["coef_cov"]}
OTHERS = {
    "exact regression": lambda: eb.Regression("y ~ x + z", ROWS, prior=EXACT | VARIANCE),
    "independent priors": lambda: eb.Regression("y ~ x + z", ROWS, prior=COEF | VARIANCE),
    "estimated prior covariance": lambda: eb.Regression("y ~ x", ROWS, prior=WISHART | VARIANCE),
    "half-t prior covariance": lambda: eb.Regression("y ~ x", ROWS, prior={"coef_cov": priors.HalfT(3, 1)}),
    "t errors": lambda: eb.Regression("y ~ x", ROWS, "t", df=3),
    "conjugate t errors": lambda: eb.Regression("y ~ x", ROWS, "t", prior=EXACT | VARIANCE),
    "tobit": lambda: eb.Tobit("seen ~ x", ROWS, -1, "top", prior=COEF | VARIANCE),
    "conjugate tobit": lambda: eb.Tobit("seen ~ x", ROWS, -1, None, prior=EXACT | VARIANCE),
    "known variance": lambda: eb.Regression("y ~ x + z", ROWS, prior=COEF | KNOWN),
    "known variance and an estimated prior covariance": lambda: eb.Regression("y ~ x", ROWS, prior=WISHART | KNOWN),
    "tobit with a known variance": lambda: eb.Tobit("seen ~ x", ROWS, -1, "top", prior=WISHART | KNOWN),
    "quantile": lambda: eb.QuantileRegression("y ~ x", ROWS, 0.3, prior=COEF),
    "heckman": lambda: eb.Heckman("y ~ 1", "I(count > 0) ~ x", ROWS, prior=COEF | VARIANCE),
    "exact multivariate regression": lambda: eb.MultivariateRegression("y + w ~ x", ROWS, prior=EXACT | COV),
    "default SUR": lambda: eb.SUR(["y ~ x + z", "w ~ 0 + x"], ROWS),
    "half-t SUR": lambda: eb.SUR(["y ~ z", "w ~ x"], ROWS, prior={"cov": priors.HalfT(2, 3)}),
    "SUR": lambda: eb.SUR(["y ~ z", "w ~ x"], ROWS, prior=COEF | COV),
    "IV": lambda: eb.IV("y ~ [w ~ x + z]", ROWS, prior=COEF | COV),
    "default IV with two endogenous terms": lambda: eb.IV("y ~ [w + top ~ x + age]", ROWS),
    "IV that learns its instruments' scale": lambda: eb.IV("y ~ [w ~ x + z + age + count]", ROWS),
    "IV that learns it for two terms": lambda: eb.IV("y ~ [w + count ~ x + z + age + I(x**2) + x:z]", ROWS),
    "probit": lambda: eb.Probit("yes ~ x", ROWS, prior=COEF),
    "default logit": lambda: eb.Logit("yes ~ x + z", ROWS),
    "poisson": lambda: eb.Poisson("count ~ x", ROWS, "log(top)", prior=COEF),
    "negative binomial": lambda: eb.NegativeBinomial(
        "count ~ x", ROWS, prior=COEF | {"dispersion": priors.Gamma(3, 1)}
    ),
    "default dispersion": lambda: eb.NegativeBinomial("count ~ x", ROWS, prior=COEF),
    "default ordered probit": lambda: eb.OrderedProbit("id ~ z", ROWS),
    "ordered probit": lambda: eb.OrderedProbit(
        "id ~ z", ROWS, prior=COEF | {"cutpoints": priors.Normal([0, 1, 1.5], sd=[1, 2, 1])}
    ),
    "multivariate probit": lambda: eb.MultivariateProbit(["yes ~ x", "I(z > 2) ~ 1"], ROWS, prior=COEF | COV),
    "default multivariate probit": lambda: eb.MultivariateProbit(["yes ~ x + age", "I(z > 2) ~ 1"], ROWS),
    "nested logit": lambda: eb.NestedLogit("x + price", uneven_choices(), {"b": ["b"], "n": ["a", "c"]}, prior=TIGHT),
    "default multinomial probit": lambda: eb.MultinomialProbit("brand + x", uneven_choices(), "b"),
    "multinomial probit": lambda: eb.MultinomialProbit("brand + x", uneven_choices(), "b", prior=COEF | COV),
    "default mixture": lambda: eb.NormalMixture(["y", "w"], ROWS, 3),
    "conjugate mixture": lambda: eb.NormalMixture(["y", "w"], ROWS, 2, prior={"mean": EXACT["coef"]} | COV),
    "default hierarchical regression": lambda: eb.HierarchicalRegression("y ~ x + z", ROWS, "id", common="z"),
    "hierarchical regression with a stated shared variance": lambda: eb.HierarchicalRegression(
        "y ~ x", ROWS, "id", prior=COEF | WISHART | VARIANCE
    ),
    "hierarchical regression with a known variance": lambda: eb.HierarchicalRegression(
        "y ~ x", ROWS, "id", prior=KNOWN
    ),
    "default unit variances": lambda: eb.HierarchicalRegression("y ~ x + z", ROWS, "id", common="z", variances="unit"),
    "half-t unit variances": lambda: eb.HierarchicalRegression(
        "y ~ x", ROWS, "id", variances="unit", prior=COEF | WISHART | {"variance": priors.HalfT(3, 2)}
    ),
    "hierarchical regression with everything": lambda: eb.HierarchicalRegression(
        "y ~ x + z", ROWS, "id", 3, "age", common="z", variances="unit", prior=EXACT | WISHART | VARIANCE
    ),
}


def uneven_choices():
    """Some tasks lack the base, and some another alternative."""
    frame = support.design(units=8, tasks=1, alternatives=3)
    return support.choices(frame.drop([1, 5, 6]), chosen=None)


def other_statistics(parameters):
    if "rho" in parameters:
        return {name: parameters[name] for name in ("coef", "sigma", "rho")}
    if "latent" in parameters:
        return parameters | {"latent": parameters["latent"][:, :3]}
    if "unit_sigma" in parameters:
        return hierarchical_statistics(parameters) | {name: own for name, own in parameters.items() if "sigma" in name}
    if "weights" in parameters:
        return hierarchical_statistics(parameters)
    return parameters


@pytest.mark.filterwarnings("ignore::econbayes.DataWarning")
@pytest.mark.parametrize("replications", SIZES)
@pytest.mark.parametrize("case", OTHERS)
def test_every_other_sampler_keeps_the_joint_distribution(case, replications, monkeypatch):
    monkeypatch.setattr(
        "econbayes.models.population.mode_search._MOST_ROUNDS", 0
    )  # the harness places the chain itself
    monkeypatch.setattr("econbayes.models.population.mode_search._STEPS", (1, 1))
    table = joint_test(OTHERS[case](), {"sweep": run_sweeps}, replications, seed=1, statistics=other_statistics)[
        "sweep"
    ]
    assert support.passes(table), table.sort_values("z", key=abs).tail()
    assert table["moved"]["log_likelihood"] > 0.9


def test_the_harness_catches_a_tobit_that_draws_on_the_wrong_side():
    def broken(chain):
        if chain._censoring:
            chain._censoring = chain._censoring._replace(rows=-chain._censoring.rows)
        run_sweeps(chain)

    assert not support.passes(joint_test(OTHERS["tobit"](), {"sweep": broken}, 300, seed=1)["sweep"])
