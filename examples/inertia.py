"""The whole inertia study, on the Cracker scanner panel. It takes a few minutes, and saves two figures here.

For your own panel, change the first two statements of `main`.
"""

import econbayes as eb

TASTES = "brand + price + display + feature"


def main() -> None:
    panel = eb.datasets.cracker()
    choices = eb.ChoiceData(panel, unit="id", task="trip", alternative="brand", chosen="chosen")
    models = {
        (count, name): eb.HierarchicalLogit(formula, choices, components=count)
        for count in (1, 5)
        for name, formula in (("tastes only", TASTES), ("loyalty", f"{TASTES} + last_choice()"))
    }
    fit = models[5, "loyalty"].fit(seed=1)
    print(fit, end="\n\n")
    eb.plot.density(fit).savefig("inertia-density.png", dpi=110)
    print("Segments", eb.segments(fit)["segment"].value_counts(), sep="\n", end="\n\n")
    print(eb.inertia(fit), end="\n\n")

    print("Held-out trips", eb.holdout(models, last=3).round(4), sep="\n", end="\n\n")
    print("Held-out households", eb.holdout(models, units=0.3).round(4), sep="\n", end="\n\n")

    market = eb.Market(fit)
    print("Loyalty in dollars", market.loyalty_value().round(3), sep="\n", end="\n\n")
    print("Steady-state shares", market.shares().round(3), sep="\n", end="\n\n")
    for run in "short", "long":
        print(
            f"Elasticities in the {run} run", market.elasticities(run)["mean"].unstack().round(2), sep="\n", end="\n\n"
        )
    eb.plot.curves(market.price_path("sunshine", 0.75, lasting=2, periods=7)).savefig("inertia-path.png", dpi=110)


if __name__ == "__main__":
    main()
