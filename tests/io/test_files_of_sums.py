"""Files whose kernel is a sum, whose landmarks have NaN, or whose parameter is a Kernel."""

import datetime
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sums import SUMS, clone_with_model, formula, smooth, table

import file_reader
from kernpress import KernelRegressor, load, save
from kernpress.data.columns import Columns
from kernpress.io import container, files
from kernpress.io.files import to_bytes
from kernpress.kernels import RBF, Categorical, Linear, Matern, Periodic, Tanimoto
from kernpress.model.coding.bits import BitWriter
from kernpress.model.coding.grid import Grid
from kernpress.model.kernel import Formula, Sum, Term
from kernpress.model.maps import (
    Feature,
    create_identity,
    create_level_indicator,
    create_warp,
    create_waves,
)

X, Z = table(50), table(20, seed=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def quantize_model(estimator, steps=(0.125, 0.125, 0.25, 1, 1)):
    model = estimator.model_
    estimator.model_ = model.with_grids(
        Grid.from_values(model.landmarks.points, np.array(steps, float)),
        Grid.from_values(model.coefficients, np.full(len(model.intercept), 2.0**-7)),
        model.intercept,
    )
    return estimator


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("kernel", SUMS.values(), ids=SUMS)
def test_a_saved_sum_loads_unchanged(kernel, coded, path):
    model = (
        quantize_model(clone_with_model(kernel, Z, 2)) if coded else clone_with_model(kernel, Z, 2)
    )
    save(model, path)
    assert ("code" in file_reader.read_contents(path)[1]) == coded
    expected = model.model_.compute_scores(X, 1)
    for restored in (load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.model_.compute_scores(X, 1), expected)
        assert_array_equal(np.isnan(restored.landmarks_), np.isnan(Z))
        assert len(restored.model_.kernel.features) == len(kernel.features)
        assert to_bytes(restored) == path.read_bytes()
    assert_allclose(file_reader.predict(path, X), expected, atol=1e-12 * np.abs(expected).max())


def test_a_grid_keeps_missing_values_and_level_codes():
    nan = np.nan
    values = np.array([[nan, nan, 7, 0.3, 4], [nan, 5, nan, nan, 99999], [nan, 5, -1, 0.8, 2]])
    grid = Grid.from_values(values, np.array([nan, 1, 1, 0, 1]))
    values[[0, 2], 3] = 0
    for each in (grid, pickle.loads(pickle.dumps(grid))):
        assert_array_equal(each.values(), values)


def test_a_grid_without_missing_values_stores_no_mask():
    """The step's two integers, the origin, and the flag of a constant column."""
    Grid.from_values(np.zeros((1000, 1)), np.ones(1)).write(writer := BitWriter())
    assert len(writer.finish()) == (6 + 3) + (6 + 1) + (6 + 1) + 1


def describe_wide_model(warps, levels):
    """Four factors on all features, with numbers of ten significant bits."""
    rng = np.random.default_rng(0)

    def round_to_ten_bits(values):
        fractions, exponents = np.frexp(values)
        return np.ldexp(np.round(fractions * 2**10), exponents - 10)

    def draw_increasing_values():
        return round_to_ten_bits(np.cumsum(rng.uniform(0.5, 1, 12)) - 4)

    features = [
        create_warp(j, draw_increasing_values(), draw_increasing_values(), 0.0)
        for j in range(warps)
    ]
    features += [create_level_indicator(warps + j // 28, j % 28) for j in range(levels)]
    factors = [
        Formula(
            "matern32",
            round_to_ten_bits(10 ** rng.uniform(-3, 0, len(features))),
            map=tuple(features),
        )
        for _ in range(4)
    ]
    kernel = Sum(tuple(Term(1.0, (factor,)) for factor in factors))
    return files.describe(clone_with_model(kernel, np.zeros((1, 30))))


def test_a_sum_costs_little_more_than_its_numbers():
    (small, _), (document, tensors) = describe_wide_model(2, 8), describe_wide_model(20, 280)
    assert document["model"] == small["model"]
    # Ten significant bits, a sign, and under a byte for the exponent and both codes' lengths.
    numbers = 4 * 300 + 20 * 25 + 280
    assert len(tensors["kernel"]) < numbers * (10 + 1 + 8) / 8


COLUMNS = Columns(5, tuple("abcde"), True)
LEARNED = replace(SUMS["many"], columns=COLUMNS)
WEEK = Periodic(period=datetime.timedelta(days=7))


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(),
        Matern(np.linspace(0.1, 1, 7), nu=1.5, columns=list(range(7))),
        2 * RBF(columns=["a"]) * WEEK + Linear(),
        (Tanimoto(columns=("a", 1)) + WEEK) * Categorical(0.5) * Periodic(np.timedelta64(1, "D")),
        LEARNED,
        LEARNED * WEEK + 0.1 * RBF(),
        smooth,
        Formula("rbf", np.array([0.5, 2.0])),
    ],
    ids=lambda kernel: repr(kernel)[:20],
)
def test_a_kernel_parameter_round_trips(kernel, path):
    model = clone_with_model(SUMS["many"], Z).set_params(kernel=kernel)
    save(model, path)
    found = load(path).kernel
    assert (type(found), repr(found)) == (type(kernel), repr(kernel))
    assert getattr(found, "columns", None) == getattr(kernel, "columns", None)
    assert to_bytes(load(path)) == path.read_bytes()


def test_the_models_own_kernel_is_stored_once(path):
    model = clone_with_model(SUMS["many"], Z)
    model.kernel = replace(model.model_.kernel, columns=model.model_.columns)
    save(model, path)
    document, tensors = file_reader.read_contents(path)
    assert document["parameters"]["kernel"] == {"kernel": "model", "columns": "model"}
    assert "parameters.kernel" not in tensors


def test_a_subclass_of_a_kernel_cannot_be_saved(path):
    class CustomRBF(RBF):
        pass

    with pytest.raises(TypeError, match="got CustomRBF.*use pickle"):
        save(clone_with_model(SUMS["one"], Z).set_params(kernel=CustomRBF() + RBF()), path)


@pytest.mark.parametrize(
    ("cv", "kept"), [(3, 3), (None, None), (KFold(), None), ([([0], [1])], None)]
)
def test_only_an_integer_cv_is_kept(cv, kept, monkeypatch):
    model = clone_with_model(SUMS["one"], Z)
    given = model.get_params() | {"cv": cv}
    monkeypatch.setattr(KernelRegressor, "get_params", lambda self, deep: given)
    assert files.describe(model)[0]["parameters"].get("cv") == kept


def assert_load_rejects(path, document, tensors, message):
    path.write_bytes(container.pack(document, tensors))
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        load(path)


def create_rbf_sum(*features):
    return Sum((Term(1.0, (formula("rbf", *features),)),))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (create_rbf_sum(create_warp(1, [0, 0], [0, 1], 0)), "increasing knots"),
        (create_rbf_sum(create_warp(1, [0, 2, 1], [0, 1, 2], 0)), "increasing knots"),
        (create_rbf_sum(create_warp(1, [0, 1e-300], [0, 1e300], 0)), "finite derivatives"),
        (create_rbf_sum(Feature("warp", 1, np.ones(3))), "at least 2 knots"),
        (create_rbf_sum(*create_waves(1, 0.0)), "period must be positive"),
        (create_rbf_sum(create_identity(5)), "columns must be .* from 0 to 4"),
        (create_rbf_sum(create_identity(-1)), "columns must be .* from 0 to 4"),
        (create_rbf_sum(create_identity(2)), "landmarks must be finite"),
        (create_rbf_sum(), "some features"),
        (Sum((Term(1.0, (replace(smooth, gamma=-smooth.gamma),)),)), "not negative"),
        (Sum((Term(np.nan, (smooth,)),)), "amplitude must be a finite"),
        (Sum((Term(-1.0, (smooth,)),)), "amplitude must be at least"),
        (Sum((Term(1.0, (RBF(),)),)), "unknown key|bits end"),
        (Sum(()), "number of terms"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_sum_is_refused(kernel, message, path):
    assert_load_rejects(path, *files.describe(clone_with_model(kernel, Z)), message)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("terms", [[1.0]], "number of factors"),
        ("terms", [[1.0, 1]], "from 0 to 0"),
        ("terms", [[1.0, -1]], "from 0 to 0"),
        ("terms", [[1.0, 0.5]], "from 0 to 0"),
        ("factors", [{"name": "precomputed"}], "must be a formula"),
        ("factors", [{"name": "cosine"}], "must be one of"),
        ("factors", [{"name": "ntk", "depth": 10**9}], "depth must be at most"),
        ("scale", 2, "unknown key"),
    ],
)
def test_an_invalid_structure_is_refused(key, value, message, path):
    document, tensors = files.describe(clone_with_model(SUMS["one"], Z))
    document["model"]["kernel"][key] = value
    assert_load_rejects(path, document, tensors, message)


def test_landmarks_may_hold_nan_only_in_a_sum_and_never_infinity(path):
    assert_load_rejects(
        path, *files.describe(clone_with_model(Formula("rbf", np.ones(5)), Z)), "must be finite"
    )
    infinite = np.where(np.isnan(Z), np.inf, Z)
    assert_load_rejects(
        path, *files.describe(clone_with_model(SUMS["one"], infinite)), "must be finite"
    )


def test_a_corrupt_sum_is_refused_or_still_a_model(path):
    rng = np.random.default_rng(2)
    document, tensors = files.describe(quantize_model(clone_with_model(SUMS["many"], Z)))
    outcomes = set()
    for _ in range(150):
        code = tensors["code"].copy()
        code[rng.integers(len(code))] = rng.integers(256)
        path.write_bytes(container.pack(document, {"code": code}))
        try:
            outcomes.add(bool(np.isfinite(load(path).model_.compute_scores(X, 1)).all()))
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
