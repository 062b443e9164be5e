import pytest

import econbayes as eb

import support

FRAME = support.outcomes().assign(g=lambda f: f["g"].replace({"a": "0", "b": "<i>|50%_a&b", "c": "\\input{x}"}))


@pytest.fixture(scope="module")
def fits():
    models = {
        "OLS": eb.Regression("y ~ w + g", FRAME),
        "IV": eb.IV("y ~ [w ~ x]", FRAME),
        "$Probit": eb.Probit("probit ~ x", FRAME),
    }
    return {name: model.fit(seed=1) for name, model in models.items()}


def test_terms_line_up_across_models(fits):
    frame = eb.table(fits | {"effects": eb.margins(fits["$Probit"])}, digits=3).frame
    at, own = frame.index.get_loc("w"), fits["IV"].summary().loc["coef[y~w]"]
    assert frame["IV"].iloc[at : at + 2].tolist() == [f"{own['mean']:.3f}", f"({own['sd']:.3f})"]
    assert (frame.loc["x"] != "").tolist() == [False, False, True, True]
    assert frame.index.get_loc("x") < frame.index.get_loc("sigma")
    assert frame.loc["Observations"].tolist() == ["400"] * 3 + [""]


def test_labels_stay_text_in_every_format(fits):
    table = eb.table(fits, statistic="interval")
    assert "g: <i>|50%_a&b" in repr(table)
    assert "g: &lt;i&gt;|50%_a&amp;b" in table.html()
    assert r"g: \<i\>\|50%\_a\&b" in table.markdown()
    latex = table.latex()
    assert r"g: \textless{}i\textgreater{}\textbar{}50\%\_a\&b" in latex
    assert (r"\input" in latex, r"\$Probit" in latex, "95\\%" in latex, latex.count("rule")) == (False, True, True, 4)
    assert {line.count(" & ") for line in latex.splitlines() if line.endswith("\\\\")} == {3}


def test_a_table_picks_terms_flags_a_bad_run_and_replaces_only_a_table(fits, tmp_path):
    with pytest.warns(eb.ConvergenceWarning):
        table = eb.table([fits["OLS"], fits["OLS"].model.fit(draws=10)], terms={"w": "Wealth"})
    assert (table.frame.index[0], table.frame.loc["Warning"].tolist()) == ("Wealth", ["", "NOT CONVERGED"])
    for _ in range(2):
        table.save(tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text("\\documentclass{article} Posterior means, with sds")
    with pytest.raises(eb.DataError, match="not overwritten"):
        table.save(tmp_path / "paper.tex")


def test_rows_have_readable_labels_medians_derived_quantities_and_a_caption(tmp_path):
    frame = support.table()
    fits = [eb.Regression(formula, frame).fit(seed=1) for formula in ("y ~ x * g + I(x**2)", "y ~ z")]

    def doubled(posterior):
        return 2 * posterior["coef"].sel(term="x")

    table = eb.table(fits, estimate="median", labels={"x": "Price"}, derived={"Twice": doubled}, caption="R&D <costs>")
    assert all(
        label in table.text() for label in ("g: b", "Price × g: c", "Price²", "Posterior medians", "R&D <costs>")
    )
    assert table.frame.loc["Twice"].tolist() == [f"{float(doubled(fits[0].posterior).median()):.2f}", ""]
    assert r"\caption{R\&D \textless{}costs" in table.latex()
    assert "<caption>R&amp;D &lt;costs&gt;" in table.html()
    for name in ["table.tex", "table.md", "table.html", "table.txt"] * 2:
        table.save(tmp_path / name)
    with pytest.raises(eb.ModelError, match="No fit has what the row 'Twice'"):
        eb.table(fits[1], derived={"Twice": doubled})
