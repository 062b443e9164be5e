import pytest

import econbayes as eb

import support


@pytest.fixture(scope="session")
def awkward_fit():
    """Every kind of term, and labels that a page or a spreadsheet might run."""
    frame = support.panel(units=40)
    frame = frame.assign(
        id="=id" + frame["id"].astype(str),
        brand=frame["brand"].replace(
            {"a": "</script><script>document.title='ran'</script>", "b": "=SUM(A1)", "c": "50%_a&b"}
        ),
        size=(frame["x"] > 0) * 1,
        region=frame["id"].mod(2).map({0: "<b>north", 1: "+south"}),
    )
    formula = "brand + log(price) + x * size + price:income"
    model = eb.HierarchicalLogit(formula, support.choices(frame, outside="d"), signs={"log(price)": "-"})
    with pytest.warns(eb.ConvergenceWarning):
        return model.fit(seed=1, draws=100, warmup=100)
