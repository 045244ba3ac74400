"""Limits on memory and threads that the machine's totals do not show."""

import os
import subprocess
import sys

import pytest

import problems
from kernpress import KernelRegressor
from kernpress.backends import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

MIB = 2**20
# The process's line, the mount's type, the limit's file, no limit, and 100 MiB held beside a cache.
VERSIONS = {
    1: (
        "4:cpu,memory:",
        "cgroup cgroup rw,cpu,memory",
        "memory.limit_in_bytes",
        2**63 - 4096,
        f"rss 1\ntotal_cache {300 * MIB}\ntotal_rss {90 * MIB}\ntotal_shmem {10 * MIB}\n",
    ),
    2: (
        "0::",
        "cgroup2 cgroup2 rw",
        "memory.max",
        "max",
        f"anon {90 * MIB}\nfile {300 * MIB}\nshmem {10 * MIB}\nanon_thp {80 * MIB}\n",
    ),
}
VERSIONS["2 with memory.high"] = (*VERSIONS[2][:2], "memory.high", *VERSIONS[2][3:])


@pytest.fixture(params=VERSIONS)
def confine(request, tmp_path, monkeypatch):
    """Fakes the cgroup job/step/task below a mount's root, with 500 MiB for one directory."""
    line, kind, limit_file, unlimited, stat = VERSIONS[request.param]
    monkeypatch.setattr(machine, "_PROC", tmp_path)

    def build(limited, root=""):
        mount = tmp_path / "mount"
        (tmp_path / "cgroup").write_text(f"9:name=systemd:/other\n{line}{root}/job/step/task\n")
        (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root or '/'} {mount} rw - {kind}\n")
        for directory in ("", "job", "job/step", "job/step/task", "other"):
            (mount / directory).mkdir()
            (mount / directory / "memory.stat").write_text(stat)
            limit = 500 * MIB if directory == limited else unlimited
            (mount / directory / limit_file).write_text(f"{limit}\n")

    return build


@pytest.mark.parametrize("root", ["", "/docker/abc"])
@pytest.mark.parametrize("limited", ["", "job", "job/step/task"])
def test_a_limit_on_any_enclosing_cgroup(confine, limited, root):
    confine(limited, root)
    assert min(machine._cgroup_room()) == 400 * MIB
    X, y, _, _ = problems.sample_noisy_target(5000)
    with pytest.raises(MemoryError, match="needs 600000000 bytes.*largest n_components"):
        KernelRegressor("rbf", gamma=1.0, alpha=0.1, n_components=5000).fit(X, y)


def test_another_cgroups_limit_does_not_count(confine):
    confine("other")
    assert all(room > 2**60 for room in machine._cgroup_room())


def test_a_system_without_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    assert machine.available_bytes() > machine.ALWAYS_AVAILABLE


def test_the_thread_count_follows_the_affinity_when_openmp_has_a_fixed_default(monkeypatch):
    monkeypatch.setattr(machine.extension.core, "default_threads", lambda: 1)
    cpus, initial_count = os.sched_getaffinity(0), machine.thread_count(-1)
    if initial_count == 1:
        pytest.skip("needs two processors")
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert machine.thread_count(-1) == 1
    finally:
        os.sched_setaffinity(0, cpus)
    assert machine.thread_count(-1) == initial_count


def under_ulimit(kind, mebibytes, code):
    """Runs `code` in a process that may grow by that much."""
    setup = f"""
import resource, numpy as np, psutil, pytest
from kernpress import KernelRegressor
X = np.random.default_rng(0).uniform(-2, 2, (20_000, 4))
y = np.sin(2 * X[:, 0]) * np.cos(2 * X[:, 1]) + X[:, 2] * np.sin(2 * X[:, 3])
used = psutil.Process().memory_info().{"vms" if kind == "AS" else "data"}
resource.setrlimit(resource.RLIMIT_{kind}, (used + {mebibytes * MIB},) * 2)
"""
    done = subprocess.run([sys.executable, "-c", setup + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("kind", "mebibytes", "n_jobs"), [("AS", 400, 1), ("AS", 650, 4), ("DATA", 400, 4)]
)
def test_the_size_advised_under_a_ulimit_fits(kind, mebibytes, n_jobs):
    code = f"""
model = KernelRegressor("rbf", gamma=1.0, alpha=0.1, n_components=7000, n_jobs={n_jobs})
with pytest.raises(MemoryError, match="needs 1176000000 bytes.*largest n_components") as error:
    model.fit(X, y)
advised = int(str(error.value).split()[-1])
assert 24 * advised**2 > {mebibytes * MIB} / 4
assert len(model.set_params(n_components=advised).fit(X, y).landmarks_) == advised
"""
    under_ulimit(kind, mebibytes, code)


def test_a_transformers_given_landmarks_obey_a_ulimit():
    code = """
from kernpress import LeverageNystroem
with pytest.raises(MemoryError, match="20000 landmarks needs"):
    LeverageNystroem(landmarks=X).fit(X)
"""
    under_ulimit("AS", 400, code)


def test_tuning_stays_inside_a_ulimit():
    code = """
model = KernelRegressor("matern32", gamma=0.5, n_jobs=2, random_state=0).fit(X, y)
assert model.report_.stopped_by == "memory", model.report_
"""
    under_ulimit("AS", 350, code)
