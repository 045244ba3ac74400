"""Forks, threads, signals, other runtimes and other processors."""

import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import problems
from kernpress import KernelRegressor, show_config
from kernpress.backends import extension

LEVELS = ["baseline", "avx2", "avx512"]
TIMEOUT = 240  # seconds; only turns a hang into a failure

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

PRELUDE = """
import os
import numpy as np
from kernpress import KernelRegressor, show_config

def fit(**params):
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    y = np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])
    model = KernelRegressor("rbf", gamma=2.0, alpha=1e-4, n_components=150, random_state=0)
    fitted = model.set_params(**params).fit(X, y).predict(X)
    assert np.abs(fitted - y).max() < 0.02
    return fitted
"""


def python(code, before=""):
    return [sys.executable, "-u", "-c", before + PRELUDE + textwrap.dedent(code)]


def environment(**variables):
    # A pinned OpenBLAS core type would crash NumPy itself on an emulated old processor.
    prefixes = ("OMP_", "KERNPRESS_", "OPENBLAS_CORETYPE")
    return {k: v for k, v in os.environ.items() if not k.startswith(prefixes)} | variables


def run(command, *, succeeds=True, **variables):
    env = environment(**variables)
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout if succeeds else result.stderr


def setting(name, config):
    return re.search(rf"^\s*{name}: (\w+)", config, re.MULTILINE)[1]


def regressor(**params):
    defaults = {"kernel": "rbf", "gamma": 1.0, "alpha": 0.1, "n_components": 100, "random_state": 0}
    return KernelRegressor(**defaults | params)


@pytest.fixture(scope="module")
def host_config():
    return run(python("show_config()"))


@linux_only
def test_fit_fork_fit():
    code = """
        import signal

        expected = fit(n_jobs=2)
        for _ in range(2):
            if (child := os.fork()) == 0:
                signal.alarm(60)  # a hung child must not outlive the test
                os._exit(0 if np.array_equal(fit(n_jobs=2), expected) else 1)
            assert os.waitpid(child, 0)[1] == 0
            assert np.array_equal(fit(n_jobs=2), expected)
    """
    run(python(code))


def test_python_threads_fit_and_predict_at_once():
    X, y, X_test, _ = problems.sample_noisy_target(3000)
    shared = regressor().fit(X, y)

    def work(seed):
        own = regressor(gamma=1 + seed, random_state=seed, n_jobs=2).fit(X, y)
        return own.predict(X_test), shared.predict(X_test + seed / 10)

    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(work, range(8))), [work(seed) for seed in range(8)])


def test_other_python_threads_run_during_a_pass():
    X, y, _, _ = problems.sample_noisy_target(200_000)
    model = regressor(n_components=1000, n_jobs=1).fit(X[:1000], y[:1000])
    worker = threading.Thread(target=model.predict, args=(X,))
    ticks = [time.perf_counter()]
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    # A held GIL shows as one pause that spans nearly the whole call, however fast the machine.
    assert np.diff(ticks).max() < 0.7 * (ticks[-1] - ticks[0])


def test_grid_search_in_worker_processes():
    X, y, _, _ = problems.sample_noisy_target(600)
    grid = {"gamma": [0.5, 50.0], "alpha": [0.01, 100.0]}
    serial, parallel = (
        GridSearchCV(regressor(), grid, cv=2, n_jobs=jobs, error_score="raise").fit(X, y)
        for jobs in (1, 2)
    )
    assert parallel.best_params_ == {"gamma": 0.5, "alpha": 0.01}
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_default_thread_count_is_read_at_each_call(host_config, capsys):
    for limit in (1, min(2, int(setting("threads", host_config)))):
        with threadpool_limits(limit):
            show_config()
        assert setting("threads", capsys.readouterr().out) == str(limit)


@linux_only
@pytest.mark.parametrize(
    ("limited", "variables"),
    [
        ("fit(n_jobs=1)", {}),
        ("with threadpool_limits(1): fit()", {}),
        ("fit()", {"OMP_NUM_THREADS": "1"}),
        ("os.sched_setaffinity(0, [min(cpus)]); fit(); os.sched_setaffinity(0, cpus)", {}),
    ],
    ids=["n_jobs", "threadpoolctl", "OMP_NUM_THREADS", "affinity"],
)
def test_a_limit_of_one_starts_no_thread(limited, variables, host_config):
    if setting("threads", host_config) == "1":
        pytest.skip("needs two processors")
    # OpenMP keeps its workers alive, so they can be counted after the fit.
    code = f"""
        from threadpoolctl import threadpool_limits

        cpus, tasks = os.sched_getaffinity(0), len(os.listdir("/proc/self/task"))
        {limited}
        assert len(os.listdir("/proc/self/task")) == tasks, "the limit was ignored"
        fit(n_jobs=2)
        assert len(os.listdir("/proc/self/task")) > tasks, "n_jobs=2 ran on one thread"
    """
    run(python(code), **variables)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("n", "d", "s"),
    [(500_000, 40, 2000), (7000, 2, 7000), (100_000, 8, "all")],
    ids=["pass", "factorisation", "all rows"],
)
def test_ctrl_c_stops_a_long_fit(n, d, s):
    # The fit must run well past the signal: take the slowest build, and more work if that is fast.
    level = extension.USABLE[0]
    if level != "baseline" and s != "all":
        n, s = n * 7 // 5, s * 7 // 5
    code = f"""
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        X = np.random.default_rng(0).random(({n}, {d}))
        model = KernelRegressor("matern32", gamma=1.0, alpha=1e-3, n_components=20, n_jobs=2)
        before = model.fit(X[:50], X[:50, 0]).predict(X[:9])
        try:
            print("started")
            model.set_params(n_components={s!r}, landmarks="uniform").fit(X, X[:, 0])
            print("finished")
        except KeyboardInterrupt:
            print("interrupted")
        assert np.array_equal(model.predict(X[:9]), before)
        fit()
    """
    env = environment(KERNPRESS_ISA=level)
    with subprocess.Popen(python(code), env=env, stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(TIMEOUT, child.kill)
        watchdog.start()
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            sent = time.perf_counter()
            assert child.stdout.readline() == "interrupted\n"
            assert time.perf_counter() - sent < 2  # one second promised, one for a busy machine
            assert child.wait() == 0
        finally:
            watchdog.cancel()
            child.kill()


def assert_runs_the_best_build_up_to(ceiling, command, reason, **variables):
    """Or, if the install holds none so low, that the import says why and what to do."""
    allowed = [level for level in LEVELS[: LEVELS.index(ceiling) + 1] if level in extension.USABLE]
    output = run(command, succeeds=bool(allowed), **variables)
    if allowed:
        assert setting("instruction set", output) == allowed[-1]
    else:
        message = (
            f"ImportError: .* built for .*{extension.BUILT[0]}.*{reason}.*KERNPRESS_LEVELS=all"
        )
        assert re.match(message, output.splitlines()[-1]), output


@pytest.mark.parametrize("level", LEVELS)
def test_environment_lowers_the_instruction_set(level):
    command, reason = python("fit(); show_config()"), f"KERNPRESS_ISA is {level}"
    assert_runs_the_best_build_up_to(level, command, reason, KERNPRESS_ISA=level)


def test_unknown_instruction_set_fails_at_import():
    error = run([sys.executable, "-c", "import kernpress"], succeeds=False, KERNPRESS_ISA="mmx")
    assert "KERNPRESS_ISA" in error.splitlines()[-1]


@linux_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize(
    ("emulator", "ceiling", "variables"),
    [
        (["qemu-x86_64", "-cpu", "Nehalem"], "baseline", {}),
        # Asking for more than the processor has must be capped, not die with SIGILL.
        (["valgrind", "--tool=none", "-q"], "avx2", {"KERNPRESS_ISA": "avx512"}),
    ],
    ids=["no AVX", "no AVX-512"],
)
def test_old_processor(emulator, ceiling, variables):
    if not shutil.which(emulator[0]):
        pytest.skip(f"{emulator[0]} is not installed")
    if ceiling == "avx2" and "avx512" not in extension.BUILT:
        pytest.skip("this install has no build that such a processor could not run")
    # Emulation is slow, and these optional imports of scikit-learn's are large.
    before = "import sys; sys.modules.update(pandas=None, pyarrow=None, polars=None)"
    command = emulator + python("fit(n_jobs=1); show_config()", before)
    assert_runs_the_best_build_up_to(ceiling, command, f"processor stops at {ceiling}", **variables)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("before", ["import torch", ""], ids=["before", "after"])
def test_beside_pytorch(before):
    code = """
        expected = fit(n_jobs=2)
        import torch

        ones = torch.ones(500, 500)
        assert (ones @ ones == 500).all()
        assert np.array_equal(fit(n_jobs=2), expected)
    """
    run(python(code, before))
