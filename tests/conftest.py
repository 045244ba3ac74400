import functools
import sys

import pytest
from threadpoolctl import threadpool_limits

from kernpress import KernelClassifier, KernelRegressor
from kernpress.backends import extension
from kernpress.backends.cuda.gpu import require_gpu
from kernpress.backends.cuda.rows import CudaRows

# These run a second time, with "cuda" as the estimators' default device.
ALSO_ON_GPU = {
    "test_all_rows",
    "test_classifier",
    "test_gradients",
    "test_hard_problems",
    "test_inputs",
    "test_landmarks",
    "test_leverage",
    "test_many_rows",
    "test_newton",
    "test_regressor",
    "test_solvers",
    "test_tuning",
    "test_uncertainty",
    "test_updates",
}
CPU_ONLY = {
    # Inputs that the GPU back end does not support.
    "test_every_kind_of_rows",
    "test_refusals",
    "test_sparse_and_single_rows",
    "test_wide_sparse_rows_and_duplicates_without_noise",
    # It would count tuning's matrices, which pass through NumPy on their way from the GPU.
    "test_a_read_only_map_is_never_copied",
    # They expect equal bits from a loaded model, which predicts on the CPU.
    "test_compress_keeps_the_classes_and_probabilities",
    "test_files_graphs_and_compression_keep_the_link",
}


@pytest.fixture(autouse=True, scope="session")
def limit_threads():
    """The tests run in two processes. Tests of threading set n_jobs themselves."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=extension.USABLE)
def isa(request, monkeypatch):
    """Runs the test on each installed build of the core that this processor supports."""
    monkeypatch.setattr(extension, "level", request.param)
    monkeypatch.setattr(extension, "core", extension.load(request.param))
    return request.param


@pytest.fixture
def iterative(monkeypatch):
    """Lower MAX_EXACT_ROWS, so that a few hundred rows use the solvers for large data."""
    for name, module in list(sys.modules.items()):
        if name.startswith("kernpress.") and "MAX_EXACT_ROWS" in vars(module):
            monkeypatch.setattr(module, "MAX_EXACT_ROWS", 100)


@functools.cache
def get_gpu_skip_reason():
    try:
        require_gpu()
    except (ImportError, RuntimeError) as error:
        return "needs CuPy" if isinstance(error, ImportError) else "needs an NVIDIA GPU"


@pytest.fixture
def cupy():
    """Skips the test where there is no GPU."""
    if reason := get_gpu_skip_reason():
        pytest.skip(reason)
    return require_gpu()


@pytest.fixture(autouse=True)
def default_device(request, monkeypatch):
    if getattr(request, "param", "cpu") == "cpu":
        return
    request.getfixturevalue("cupy")
    for estimator_class in (KernelRegressor, KernelClassifier):
        monkeypatch.setitem(estimator_class.__init__.__kwdefaults__, "device", "cuda")
    monkeypatch.setattr(request.module, "LocalRows", CudaRows, raising=False)


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__ in ALSO_ON_GPU and metafunc.function.__name__ not in CPU_ONLY:
        metafunc.parametrize("default_device", ["cpu", "cuda"], indirect=True)


def pytest_collection_modifyitems(items):
    def is_redundant(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        best = extension.level
        return params.get("default_device") == "cuda" and params.get("isa", best) != best

    items[:] = [item for item in items if not is_redundant(item)]
