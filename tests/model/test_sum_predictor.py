"""The fused prediction loops of sum kernels, against dense formulas."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sums import TERMS, bent, codes, cycle, formula, levels, missing, plain, straight, table

from kernpress import KernelRegressor, compress
from kernpress.backends.records import Landmarks
from kernpress.fitting import precision as precision_module
from kernpress.model.kernel import Sum, Term
from kernpress.model.maps import create_identity, create_level_indicator
from kernpress.model.predictor import create_predictor, is_fusable
from reference import sum_matrix

X, Z = table(103), np.vstack([table(150, seed=1), table(103)[:9]])
FEATURES = (plain, bent, missing, straight, *cycle, *levels, create_level_indicator(3, 1))
# Column 4 has NaN, which equals nothing.
CATEGORICAL = formula("categorical", codes, create_identity(4), levels[1])
FACTORS = {
    **{
        name: (formula(name, *FEATURES),)
        for name in ("rbf", "matern12", "matern32", "matern52", "laplacian", "linear")
    },
    "categories": (CATEGORICAL,),
    "random effect": (formula("categorical", create_identity(4)),),
    "laplacian product": (
        formula("laplacian", *FEATURES),
        CATEGORICAL,
        formula("laplacian", plain, levels[0]),
    ),
    "rbf product": (CATEGORICAL, formula("rbf", *FEATURES), formula("rbf", *cycle)),
}
# A few hundred roundings, relative to the sum of the terms' magnitudes.
TOLERANCES = {"float64": 1e-13, "float32": 3e-5}


def create_kernel(name, gamma_scale=1.0):
    factors = tuple(replace(f, gamma=gamma_scale * f.gamma) for f in FACTORS[name])
    return Sum((Term(0.7, factors),))


def assert_matches_reference(kernel, points, landmarks, precision, outputs=2, y_scale=1.0):
    coefficients = y_scale * np.random.default_rng(0).normal(size=(len(landmarks) + 1, outputs))
    predict = create_predictor(kernel, Landmarks(landmarks), coefficients, precision)
    scores, values = predict(points, 2), sum_matrix(points, landmarks, kernel)
    magnitudes = np.abs(values) @ np.abs(coefficients[:-1]) + y_scale
    errors = np.abs(scores - values @ coefficients[:-1] - coefficients[-1])
    assert (errors <= TOLERANCES[precision] * magnitudes).all()
    for rows in (slice(5, 6), slice(3, 100), slice(None, None, -1)):
        assert_array_equal(predict(points[rows], 1), scores[rows])


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("precision", TOLERANCES)
class TestEachBuild:
    # The larger scales move some, and then all, landmarks to the loops that take differences.
    @pytest.mark.parametrize("gamma_scale", [0.1, 20, 150, 1e4])
    @pytest.mark.parametrize("name", FACTORS)
    def test_fused_term_matches_reference_in_any_batch(self, name, gamma_scale, precision):
        kernel = create_kernel(name, gamma_scale)
        assert is_fusable(kernel.terms[0])
        assert_matches_reference(kernel, X, Z, precision)

    @pytest.mark.parametrize("outputs", [1, 40])
    def test_terms_that_cannot_be_fused_are_added(self, outputs, precision):
        assert 0 < sum(map(is_fusable, TERMS)) < len(TERMS)
        assert_matches_reference(Sum(TERMS), X, Z, precision, outputs)

    @pytest.mark.parametrize("name", ["matern52", "matern12", "laplacian"])
    def test_rows_at_every_distance_match_reference(self, name, precision):
        points = X.copy()
        points[:, 0] = np.geomspace(1, 1e4, len(X)) * (-1) ** np.arange(len(X))
        points[:2, 0] = 1e100, -1e100
        landmarks = np.vstack([Z, points[2:]])
        kernel = Sum((Term(1.0, (formula(name, plain, straight, *levels),)),))
        assert_matches_reference(kernel, points, landmarks, precision)

    @pytest.mark.parametrize("gamma_scale", [1, 100])
    @pytest.mark.parametrize("name", ["matern52", "matern12", "laplacian"])
    def test_columns_that_are_constant_for_most_landmarks_match(self, name, gamma_scale, precision):
        landmarks = table(1200)
        landmarks[100:, :2] = 0.5, np.nan
        factor = formula(name, plain, bent, missing, straight, *levels)
        kernel = Sum((Term(1.0, (replace(factor, gamma=gamma_scale * factor.gamma),)),))
        assert_matches_reference(kernel, np.vstack([X, landmarks[-9:]]), landmarks, precision)

    @pytest.mark.parametrize("y_scale", [1e-200, 1e200])
    def test_coefficients_may_exceed_the_range_of_float32(self, y_scale, precision):
        assert_matches_reference(create_kernel("laplacian"), X, Z, precision, y_scale=y_scale)

    def test_partial_sums_of_many_landmarks_are_added(self, precision):
        assert_matches_reference(create_kernel("matern52"), X[:13], table(2100), precision)


def test_missing_value_in_an_identity_feature_gives_nan():
    kernel = Sum((Term(1.0, (formula("laplacian", create_identity(1)),)),))
    predict = create_predictor(kernel, Landmarks(np.nan_to_num(Z)), np.ones((160, 2)), "float64")
    assert_array_equal(np.isnan(predict(X, 1)), np.isnan(X[:, [1, 1]]))


def test_prediction_restores_subnormal_arithmetic():
    create_predictor(create_kernel("rbf"), Landmarks(Z), np.ones((160, 1)), "float32")(X, 1)
    assert np.finfo(float).tiny / 4 > 0


def test_wrong_column_count_is_rejected():
    predict = create_predictor(create_kernel("rbf"), Landmarks(Z), np.ones((160, 1)), "float64")
    with pytest.raises(ValueError, match="landmarks' 5 columns, got 4"):
        predict(X[:, :4], 1)


class TestAutomaticPrecision:
    @pytest.fixture(autouse=True)
    def lower_landmark_threshold(self, monkeypatch):
        monkeypatch.setattr(precision_module, "MIN_FLOAT32_LANDMARKS", 100)

    @staticmethod
    def fit_model(**parameters):
        y = np.sin(X[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=len(X))
        return KernelRegressor(random_state=0, n_jobs=1, **parameters).fit(X, y), y

    def test_tuned_model_predicts_in_float32_until_its_coefficients_change(self):
        estimator, y = self.fit_model()
        assert estimator.model_.precision == "float32"
        expected = replace(estimator.model_, precision="float64").compute_scores(Z, 1)[:, 0]
        assert_allclose(estimator.predict(Z), expected, rtol=0, atol=1e-4 * np.ptp(expected))
        assert compress(estimator, X, y, n_components=8).model_.precision == "float64"
        assert estimator.partial_fit(Z[:1], [0.5]).model_.precision == "float64"

    @pytest.mark.parametrize(
        "parameters", [{"precision": "float64"}, {"alpha": 0.1}, {"uncertainty": True}], ids=str
    )
    def test_parameters_keep_float64(self, parameters):
        assert self.fit_model(**parameters)[0].model_.precision == "float64"

    def test_noise_free_fit_keeps_float64(self):
        points = np.random.default_rng(0).uniform(size=(150, 2))
        points[0, 1] = np.nan
        estimator = KernelRegressor(random_state=0, n_jobs=1).fit(points, np.sin(points[:, 0]))
        assert isinstance(estimator.model_.kernel, Sum)
        assert estimator.model_.precision == "float64"
