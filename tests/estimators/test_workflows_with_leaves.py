"""Models with local terms in the workflows that start from a fit, and on each kind of input."""

import copy
from contextlib import nullcontext
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from local_problems import (
    NOISE_STD,
    create_daily_table,
    fit_on_leaves,
    force_leaves,
    get_regressor_with_leaves,
)
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import binom

from kernpress import (
    KernelClassifier,
    KernelRegressor,
    certify,
    certify_holdout,
    compress,
    load,
    save,
)
from kernpress.backends.cuda.rows import CudaRows
from kernpress.backends.local import LocalRows
from reference import rmse

X, y, TRUE_VALUES = create_daily_table(2000)
X_TEST, Y_TEST, EXPECTED = create_daily_table(2000, seed=1)
# Without the daily effects, the error is about 1. The means of their cells of 5.6 rows have 0.24.
MAX_RMSE = 0.4


def convert_to_array(table):
    days = (table["date"] - pd.Timestamp("2024-02-01")).dt.days
    return np.column_stack([table["load"], table["route"].cat.codes, days])


def test_the_noise_variance_excludes_what_the_leaves_explain(tmp_path):
    model = get_regressor_with_leaves()
    assert model.noise_variance_ == pytest.approx(NOISE_STD**2, rel=0.2)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").noise_variance_ == model.noise_variance_
    with pytest.raises(AttributeError, match="leaves has no marginal likelihood"):
        _ = model.log_marginal_likelihood_value_


def test_partial_fit_keeps_the_leaves_and_the_calibration():
    original = get_regressor_with_leaves()
    model, (X_new, y_new, _) = copy.deepcopy(original), create_daily_table(4500, seed=2)
    for start in range(0, 4500, 250):
        model.partial_fit(X_new[start : start + 250], y_new[start : start + 250])
    assert model.report_.leaf_row_fraction == pytest.approx(0.5)
    assert rmse(model.predict(X_TEST), EXPECTED) < 1.1 * rmse(original.predict(X_TEST), EXPECTED)
    assert model.signal_variance_ == pytest.approx(original.signal_variance_, rel=0.1)
    low, high = model.predict_interval(X_TEST, 0.9).T
    # Half of the margin is for the test rows, and half for the calibration rows.
    least, most = binom.interval(0.9999, len(Y_TEST) // 2, 0.9)
    assert least <= np.sum((low <= Y_TEST) & (high >= Y_TEST)) / 2 <= most


def test_partial_fit_moves_the_landmark_part():
    model, (X_new, y_new, _) = (
        copy.deepcopy(get_regressor_with_leaves()),
        create_daily_table(seed=2),
    )
    before = model.predict(X_TEST)
    shift = np.mean(model.partial_fit(X_new, y_new + 1).predict(X_TEST) - before)
    assert shift == pytest.approx(0.5, abs=0.05)


def test_a_certified_model_has_leaves_and_a_valid_bound():
    with force_leaves():
        certificate = certify(KernelRegressor(random_state=0), X, y, y_range=(-8, 8))
    model = certificate.model
    assert model.evidence_.method == "split"
    assert rmse(model.predict(X_TEST), EXPECTED) < MAX_RMSE
    assert rmse(model.predict(X_TEST), Y_TEST) ** 2 < certificate.risk_bound
    holdout = certify_holdout(model, X_TEST, Y_TEST, y_range=(-8, 8))
    assert_allclose(holdout.model.predict(X_TEST), model.predict(X_TEST))
    with pytest.raises(ValueError, match='uncertainty=True or n_components="all"'):
        model.partial_fit(X_TEST, Y_TEST)


def test_a_memory_map_fits_its_leaves_on_the_tuning_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("kernpress.fitting.training_data.MAX_TUNING_ROWS", 1600)
    np.save(tmp_path / "X.npy", convert_to_array(X).astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = fit_on_leaves(KernelRegressor(random_state=0), mapped, y)
    assert model.report_.leaf_row_fraction == 0.8
    assert rmse(model.predict(mapped), TRUE_VALUES) < MAX_RMSE


def test_a_dask_array_fits_its_leaves_on_the_tuning_sample(monkeypatch):
    monkeypatch.setattr("kernpress.fitting.chunk_sample.MAX_SAMPLE_ROWS", 1600)
    monkeypatch.setattr("kernpress.fitting.chunk_sample.MIN_SAMPLE_ROWS", 1600)
    monkeypatch.setattr("kernpress.fitting.chunk_sample.MAX_AUTO_LANDMARKS", 64)
    chunks, queries = (da.from_array(convert_to_array(each), (700, 3)) for each in (X, X_TEST))
    with dask.config.set(scheduler="synchronous"):
        model = fit_on_leaves(KernelRegressor(random_state=0), chunks, da.from_array(y, 700))
        assert rmse(model.predict(queries).compute(), EXPECTED) < MAX_RMSE
    assert model.report_.leaf_row_fraction == pytest.approx(0.8, abs=0.05)


def test_gpu_rows_are_fitted_and_predicted_with_leaves(monkeypatch):
    # The core runs the passes, which the tests of the back end compare with the GPU's.
    monkeypatch.delattr(CudaRows, "passes")
    monkeypatch.setattr(CudaRows, "entry_cost", LocalRows.entry_cost)
    monkeypatch.setattr("kernpress.model.model.on_gpu", mock.MagicMock())
    monkeypatch.setattr(
        "kernpress.fitting.training_data.fitting_on_gpu",
        lambda rows, _: nullcontext(CudaRows.of(rows)),
    )
    model = fit_on_leaves(KernelRegressor(device="cuda", random_state=0), X, y)
    assert rmse(model.predict(X_TEST), EXPECTED) < MAX_RMSE


def test_narrow_sparse_rows_have_leaves_in_grouped_validation():
    rows, queries = (sparse.csr_array(convert_to_array(each)) for each in (X, X_TEST))
    model = fit_on_leaves(KernelRegressor(random_state=0), rows, y, groups=np.arange(len(y)) // 4)
    assert rmse(model.predict(queries), EXPECTED) < MAX_RMSE
    assert_allclose(model.predict(queries), model.predict(queries.toarray()))


def test_each_poisson_output_has_its_own_leaves():
    counts = np.random.default_rng(0).poisson(np.exp(3 + np.outer(TRUE_VALUES, [0.5, -0.5])))
    model = fit_on_leaves(KernelRegressor(loss="poisson", random_state=0), X, counts)
    for scores in ((np.log(model.predict(X_TEST)) - 3) / [0.5, -0.5]).T:
        assert rmse(scores, EXPECTED) < 1.25 * MAX_RMSE


def test_a_multilabel_classifier_has_leaves():
    model = fit_on_leaves(KernelClassifier(random_state=0), X, np.column_stack([y > 0, y > 1]) * 1)
    # The load alone would classify 75% and 80% of the noiseless values.
    assert np.mean(model.predict(X_TEST) == np.column_stack([EXPECTED > 0, EXPECTED > 1])) > 0.85


def create_payday_table(row_count, seed):
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1400, size=row_count), "D")
    table = pd.DataFrame({"load": rng.normal(size=row_count), "date": dates})
    expected = table["load"].to_numpy() + 3 * dates.day.isin([1, 15, 16])
    return table, expected + NOISE_STD * rng.normal(size=row_count), expected


def test_calendar_terms_in_the_kernel_survive_every_workflow():
    table, target, _ = create_payday_table(600, 0)
    queries, _, expected = create_payday_table(1000, 1)
    model = KernelRegressor(random_state=0).fit(table, target)
    assert "calendar" in {feature.kind for feature in model.kernel_.features}
    derived = {
        "kernel_": KernelRegressor(model.kernel_).fit(table, target),
        "compress": compress(model, table, target, tol=0.05),
        "certify": certify(KernelRegressor(random_state=0), table, target).model,
        "partial_fit": model.partial_fit(*create_payday_table(100, 2)[:2]),
    }
    # Without the paydays, the error is 0.9.
    for name, each in derived.items():
        assert rmse(each.predict(queries), expected) < MAX_RMSE, name
