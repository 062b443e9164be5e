"""CPU seconds of every public call and command, at a usual size and at ten times that in each direction.

Usage:  python benchmarks/growth.py [conjoint | maxdiff | loyalty | regression | toolkit | commands ...]
"""

import contextlib
import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from calls import choices, shopping
from matplotlib import pyplot
from scipy import stats

import econbayes as eb
from econbayes.cli import main as command

DIRECTIONS = ["usual", "units", "tasks", "terms", "levels", "products"]
RUN = {"seed": 1, "progress": False, "max_sweeps": 1000}
ROLES = {"unit": "id", "task": "task", "alternative": "concept", "chosen": "chosen"}
rng = np.random.default_rng(1)


def sizes(direction, **usual):
    return {name: count * (10 if name == direction else 1) for name, count in usual.items()}


def drawn(plot, *arguments):
    return lambda: plot(*arguments).savefig(io.BytesIO())


def survey(units, tasks, terms, levels, products):
    """`terms` is the number of factors beside the price, and `products` that of a task."""
    frame = pd.MultiIndex.from_product(map(range, (units, tasks, products)), names=list(ROLES.values())[:3]).to_frame(
        False
    )
    frame["price"] = rng.integers(2, 7, len(frame)) * 5.0
    utility = rng.gumbel(size=len(frame)) - frame["price"] * rng.lognormal(-2.5, 0.4, units)[frame["id"]]
    for factor in range(terms):
        codes, worths = (
            rng.integers(levels, size=len(frame)),
            rng.normal(size=levels) + rng.normal(size=(units, levels)),
        )
        frame[f"a{factor}"] = np.char.add("level ", codes.astype(str))
        utility += worths[frame["id"], codes] * 1.2 / np.sqrt(terms)
    frame["region"] = np.array(["north", "south", "west"])[frame["id"] % 3]
    return frame.assign(chosen=1 * (utility == utility.groupby([frame["id"], frame["task"]]).transform("max")))


def conjoint(direction, timed):
    frame = survey(**sizes(direction, units=300, tasks=10, terms=3, levels=3, products=3))
    names = [*frame.filter(regex=r"^a\d"), "price"]
    formula, attributes = " + ".join(names), {name: sorted(set(frame[name])) for name in names}
    frame.to_csv("survey.csv", index=False)
    data = timed("`ChoiceData`, from a CSV file", lambda: eb.ChoiceData("survey.csv", **ROLES))
    timed("`check_design`", lambda: eb.check_design(formula, data))
    kept, held = data.split(last=2)
    model = timed("Building a `HierarchicalLogit`", lambda: eb.HierarchicalLogit(formula, kept))
    fit = timed("**Its fit**", lambda: model.fit(**RUN | {"max_sweeps": 250 if len(model.terms) > 50 else 1000}))
    pooled = timed("`MultinomialLogit`, built and fitted", lambda: eb.MultinomialLogit(formula, kept).fit(**RUN))
    products = frame[names].drop_duplicates()[: 50 if direction == "products" else 5].reset_index(drop=True)
    products = products.rename(lambda row: f"product {row}")
    market, ours = timed("`Market`", lambda: eb.Market(fit, products)), products.index[0]
    shares = dict.fromkeys(products.index, 1 / len(products))
    yield from {
        "`summary`, `unit_summary`": lambda: (fit.summary(), fit.unit_summary()),
        "`save`, `load`": lambda: (fit.save("conjoint.nc"), eb.load("conjoint.nc")),
        "`predict`": fit.predict,
        "`posterior_predictive`": fit.posterior_predictive,
        "`simulate`": lambda: model.simulate(fit.posterior.isel(chain=0, draw=0)),
        "`part_worths`, `importances`": lambda: (eb.part_worths(fit, "scaled"), eb.importances(fit)),
        "`importances` by segment": lambda: eb.importances(fit, by="region"),
        "`respondent_fit`": lambda: eb.respondent_fit(fit),
        "`validate`": lambda: eb.validate(fit, held),
        "`compare` with the pooled logit": lambda: eb.compare([fit, pooled]),
        "`sensitivity`, `density`": lambda: (eb.sensitivity(fit), eb.density(fit, "price")),
        "`plot.predictive_check`": drawn(eb.plot.predictive_check, fit),
        "`plot.density`": drawn(eb.plot.density, fit),
        "`shares`, `difference`": lambda: (market.shares(), market.difference(products[1:])),
        "`elasticities`, `diversion`": lambda: (market.elasticities(), market.diversion()),
        "`demand_curve`, `best_price`": lambda: (market.demand_curve(ours), market.best_price(ours)),
        "`willingness_to_pay`": lambda: market.willingness_to_pay(ours, {"a0": "level 1"}),
        "`Market.sensitivity`": lambda: market.sensitivity(ours),
        "`calibrated`, `tuned`": lambda: (market.calibrated(shares), market.tuned(held)),
        "`optimize`": lambda: market.optimize(ours, "revenue"),
        "`report`, a page": lambda: eb.report(fit, "page.html", products=products, holdout=held),
        "`report`, a workbook": lambda: eb.report(fit, "book.xlsx", products=products[:40], holdout=held),
    }.items()
    shape = sizes(direction, units=300, tasks=10, products=3)
    options = {"versions": shape["units"], "tasks": shape["tasks"], "alternatives": shape["products"], "seed": 1}
    if direction != "products":  # tasks of 30 concepts are refused
        design = timed("`design_choices`", lambda: eb.design_choices(attributes, **options))
    if direction in ("usual", "units"):  # these are several fits each
        classes = eb.LatentClassLogit(formula, kept, classes=3)
        yield "`plan_sample`", lambda: eb.plan_sample(design, [shape["units"]])
        yield "`search_interactions`", lambda: eb.search_interactions(fit, progress=False)
        yield "`LatentClassLogit`, `membership`", lambda: eb.membership(classes.fit(**RUN))
        yield "`compare_classes` of 2 and 3", lambda: eb.compare_classes(classes, [2, 3], **RUN)


def maxdiff(direction, timed):
    if direction in ("usual", "units", "levels"):
        size = sizes(direction, units=300, levels=12)
        timed("`design_best_worst`", lambda: eb.design_best_worst(size["levels"], versions=size["units"], seed=1))
        model = eb.HierarchicalLogit(
            "item", choices(shopping([size["levels"] * 3 // 4] * size["units"], size["levels"], 4))
        )
        fit = timed("**A MaxDiff's fit**", lambda: model.fit(**RUN | {"max_sweeps": 250}))
        yield "`item_scores`, `turf`", lambda: (eb.item_scores(fit), eb.turf(fit, size=3))


def loyalty(direction, timed):
    if direction in ("usual", "units", "tasks", "products"):
        size = sizes(direction, units=200, tasks=15, products=4)
        frame = shopping([size["tasks"]] * size["units"], size["products"])
        model = eb.HierarchicalLogit("size + price + last_choice()", choices(frame), components=2)
        fit = timed("**A fit with loyalty and two normals**", lambda: model.fit(**RUN))
        market = eb.Market(fit)
        yield "`segments`", lambda: eb.segments(fit)
        yield "`loyalty_value`, `price_path`", lambda: (market.loyalty_value(), market.price_path("p0", 1.5))
        yield "Long-run `elasticities`", market.elasticities
        if direction == "usual":
            yield "`inertia`", lambda: eb.inertia(fit, **RUN)


def table_of_rows(units, terms, levels):
    frame = pd.DataFrame(rng.normal(size=(units, terms))).add_prefix("x")
    group, person = rng.integers(levels, size=units), np.arange(units) // 8
    index = frame.to_numpy() @ rng.normal(0, terms**-0.5, terms) + rng.normal(0, 0.3, levels)[group]
    index += rng.normal(0, 0.5, units)[person]
    y, other = index + rng.normal(size=(2, units))
    outcomes = {"y": y, "other": other, "hours": y.clip(0), "yes": 1 * (y > 0), "grade": np.digitize(y, [-1, 0, 1])}
    columns = {"visits": rng.poisson(np.exp(y / 2)), "z": frame["x0"] + rng.normal(size=units), "id": person}
    return frame.assign(**outcomes, **columns, group=np.char.add("g", group.astype(str)))


def regression(direction, timed):
    if direction not in ("usual", "units", "terms", "levels"):
        return
    frame = table_of_rows(**sizes(direction, units=5000, terms=8, levels=10))
    terms = " + ".join([*frame.filter(regex=r"^x\d"), "group"])
    fits = {}
    for name, build in {
        "`Regression`": lambda: eb.Regression(f"y ~ {terms}", frame),
        "`Regression` with fixed effects and clusters": lambda: eb.Regression(
            f"y ~ {terms} | id", frame, clustered="id"
        ),
        "`IV`": lambda: eb.IV(f"y ~ {terms.removeprefix('x0 + ')} + [x0 ~ z]", frame),
        "`SUR`": lambda: eb.SUR([f"y ~ {terms}", "other ~ x0 + x1"], frame),
        "`Tobit`": lambda: eb.Tobit(f"hours ~ {terms}", frame),
        "`Probit`": lambda: eb.Probit(f"yes ~ {terms}", frame),
        "`Logit`": lambda: eb.Logit(f"yes ~ {terms}", frame),
        "`OrderedProbit`": lambda: eb.OrderedProbit(f"grade ~ {terms}", frame),
        "`NegativeBinomial`": lambda: eb.NegativeBinomial(f"visits ~ {terms}", frame),
        "`QuantileRegression`": lambda: eb.QuantileRegression(f"y ~ {terms}", frame, 0.9),
        "`Heckman`": lambda: eb.Heckman("other ~ x0 + x1", f"yes ~ {terms}", frame),
        "`Probit` with a random intercept": lambda: eb.Probit(f"yes ~ {terms} + (1 | id)", frame),
        "`NormalMixture`": lambda: eb.NormalMixture(["y", "x0"], frame),
    }.items():
        fits[name] = timed(f"**{name}**", lambda build=build: build().fit(**RUN))
    probit, panel, tobit = fits["`Probit`"], fits["`Probit` with a random intercept"], fits["`Tobit`"]
    yield from {
        "`predict`, of the probit": probit.predict,
        "`predict`, of the Tobit": tobit.predict,
        "`predict`, with random intercepts": panel.predict,
        "`margins`, of the probit": lambda: eb.margins(probit),
        "`margins`, of the Tobit": lambda: eb.margins(tobit),
        "`margins`, with random intercepts": lambda: eb.margins(panel),
        "`compare`, probit and logit": lambda: eb.compare([probit, fits["`Logit`"]]),
        "`compare`, with random intercepts": lambda: eb.compare([probit, panel]),
        "`holdout` of the probit": lambda: eb.holdout({"probit": probit.model}, units=0.2, **RUN),
        "`estimate`, `interval`, `table`": lambda: (
            eb.estimate(tobit, loss="mode"),
            eb.interval(tobit),
            eb.table([tobit]),
        ),
        "`to_datatree` with every group": lambda: probit.to_datatree(
            log_likelihood=True, log_prior=True, posterior_predictive=True, prior=True
        ),
        "`membership` of the mixture": lambda: eb.membership(fits["`NormalMixture`"]),
        "The five plots of chains and priors": lambda: [
            drawn(getattr(eb.plot, name), tobit)()
            for name in ("trace", "rank", "autocorrelation", "prior_posterior", "forest")
        ],
        "`report` of the Tobit": lambda: eb.report(tobit, "tobit.html"),
    }.items()


def toolkit(direction, timed):
    if direction in ("usual", "units"):
        y = rng.normal(size=sizes(direction, units=5000)["units"])
        rows = pd.DataFrame({"y": y, "x": rng.normal(size=len(y))})
        prior = {"coef": eb.priors.Normal(0, sd=1), "variance": eb.priors.InverseGamma(2, 1)}
        fit = eb.Regression("y ~ x", rows, prior=prior).fit(**RUN)
        walk = eb.mcmc.RandomWalk("mean", lambda mean, y: -((y - mean) ** 2).sum() / 2)
        yield "`marginal_likelihood`", lambda: eb.marginal_likelihood(fit)
        yield "`normal_approximation`", lambda: eb.normal_approximation(fit.model)
        yield "`mcmc.Gibbs`, in plain Python", lambda: eb.mcmc.Gibbs({"mean": 0.0}, walk, {"y": y}).fit(**RUN)
        yield "`conjugate.Grid`", lambda: eb.conjugate.Grid(np.linspace(-1, 1, 200), stats.norm).update(y)


def commands(direction, timed):
    """Beyond these, a command waits for Python to start. `benchmarks/waits.py` times that."""
    if direction in ("usual", "units"):
        frame = survey(**sizes(direction, units=300, tasks=10, terms=3, levels=3, products=3))
        frame.to_csv("survey.csv", index=False)
        frame[["a0", "a1", "a2", "price"]].drop_duplicates()[:4].set_axis(list("ABCD")).to_csv(
            "shelf.csv", index_label="name"
        )
        table_of_rows(**sizes(direction, units=5000, terms=8, levels=10)).to_csv("rows.csv", index=False)
        data = "survey.csv a0+a1+a2+price " + " ".join(f"--{role} {name}" for role, name in ROLES.items())
        for line in (
            f"check {data}",
            f"fit hierarchical-logit {data} --seed 1 --out fit.nc",
            "summary fit.nc",
            "preferences fit.nc",
            "simulate fit.nc shelf.csv",
            "optimize fit.nc shelf.csv A",
            "report fit.nc --out report.html",
            "fit probit rows.csv yes~x0+x1+x2+group --seed 1 --out probit.nc",
            "margins probit.nc",
            "sensitivity probit.nc",
            "table probit.nc",
        ):
            words = line.split()
            yield f"`econbayes {' '.join(words[: 1 + (words[0] == 'fit')])}`", lambda words=words: run(words)


def run(words):
    with contextlib.redirect_stdout(io.StringIO()):
        if code := command(words):
            raise SystemExit(f"{words} ended with {code}")


def measure(group, direction):
    seconds = {}

    def timed(name, call):
        start = time.process_time()
        result = call()
        seconds[name] = time.process_time() - start
        pyplot.close("all")
        print(f"{direction}: {name} {seconds[name]:.1f}", file=sys.stderr, flush=True)
        return result

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
        for name, call in group(direction, timed):
            timed(name, call)
    return seconds


if __name__ == "__main__":
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ["conjoint", "maxdiff", "loyalty", "regression", "toolkit", "commands"]:
        measure(group := globals()[name], "usual")  # so that no figure includes an import or compiling
        table = pd.DataFrame({direction: measure(group, direction) for direction in DIRECTIONS})
        for call, row in table.iterrows():
            print(f"| {call} | {' | '.join('' if np.isnan(one) else f'{one:.1f}' for one in row)} |", flush=True)
