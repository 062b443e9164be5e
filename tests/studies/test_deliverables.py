"""MaxDiff's scores, anchors, counts and reach; Sawtooth's figures; and the search for interactions."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, softmax

import econbayes as eb
from econbayes.cli import main


def test_anchored_scores_recover_the_share_who_would_buy(maxdiff, maxdiff_files):
    anchored = eb.item_scores(maxdiff, anchored=True, population="sample")
    np.testing.assert_array_less(
        abs(anchored["mean"] - 100 * expit(maxdiff_files[2]).mean(axis=0)), 3.5 * anchored["sd"]
    )
    assert (scores := eb.item_scores(maxdiff)).index.tolist() == list("abcdefgh")
    assert scores["mean"].sum() == pytest.approx(100)


def test_counts_leave_out_the_anchors(maxdiff, maxdiff_files):
    plain = eb.read.best_worst(
        *maxdiff_files[:2], coded="position", best="best", worst="worst", levels=list("abcdefgh")
    )
    assert eb.check_design("item", maxdiff.model.choices).levels.equals(eb.check_design("item", plain).levels)


@pytest.mark.parametrize("reach", ["threshold", "first_choice", "probability"])
def test_turf_equals_enumeration(maxdiff, reach):
    coef = maxdiff.unit_posterior["coef"].values.reshape(-1, 150, 8)
    coef = coef[np.arange(400) * len(coef) // 400].astype(float)
    utility = np.concatenate([0 * coef[..., :1], coef[..., 1:]], axis=2)
    values = {"threshold": utility > coef[..., :1], "first_choice": np.eye(8)[utility.argmax(axis=2)]}
    values = values.get(reach, softmax(utility, axis=2))
    bundles = [one for one in itertools.combinations(range(8), 3) if 1 in one and not {6, 7} <= set(one)]
    reached = np.array([np.minimum(values[..., one].sum(axis=2), 1).mean(axis=1) for one in bundles])
    order = np.argsort(-reached[:, :200].mean(axis=1))[:4]
    table = eb.turf(maxdiff, 3, reach=reach, include="b", prohibit=[["g", "h"]], top=4, population="sample")
    assert [set(row) for row in table.iloc[:, :3].values] == [{"abcdefgh"[k] for k in bundles[at]} for at in order]
    np.testing.assert_allclose(table["mean"], reached[order, 200:].mean(axis=1), atol=1e-6)
    wins = (is_best := reached[:, 200:] >= reached[:, 200:].max(axis=0) - 1e-9) / is_best.sum(axis=0)
    np.testing.assert_allclose(table["chance_best"], wins.mean(axis=1)[order], atol=0.006)


def test_sawtooths_figures_start_from_the_posterior_means(study):
    worths = eb.part_worths(study, "centred", units=True).iloc[:, :-1]
    ranges = worths.T.groupby("attribute", sort=False).agg(np.ptp).T
    theirs = eb.importances(study, method="sawtooth", population="sample")["mean"]
    np.testing.assert_allclose(theirs, ranges.div(ranges.sum(axis=1), axis=0).mean(), atol=1e-5)
    assert theirs["wifi"] < eb.importances(study)["mean"]["wifi"]
    differences = eb.part_worths(study, "scaled", method="sawtooth", units=True).iloc[:, :-1]
    np.testing.assert_allclose(differences, 100 * worths.div(ranges.mean(axis=1), axis=0), atol=1e-3)


def test_the_search_ranks_the_true_interaction_first(study):
    table = eb.search_interactions(study, last=4, most=1)
    assert (table.index[0], len(table), table["terms"].iloc[0]) == ("brand:size", 6, 4)
    assert table["p_value"].iloc[0] < 0.001 < table["p_value"].iloc[1]
    assert table["difference"].iloc[0] > 0
    assert table["difference"].notna().sum() == 1


def test_the_commands_of_a_maxdiff(maxdiff, tmp_path, capsys):
    maxdiff.save(fit := str(tmp_path / "fit.nc"))
    assert main(["design-best-worst", "7", "--shown=3", "--versions=2", f"--out={tmp_path / 'design.csv'}"]) == 0
    assert main(["turf", fit, "--size=2", "--prohibit=g|h"]) == 0
    assert main(["preferences", fit, "--show=anchored-scores", "--method=sawtooth"]) == 0
    assert (
        main(
            [
                "plan",
                str(tmp_path / "design.csv"),
                "400",
                "--difference=0.3",
                "--between",
                "item=1",
                "item=2",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("D-efficiency is 100.0%", "All 27 bundles", "That difference needs"))
