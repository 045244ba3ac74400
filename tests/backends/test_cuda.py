"""`device="cuda"` through the public API. conftest.py repeats the estimators' tests with it."""

import contextlib
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import problems
from kernpress import KernelClassifier, KernelRegressor, compress, load, save
from kernpress.backends import extension
from kernpress.backends.cuda import gpu
from kernpress.model.kernel import Formula
from reference import rmse

X, y, X_TEST, y_TEST = problems.sample_noisy_target(3000)
FIXED = {"gamma": 0.5, "alpha": 0.1, "n_components": 100, "random_state": 0}
needs_gpu = pytest.mark.usefixtures("cupy")


def create_regressor(kernel="rbf", **params):
    return KernelRegressor(kernel, **FIXED | {"device": "cuda"} | params)


def run_without_gpu(code):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", f"import kernpress, numpy as np\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def pool(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    yield pool
    pool.set_limit(0)


@pytest.fixture
def many_rows(pool, monkeypatch):
    """80 MB of rows, with blocks that are small in comparison."""
    monkeypatch.setattr(gpu, "MAX_BLOCK_ROWS", 10_000)
    monkeypatch.setattr(gpu, "MAX_BLOCK_ENTRIES", 500_000)
    return problems.sample_noisy_target(500_000, d=20)[:2]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", extension.core.kernel_names)
def test_the_sources_compile(name, precision):
    """Needs CuPy and NVRTC, but no GPU."""
    pytest.importorskip("cupy", reason="needs CuPy")
    from cupy_backends.cuda.libs import nvrtc

    from kernpress.backends.cuda import programs

    macros = programs.create_macros(Formula(name, np.ones(5)), precision)
    macros += programs.choose_fused_layout(5, 2, precision).macros
    # CuPy adds the last two itself, but only once it has seen a GPU.
    options = (*programs.OPTIONS, "--device-as-default-execution-space", "-arch=sm_90")
    for part in ["points", "tiles", "fused", "buckets"] + ["tensor"] * (precision == "float32"):
        source = programs.build_source(part, programs.ANY_KERNEL if part == "buckets" else macros)
        program = nvrtc.createProgram(source, part, (), ())
        with contextlib.suppress(nvrtc.NVRTCError):
            nvrtc.compileProgram(program, options)
        assert nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
        nvrtc.destroyProgram(program)


def test_no_cupy_is_an_error(monkeypatch):
    fitted = create_regressor(device="cpu").fit(X, y)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"device='cuda'.*kernpress\[cuda\]"):
        create_regressor().fit(X, y)
    with pytest.raises(ImportError, match=r"set_params\(device='cpu'\)"):
        fitted.set_params(device="cuda").predict(X)
    with pytest.raises(ImportError, match="device='cuda'"):
        fitted.predict_gradient(X)
    with pytest.raises(ImportError, match="device='cuda'"):
        compress(fitted, X, y)


def test_no_gpu_is_an_error():
    pytest.importorskip("cupy", reason="needs CuPy")
    process = run_without_gpu("kernpress.KernelRegressor(device='cuda').fit([[0], [1]], [0, 1])")
    assert "RuntimeError: device='cuda' needs an NVIDIA GPU" in process.stderr


def test_a_gpu_that_cuda_13_dropped_is_refused_by_name(monkeypatch):
    fake = Mock()
    fake.cuda.runtime.getDeviceProperties.return_value = {"name": b"Tesla V100"}
    monkeypatch.setitem(sys.modules, "cupy", fake)
    for capability in ("75", "90", "120"):
        fake.cuda.Device().compute_capability = capability
        assert gpu.require_gpu() is fake
    fake.cuda.Device().compute_capability = "70"
    with pytest.raises(RuntimeError, match=r"7\.5 or more.*Tesla V100 has 7\.0.*device='cpu'"):
        create_regressor().fit(X, y)


@pytest.mark.parametrize(
    ("params", "rows", "message"),
    [
        ({"device": "gpu"}, X, "device must be one of 'cpu', 'cuda', got 'gpu'"),
        ({"kernel": "precomputed"}, np.eye(5), "device='cuda' needs a named kernel"),
        ({"kernel": lambda A, B: A @ B.T}, X, "device='cuda' needs a named kernel"),
        ({}, csr_array(X), r"X is sparse.*device='cpu'"),
    ],
)
def test_unsupported_inputs_are_rejected(params, rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_regressor(**params).fit(rows, y[: rows.shape[0]])


def test_dask_is_refused():
    arrays = pytest.importorskip("dask.array")
    with pytest.raises(ValueError, match="device='cuda' .* Dask"):
        create_regressor().fit(arrays.from_array(X), y)


def test_a_file_names_no_device(tmp_path):
    save(create_regressor(device="cpu").fit(X, y).set_params(device="cuda"), tmp_path / "model")
    assert load(tmp_path / "model").device == "cpu"


@needs_gpu
def test_a_model_moves_to_a_machine_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_regressor().fit(X, y)
    save(model, "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    np.save("X.npy", X_TEST)
    process = run_without_gpu(
        "import pickle, sys\n"
        "sys.modules['cupy'] = None\n"
        "pickled = pickle.load(open('pickle', 'rb')).set_params(device='cpu')\n"
        "models = kernpress.load('model'), pickled\n"
        "np.save('actual.npy', [model.predict(np.load('X.npy')) for model in models])"
    )
    assert process.returncode == 0, process.stderr
    assert_allclose(np.load("actual.npy"), [model.predict(X_TEST)] * 2, atol=1e-9)


@needs_gpu
@pytest.mark.parametrize(("n", "d"), [(400, 5), (6000, 5), (5000, 120)])
def test_self_tuning_is_as_accurate_as_on_the_cpu(n, d):
    X, y, X_test, _ = problems.sample_noisy_target(n, d)
    gpu, cpu = (KernelRegressor(random_state=0, device=on).fit(X, y) for on in ("cuda", "cpu"))
    # A fifth of the noise.
    assert rmse(gpu.predict(X_test), cpu.predict(X_test)) < 0.02


@needs_gpu
def test_a_learned_sum_with_missing_values_predicts_as_on_the_cpu():
    X, y, X_test, _ = problems.sample_noisy_target(3000)
    X[::9, 1], X_test[::7, :2] = np.nan, np.nan
    model = KernelRegressor(random_state=0, device="cuda").fit(X, y)
    actual = model.predict(X_test)
    assert_allclose(actual, model.set_params(device="cpu").predict(X_test), atol=1e-9)


@needs_gpu
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator_class", [KernelRegressor, KernelClassifier])
def test_estimator_checks(estimator_class):
    check_estimator(estimator_class("rbf", gamma=0.1, alpha=0.1, random_state=0, device="cuda"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda cupy, A: cupy.asarray(A),
        lambda cupy, A: cupy.asarray(A, np.float32, "F"),
        lambda cupy, A: cupy.asarray(A[::-1].repeat(2, axis=1))[::-1, ::2],
        lambda cupy, A: cupy.asarray(A, np.int16),
        lambda cupy, A: cupy.asarray(A, np.float16),
        lambda cupy, A: pytest.importorskip("torch").tensor(A, device="cuda", requires_grad=True),
        lambda cupy, A: pytest.importorskip("torch").tensor(A, device="cuda").bfloat16(),
    ],
    ids=["cupy", "columns", "strided", "integers", "half", "torch", "bfloat16"],
)
def test_arrays_on_the_gpu(cupy, convert):
    integers, w = np.round(9 * X), problems.draw_weights(len(X))
    model = create_regressor(gamma="auto", uncertainty=True)
    expected = clone(model).fit(integers, y, w)
    on_device = convert(cupy, integers)
    model.fit(on_device, cupy.asarray(y), cupy.asarray(w))
    assert_allclose(model.predict(on_device, True), expected.predict(integers, True), atol=1e-9)
    assert_allclose(
        model.predict_gradient(on_device), expected.predict_gradient(integers), atol=1e-9
    )
    assert model.score(on_device, cupy.asarray(y)) == pytest.approx(expected.score(integers, y))


def test_labels_on_the_gpu(cupy):
    labels = np.digitize(y, [2.2, 2.6])
    model = KernelClassifier("rbf", device="cuda", **FIXED)
    expected = clone(model).fit(X, labels).predict_proba(X_TEST)
    model.fit(cupy.asarray(X), cupy.asarray(labels))
    assert_allclose(model.predict_proba(cupy.asarray(X_TEST)), expected)


def test_bad_arrays_on_the_gpu(cupy):
    model, corrupted = create_regressor().fit(X, y), X.copy()
    corrupted[70, 2] = np.inf
    for rows, message in [
        (corrupted, r"column 2 of X contains infinity \(first in row 70\)"),
        (X[:, 0], "2D array"),
        (X[:0], "0 sample"),
        (X + 1j, "Complex"),
        (X[:, :3], "3 features.*expecting 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(cupy.asarray(rows))
    with pytest.raises(ValueError, match="X is on a GPU, which needs device='cuda'"):
        create_regressor(device="cpu").fit(cupy.asarray(X), y)


def test_rows_that_exceed_the_memory_are_streamed(pool, many_rows, tmp_path):
    X, y = many_rows
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = create_regressor(gamma=0.05).fit(X, y).predict(X)
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + X.nbytes // 2)
    tracemalloc.start()
    actual = create_regressor(gamma=0.05).fit(mapped, y).predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("order", "CF")
def test_rows_on_the_gpu_are_not_copied(cupy, pool, many_rows, order, library):
    X, y = many_rows
    on_device = pytest.importorskip(library).from_dlpack(cupy.asarray(X, order=order))
    expected = create_regressor(gamma=0.05).fit(X, y).predict(X)
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + X.nbytes // 2)
    assert_allclose(
        create_regressor(gamma=0.05).fit(on_device, y).predict(on_device), expected, atol=1e-9
    )


def test_running_out_of_memory_is_an_error_and_changes_nothing(pool):
    model = create_regressor().fit(X, y)
    before = model.predict(X_TEST)
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 100_000)
    with pytest.raises(MemoryError, match="bytes.*on the GPU: the largest n_components"):
        model.set_params(n_components=2000).fit(X, y)
    with pytest.raises(MemoryError, match="the GPU's memory ran out.*lower n_components"):
        model.set_params(n_components=500).fit(X, y)
    pool.set_limit(0)
    assert_array_equal(model.predict(X_TEST), before)


def test_a_fit_releases_its_memory(pool):
    before = pool.total_bytes()
    create_regressor(alpha="auto").fit(X, y)
    assert pool.total_bytes() <= before


def test_threads_with_their_own_streams(cupy):
    def fit_and_predict(_):
        with cupy.cuda.Stream(non_blocking=True):
            return create_regressor().fit(X, y).predict(X_TEST)

    with ThreadPoolExecutor(2) as threads:
        for actual in threads.map(fit_and_predict, range(4)):
            assert_allclose(actual, create_regressor().fit(X, y).predict(X_TEST), atol=1e-9)
