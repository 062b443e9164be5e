import os

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import econbayes as eb

import support

pytestmark = pytest.mark.filterwarnings("ignore::econbayes.ConvergenceWarning", "ignore::econbayes.DataWarning")
FORMULA = "brand + poly(x, 2) + center(`price/€`)"


@pytest.fixture(scope="module")
def frame():
    frame = (
        support.panel(units=30).rename(columns={"price": "price/€"}).sample(frac=1, random_state=0, ignore_index=True)
    )
    frame.loc[0, "x"] = np.nan
    frame.index = "row " + frame.index.astype(str)
    return frame.assign(
        id="é" + frame["id"].astype(str),
        task=pd.Timestamp("2024-03-01") + pd.to_timedelta(frame["task"], "D"),
        brand=frame["brand"].replace({"b": "<script>", "c": "=SUM(A1)", "d": "50%_a&b"}),
        region=np.where(frame["id"] % 2, "north", "south"),
        secret="an unused column",
    )


@pytest.fixture(scope="module", params=["mixture", "pooled"])
def original(request, frame):
    choices = support.choices(frame, missing="drop")
    if request.param == "pooled":
        return eb.MultinomialLogit(FORMULA, choices).fit(seed=2**70)
    return eb.HierarchicalLogit(FORMULA, choices, 2, "income + region", common="poly(x, 2)").fit(
        draws=40, warmup=40, seed=1
    )


@pytest.fixture
def path(original, tmp_path):
    original.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_loaded_fit_is_the_saved_one(original, path):
    loaded = eb.load(path)
    assert repr(loaded) == repr(original)
    assert repr(loaded.model) == repr(original.model)
    assert loaded.to_datatree().equals(original.to_datatree())
    pd.testing.assert_frame_equal(loaded.predict(), original.predict())
    np.testing.assert_equal(loaded._state, original._state)
    assert b"an unused column" not in path.read_bytes()


def test_a_dropped_task_has_no_prediction(original, frame):
    pd.testing.assert_frame_equal(original.predict(frame), original.predict())
    assert original.predict()["mean"].isna().sum() == 4


def test_another_kind_of_file_is_not_overwritten(original, tmp_path):
    (tmp_path / "data.csv").write_text("a,b")
    with pytest.raises(eb.DataError, match="not overwritten"):
        original.save(tmp_path / "data.csv")


def test_a_loaded_model_refits_to_the_same_draws_and_saves_again(original, path):
    eb.load(path).save(path)
    first, second = (model.fit(draws=10, warmup=10, seed=3) for model in (original.model, eb.load(path).model))
    np.testing.assert_allclose(first.posterior["coef"], second.posterior["coef"], rtol=1e-4)


def test_the_fitted_coding_serves_some_levels_and_refuses_unseen_ones(original, frame, tmp_path):
    original.save(tmp_path / "bare.nc", data=False)
    loaded, some = eb.load(tmp_path / "bare.nc"), frame.dropna().query("brand == 'a' or brand == '=SUM(A1)'").iloc[:50]
    pd.testing.assert_frame_equal(loaded.predict(some), original.predict(some))
    with pytest.raises(eb.DataError, match="'brand' has the level 'new'"):
        loaded.predict(some.replace({"brand": {"a": "new"}}))
    with pytest.raises(eb.DataError, match="data=False"):
        loaded.predict()
    assert frame["x"].iloc[5].tobytes() not in (tmp_path / "bare.nc").read_bytes()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_a_clear_error(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(eb.DataError, match="fit.nc .* cut short"):
        eb.load(path)


def test_a_damaged_draw_is_noticed(original, path):
    value = original.posterior["coef"].values[0, 0, :1].tobytes()
    path.write_bytes(path.read_bytes().replace(value, bytes(len(value))))
    with pytest.raises(eb.DataError, match="damaged"):
        eb.load(path)


def test_an_edited_formula_runs_no_code(path, tmp_path):
    with h5py.File(path, "r+") as file:
        del file.attrs["econbayes_checksum"]
        file.attrs["econbayes_format"] = 1
        file.attrs["econbayes"] = file.attrs["econbayes"].replace(
            "brand + ", f"I(__import__('os').mkdir('{tmp_path}/ran')) + "
        )
    with pytest.raises(eb.ModelError, match="not allowed"):
        eb.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("ids", ["{}", "person {:03}"], ids=["numbers", "text"])
def test_a_zeroed_id_fails_the_checksum(ids, tmp_path):
    frame = support.panel(units=30).assign(id=lambda own: own["id"] + 7_000_001)
    support.fit(frame if ids == "{}" else frame.assign(id=frame["id"].map(ids.format))).save(path := tmp_path / "f.nc")
    wanted = np.int64([7_000_002, 7_000_003]).tobytes() if ids == "{}" else ids.format(7_000_002).encode()
    assert wanted in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(wanted, bytes(len(wanted))))
    with pytest.raises(eb.DataError, match="is damaged"):
        eb.load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as file:
        file.attrs["econbayes_format"] = 99
    with pytest.raises(eb.DataError, match="format 99.*Upgrade"):
        eb.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(original, path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(eb.DataError, match="No space left"):
        original.save(path, data=False)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["panel.h5", "panel.nc"])
def test_a_users_own_hdf5_file_is_never_replaced(fit, tmp_path, name):
    xr.Dataset({"prices": ("week", np.arange(5.0))}).to_netcdf(path := tmp_path / name, engine="h5netcdf")
    before = path.read_bytes()
    with pytest.raises(eb.DataError, match="is no saved fit"):
        fit.save(path)
    assert path.read_bytes() == before
