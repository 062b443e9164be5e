"""The regressors of the studies that have one observation a row."""

import numpy as np
import pandas as pd

TERMS = "age + income + treated"
NEW_ROWS = 10


def people(rng, count, far=False):
    """A symmetric column, a skewed one and a flag. With `far`, one income is a hundred times too large."""
    income = rng.lognormal(1, 0.7, count)
    income[0] *= 100 if far else 1
    return pd.DataFrame({"age": rng.normal(40, 10, count), "income": income, "treated": np.arange(count) % 3 == 0}) * 1


def index(frame, coef):
    return coef[0] + frame[["age", "income", "treated"]].to_numpy(float) @ coef[1:]


def with_controls(rng, frame, count, sd):
    """Further columns, as a frame, as terms, as their coefficients and as what they add to the index."""
    values, coef = rng.normal(size=(len(frame), count)), sd * np.resize([1, -0.5, 0, 0], count)
    names = [f"x{k}" for k in range(count)]
    return (
        frame.assign(**dict(zip(names, values.T, strict=True))),
        "".join(f" + {x}" for x in names),
        coef,
        values @ coef,
    )
