"""Array forms, frames, invalid input and aliasing."""

import os
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import kernpress
import problems
from kernpress import KernelRegressor, gram
from reference import kernel_matrix, rmse

X, y, X_test, _ = problems.sample_noisy_target(120, d=3)
COLUMNS = ["height", "width", "mass"]


def create_regressor(**params):
    defaults = {"kernel": "rbf", "gamma": 0.5, "alpha": 0.1, "n_components": 30, "random_state": 0}
    return KernelRegressor(**defaults | params)


def assert_mentions(error, *words):
    for word in words:
        assert re.search(rf"(?<![\w.]){re.escape(word)}(?!\w)", str(error.value)), word


def replace_entry(array, value):
    array = array.copy()
    array.flat[-2] = value
    return array


def create_frame(library, array):
    module = pytest.importorskip(library)
    if array.ndim == 1:
        return module.Series(array)
    return module.DataFrame(dict(zip(COLUMNS, array.T, strict=True)))


def create_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


FORMS = {
    "list": lambda a: a.tolist(),
    "int64": lambda a: a.astype(np.int64),
    "uint8": lambda a: a.astype(np.uint8),
    "float16": lambda a: a.astype(np.float16),
    "float32": lambda a: a.astype(np.float32),
    "object": lambda a: a.astype(object),
    "fortran": np.asfortranarray,
    "strided rows": lambda a: a.repeat(2, axis=0)[::2],
    "strided columns": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": create_unaligned,
    "pandas": lambda a: create_frame("pandas", a),
    "pandas Int64": lambda a: create_frame("pandas", a).astype("Int64"),
    "pandas Float64": lambda a: create_frame("pandas", a).astype("Float64"),
    "polars": lambda a: create_frame("polars", a),
}


def assert_form_gives_same_results(convert, X, y, w):
    expected = create_regressor().fit(X, y, w).predict(X)
    model = create_regressor().fit(convert(X), convert(y), convert(w))
    assert_allclose(model.predict(convert(X)), expected, rtol=0, atol=1e-9)
    assert_allclose(gram(convert(X), convert(X[:7])), kernel_matrix(X, X[:7]), rtol=0, atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
def test_every_array_form_gives_the_same_results(form):
    # Small whole numbers, which every form holds exactly.
    w = 1.0 + np.arange(len(X)) % 3
    assert_form_gives_same_results(FORMS[form], np.round(3 * X + 3), np.round(4 * y), w)


def test_booleans_are_numbers():
    bits = np.random.default_rng(0).integers(2, size=(120, 9)).astype(float)
    assert_form_gives_same_results(lambda a: a.astype(bool), bits[:, 2:], bits[:, 0], bits[:, 1])


def test_a_read_only_memory_map_is_accepted(tmp_path):
    def create_memory_map(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    assert_form_gives_same_results(create_memory_map, X, y, problems.draw_weights(len(X)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_input_is_not_copied(dtype):
    X = np.random.default_rng(0).random((50_000, 100), dtype=dtype)
    model = create_regressor(gamma=0.01)
    tracemalloc.start()
    try:
        model.fit(X, X[:, 0]).predict(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("library", ["pandas", "polars"])
class TestFrames:
    def test_names_are_recorded(self, library):
        assert (
            list(create_regressor().fit(create_frame(library, X), y).feature_names_in_) == COLUMNS
        )

    @pytest.mark.parametrize(
        "column",
        [
            np.resize(["red", "green"], 120),
            np.arange(120).astype("datetime64[D]").astype("datetime64[ns]"),
            replace_entry(X[:, 1], np.nan),
            [*X[1:, 1].tolist(), None],
        ],
        ids=["text", "date", "nan", "null"],
    )
    def test_unusable_column_is_named(self, library, column):
        columns = {"height": X[:, 0], "width": column, "mass": X[:, 2]}
        invalid = pytest.importorskip(library).DataFrame(columns)
        with pytest.raises(ValueError, match="width"):
            kernpress.LeverageNystroem().fit(invalid)
        model = kernpress.LeverageNystroem(n_components=30).fit(create_frame(library, X))
        with pytest.raises(ValueError, match="width"):
            model.transform(invalid)

    def test_reordered_columns_are_matched_by_name(self, library):
        frame = create_frame(library, X)
        model = create_regressor().fit(frame, y)
        assert_array_equal(model.predict(frame[["mass", "height", "width"]]), model.predict(frame))


def test_missing_value_in_a_nullable_column_is_named():
    invalid = create_frame("pandas", np.round(X)).astype("Int64")
    invalid.loc[5, "width"] = None
    with pytest.raises(ValueError, match="width"):
        gram(invalid)


# Each with the words that its message must hold, besides the argument's name.
INVALID_KERNEL_PARAMS = [
    ({"kernel": "gaussian"}, ["gaussian", "rbf"]),
    ({"gamma": -1.0}, ["-1.0"]),
    ({"gamma": 0.0}, []),
    ({"gamma": np.nan}, []),
    ({"gamma": np.inf}, []),
    ({"gamma": "wide"}, []),
    ({"gamma": [1.0, 1.0]}, ["2", "3"]),
    ({"gamma": [1.0, -2.5, 1.0]}, []),
    ({"degree": -1, "kernel": "polynomial"}, ["-1"]),
    ({"degree": 2.5, "kernel": "multinomial"}, ["2.5"]),
    ({"coef0": np.nan, "kernel": "polynomial"}, []),
    ({"depth": -1, "kernel": "ntk"}, ["-1"]),
    ({"precision": "float16"}, ["float16"]),
    ({"n_jobs": 0}, []),
]
INVALID_FIT_PARAMS = [
    ({"alpha": -0.5}, ["-0.5"]),
    ({"alpha": np.nan}, []),
    ({"n_components": 0}, []),
    ({"n_components": 2.5}, ["2.5"]),
    ({"landmarks": "kmeans"}, ["kmeans"]),
    ({"landmarks": np.ones((30, 4))}, ["4", "3"]),
    ({"landmarks": replace_entry(X[:30], np.nan)}, []),
    ({"y_range": (2, 1)}, []),
    ({"y_range": (0, 1, 2)}, []),
    ({"y_range": (0, np.nan)}, []),
    ({"tol": -1.0}, []),
    ({"max_iter": 0}, []),
]
INVALID_DATA = [
    ({"X": replace_entry(X, np.inf)}, []),
    ({"y": replace_entry(y, np.nan)}, []),
    ({"y": replace_entry(y, -np.inf)}, []),
    ({"y": y[:-1]}, ["119", "120"]),
    ({"sample_weight": replace_entry(np.ones(120), -2.5)}, ["-2.5"]),
    ({"sample_weight": replace_entry(np.ones(120), np.nan)}, []),
    ({"sample_weight": np.ones(7)}, ["7", "120"]),
    ({"sample_weight": np.zeros(120)}, []),
]


def get_first_key(value):
    return next(iter(value)) if isinstance(value, dict) else ""


def assert_rejected_and_model_unchanged(params, data, error_type=ValueError):
    model = create_regressor().fit(X[:, :2], y)
    before = model.predict(X_test[:, :2])
    with pytest.raises(error_type) as error:
        model.set_params(**params).fit(**{"X": X, "y": y} | data)
    assert model.n_features_in_ == 2
    # n_jobs is the one parameter that predict reads.
    assert_array_equal(model.set_params(n_jobs=None).predict(X_test[:, :2]), before)
    return error


@pytest.mark.parametrize(
    ("params", "words"), INVALID_KERNEL_PARAMS + INVALID_FIT_PARAMS, ids=get_first_key
)
def test_an_invalid_parameter_is_named(params, words):
    assert_mentions(assert_rejected_and_model_unchanged(params, {}), get_first_key(params), *words)


@pytest.mark.parametrize(("data", "words"), INVALID_DATA, ids=get_first_key)
def test_invalid_data_is_named(data, words):
    assert_mentions(assert_rejected_and_model_unchanged({}, data), get_first_key(data), *words)


def test_two_alphas_for_three_targets_are_refused():
    error = assert_rejected_and_model_unchanged(
        {"alpha": [1.0, 1.0]}, {"y": problems.create_outputs(X, y, 3)}
    )
    assert_mentions(error, "alpha", "2", "3")


def test_a_size_beyond_memory_is_refused_with_the_bytes_needed():
    s = 500_000
    X, y, _, _ = problems.sample_noisy_target(s + 1, d=3)
    error = assert_rejected_and_model_unchanged({"n_components": s}, {"X": X, "y": y}, MemoryError)
    assert_mentions(error, "n_components", "bytes")
    numbers = re.findall(r"\d[\d,]*(?:\.\d+)?(?:e\+?\d+)?", str(error.value))
    numbers = [float(number.replace(",", "")) for number in numbers]
    assert any(number >= 4 * s**2 for number in numbers), "the bytes needed"
    assert any(1000 < number < s for number in numbers), "the largest size that fits"


@pytest.mark.parametrize(("params", "words"), INVALID_KERNEL_PARAMS, ids=get_first_key)
def test_gram_names_an_invalid_parameter(params, words):
    with pytest.raises(ValueError) as error:
        gram(X, **params)
    assert_mentions(error, get_first_key(params), *words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((replace_entry(X, np.nan), X), ["X"]),
        ((X, replace_entry(X, np.inf)), ["Z"]),
        ((X, X[:, :2]), ["Z", "2", "3"]),
    ],
)
def test_gram_names_invalid_data(arguments, words):
    with pytest.raises(ValueError) as error:
        gram(*arguments)
    assert_mentions(error, *words)


@pytest.mark.parametrize(
    ("invalid", "words"), [(replace_entry(X, np.inf), ["X"]), (X[:, :2], ["X", "2", "3"])]
)
def test_predict_names_invalid_data(invalid, words):
    model = create_regressor().fit(X, y)
    with pytest.raises(ValueError) as error:
        model.predict(invalid)
    assert_mentions(error, *words)


def test_failed_first_fit_leaves_the_model_unfitted():
    model = create_regressor(gamma=[1.0, 1.0])
    with pytest.raises(ValueError, match="gamma"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("landmarks", ["sampled", "every row", "given"])
def test_model_and_caller_share_no_array(landmarks):
    data = {"X": X.copy(), "y": y.copy(), "sample_weight": 1 + problems.draw_weights(len(X))}
    params = {"gamma": np.array([0.5, 1.0, 2.0]), "y_range": np.array([1.5, 3.0])}
    if landmarks == "given":
        params["landmarks"] = X[:30].copy()
    arrays = [*data.values(), *params.values()]
    originals = [array.copy() for array in arrays]
    model = create_regressor(n_components=120 if landmarks == "every row" else 30, **params).fit(
        **data
    )
    before = model.predict(X_test)
    for array, original in zip(arrays, originals, strict=True):
        assert_array_equal(array, original)
        assert array.flags.writeable
        array[:] = 7
    assert_array_equal(model.predict(X_test), before)


@pytest.mark.parametrize("kernel", ["polynomial", "ntk"])
def test_set_params_takes_effect_at_the_next_fit(kernel):
    model = create_regressor(kernel=kernel).fit(X, y)
    before = model.predict(X_test)
    model.set_params(kernel="laplacian", gamma=9.0, degree=5, coef0=0.1, depth=4)
    model.set_params(y_range=(0, 1), fit_intercept=False, precision="float32")
    assert_array_equal(model.predict(X_test), before)


def test_predict_leaves_the_model_untouched():
    model = create_regressor().fit(X, y)
    before = pickle.dumps(model)
    model.predict(X_test)
    assert pickle.dumps(model) == before


def test_more_kernel_entries_than_32_bits_can_index():
    n, s = 2**22 + 5000, 512
    X = np.linspace(0, 400, n)[:, None]
    y = np.sin(X[:, 0])
    # Only the last rows reach the last landmarks, so a wrapped index would leave those unfitted.
    landmarks = np.linspace(0, 400, s)[:, None]
    model = create_regressor(gamma=1.0, landmarks=landmarks, n_components=s).fit(X, y)
    assert rmse(model.predict(X)[-5000:], y[-5000:]) < 0.05


@pytest.mark.skipif(
    not os.environ.get("KERNPRESS_LARGE_TESTS"),
    reason="maps a sparse 8 GiB file; set KERNPRESS_LARGE_TESTS=1",
)
def test_more_input_entries_than_32_bits_can_index(tmp_path):
    n, d = 2**22 + 10, 512
    X = np.memmap(tmp_path / "X", dtype=np.float32, mode="w+", shape=(n, d))
    y = np.zeros(n)
    X[-10:], y[-10:] = np.eye(10, d), np.arange(10)
    model = create_regressor(alpha=1e-6, landmarks=X[-11:], n_components=11).fit(X, y)
    assert_allclose(model.predict(X)[-11:], y[-11:], atol=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, **parameters: KernelRegressor("linear", **parameters).fit(X, y),
        lambda X, y, **parameters: KernelRegressor("precomputed", **parameters).fit(X @ X.T, y),
        lambda X, y, **parameters: KernelRegressor(lambda A, B: A @ B.T, **parameters).fit(X, y),
        lambda X, y, **parameters: kernpress.LeverageNystroem("linear", **parameters).fit(X),
        lambda X, y, **parameters: kernpress.LeverageNystroem(
            "linear", kernel_params=parameters
        ).fit(X),
        lambda X, y, **parameters: kernpress.gram(X, kernel="linear", **parameters),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_gamma_that_has_no_effect_warns(call):
    X, y, _, _ = problems.sample_wave(30)
    call(X, y)
    with pytest.warns(UserWarning, match="gamma has no effect"):
        call(X, y, gamma=0.5)


@pytest.mark.parametrize("names", [["a", "b", "c"], [2019, 2020, 2021]])
@pytest.mark.parametrize(
    "call",
    [
        lambda X, Z: create_regressor(landmarks=Z).fit(X, y),
        lambda X, Z: kernpress.LeverageNystroem(landmarks=Z).fit(X),
        lambda X, Z: kernpress.NormConstrainedRegressor(norm_bound=1, landmarks=Z).fit(X, y),
        kernpress.gram,
    ],
)
def test_landmarks_with_reordered_columns_are_refused(call, names):
    frame = pd.DataFrame(X, columns=names)
    call(frame, frame[:9])
    with pytest.raises(ValueError, match="X's columns in X's order"):
        call(frame, frame.iloc[:9, ::-1])


@pytest.mark.parametrize("row", [0, 5])
def test_a_missing_entry_in_a_column_of_arrays_is_a_row_of_missing_values(row):
    cells = X.tolist()
    cells[row] = None
    frame, with_nan = pl.DataFrame({"embedding": cells}), X.copy()
    with_nan[row] = np.nan
    expected = create_regressor().fit(with_nan, y).predict(with_nan)
    np.testing.assert_array_equal(create_regressor().fit(frame, y).predict(frame), expected)
