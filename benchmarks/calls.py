"""CPU seconds of the calls around a fit, on large inputs. Name some groups to time only those."""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import econbayes as eb

rng = np.random.default_rng(0)


def timed(name, call):
    start = time.process_time()
    result = call()
    print(f"| {name} | {time.process_time() - start:.1f} |", flush=True)
    return result


def probit_rows(count, levels=0):
    frame = pd.DataFrame(rng.normal(size=(count, 8)), columns=list("abcdefgh"))
    group = rng.integers(max(levels, 1), size=count)
    utility = frame.to_numpy() @ rng.normal(0, 0.3, 8) + rng.normal(0, 0.3, max(levels, 1))[group]
    return frame.assign(y=1 * (utility > rng.normal(size=count)), group=np.char.add("g", group.astype(str)))


def shopping(trips, products, shown=None):
    """`trips` has each household's number of them. Each trip offers all products, or so many at random."""
    unit = np.repeat(np.arange(len(trips)), trips)
    brand = np.sort(rng.random((len(unit), products)).argsort(axis=1)[:, :shown], axis=1)
    price, tastes = rng.uniform(1, 3, brand.shape), rng.normal(size=(len(trips), products)) + rng.normal(size=products)
    utility = tastes[unit[:, None], brand] - price * (shown is None) + rng.gumbel(size=brand.shape)
    chosen = utility == utility.max(axis=1, keepdims=True)
    columns = {"id": unit[:, None], "trip": np.arange(len(unit))[:, None], "price": price, "chosen": 1 * chosen}
    frame = pd.DataFrame({name: np.broadcast_to(values, brand.shape).ravel() for name, values in columns.items()})
    return frame.assign(item=np.char.add("p", brand.ravel().astype(str)), size=brand.ravel() % 5 * 1.0)


def choices(frame):
    return eb.ChoiceData(frame, unit="id", task="trip", alternative="item", chosen="chosen")


def rows():
    frame = probit_rows(20_000)
    fit = timed("Fitting a probit of 20,000 rows", lambda: eb.Probit("y ~ a+b+c+d+e+f+g+h", frame).fit(seed=1))
    other = eb.Probit("y ~ a+b+c+d+e+f+g", frame).fit(seed=1)
    timed("`compare` of two such fits", lambda: eb.compare({"all": fit, "fewer": other}))
    timed("`predict` on those rows", lambda: fit.predict(frame))
    timed("`margins` on those rows", lambda: eb.margins(fit))


def levels():
    frame = probit_rows(20_000, 300)
    model = timed("Building it with a factor of 300 levels", lambda: eb.Probit("y ~ a+b+c+d+e+f+g+h+group", frame))
    fit = timed("Fitting that model", lambda: model.fit(seed=1))
    timed("`margins` of that fit", lambda: eb.margins(fit))


def shelf():
    frame = shopping([20] * 1000, 40)
    timed(
        "Building a logit of 1,000 households, 20 trips and 40 products",
        lambda: eb.HierarchicalLogit("item + price", choices(frame)),
    )
    model = eb.HierarchicalLogit("C(size) + price", choices(frame := shopping([10] * 500, 100)))
    fit = timed("Fitting 500 households, 10 trips, 100 products and 5 terms", lambda: model.fit(seed=1))
    market = eb.Market(fit, frame[:100].set_index("item")[["size", "price"]].rename_axis("product"))
    timed("`elasticities` of those 100 products", market.elasticities)
    timed("`diversion` of those products", market.diversion)


def maxdiff():
    model = eb.HierarchicalLogit("item", choices(shopping([60] * 500, 100, 5)))
    fit = timed(
        "200 sweeps of a MaxDiff of 100 items and 500 respondents", lambda: model.fit(seed=1, warmup=100, draws=100)
    )
    timed("`respondent_fit` of that study", lambda: eb.respondent_fit(fit))


def ragged():
    for name, trips in (
        ("1,000 ten-trip households", [10] * 1000),
        ("those, where one has 2,000 trips", [2000] + [10] * 999),
    ):
        model = eb.HierarchicalLogit("item + price", choices(shopping(trips, 5)))
        model.fit(seed=1, warmup=10, draws=10)
        timed(f"600 sweeps of {name}", lambda model=model: model.fit(seed=1, warmup=200, draws=400))


if __name__ == "__main__":
    warnings.simplefilter("ignore", eb.ConvergenceWarning)
    eb.compare(dict.fromkeys("ab", eb.Probit("y ~ a", probit_rows(200)).fit(seed=1)))  # so that no row pays for imports
    for group in sys.argv[1:] or ["rows", "levels", "shelf", "maxdiff", "ragged"]:
        globals()[group]()
