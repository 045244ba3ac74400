import pickle
import sys

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import rel_entr

from kernpress import spectrum
from kernpress.certify.inequalities import kl_inverse
from reference import KERNELS, kernel_matrix

ETAS = (1e-1, 1e-3, 1e-5, 1e-8)


def points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def dense(K):
    return np.maximum(np.linalg.eigvalsh(K)[::-1], 0) / len(K)


def with_eigenvalues(values):
    n = len(values)
    basis = np.linalg.qr(points(n, n))[0]
    return (basis * (n * values)) @ basis.T


def assert_encloses(found, truth, slack=0.0):
    leading = truth[: len(found.eigenvalues)]
    assert (found.lower <= leading + slack).all()
    assert (leading <= found.upper + slack).all()
    for eta in ETAS:
        lower, estimate, upper = found.effective_dimension(eta)
        assert lower <= np.sum(truth / (truth + eta)) + slack / eta
        assert np.sum(truth / (truth + eta)) <= upper + slack / eta
        assert lower <= estimate <= upper
        lower, estimate, upper = found.landmarks_needed(eta)
        assert lower <= np.sum(truth > eta) <= upper
        assert lower <= estimate <= upper


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n", "s"), [(150, 150), (300, 30), (1100, 100)])
def test_brackets_hold_the_dense_values(kernel, n, s):
    X = points(n, 3)
    found = spectrum(X, kernel=kernel, n_components=s, random_state=0)
    truth = dense(kernel_matrix(X, kernel=kernel, gamma=found.gamma))
    # The reference's arccos loses half its digits on the diagonal.
    assert_encloses(found, truth, slack=1e-7 * (kernel == "ntk"))
    assert found.trace == pytest.approx(truth.sum())
    assert found.probable_upper[0] < 1.2 * truth[0]


@pytest.mark.parametrize(
    "X",
    [
        points(400, 1),
        points(400, 1) * 1e-5,
        points(400, 2) * 1e3,
        points(400, 2) + 1e8,
        points(400, 2).astype(np.float32),
        np.vstack([points(399, 2), [[1e7, 0]]]),
        np.repeat(points(7, 2), 160, axis=0),
        np.ones((20, 2)),
        points(1, 2),
    ],
    ids="smooth flat identity offset float32 outlier duplicates constant single".split(),  # noqa: SIM905
)
def test_brackets_survive_rounding(X):
    found = spectrum(X, gamma=0.5, n_components=200, random_state=0)
    assert_encloses(found, dense(kernel_matrix(X, gamma=0.5)))
    assert "guaranteed" in repr(found)


def test_probable_bound_holds_and_is_tighter():
    X = points(1500, 6)
    truth = dense(kernel_matrix(X, kernel="matern32", gamma=0.2))
    for seed in range(5):
        found = spectrum(X, kernel="matern32", gamma=0.2, n_components=100, random_state=seed)
        assert (truth[:100] <= found.probable_upper).all()
        assert truth[100] < found.residual.estimate < found.residual.probable
        assert found.residual.probable < found.residual.guaranteed / 5


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_precomputed(dtype):
    K = kernel_matrix(points(1100, 2), gamma=0.5)
    found = spectrum(K.astype(dtype), kernel="precomputed", n_components=150, random_state=0)
    assert_encloses(found, dense(K))
    assert found.residual.guaranteed < 1e-3


def test_polynomial_decay_is_recovered_and_extrapolated():
    truth = 3 * np.arange(1.0, 1001) ** -2
    found = spectrum(
        with_eigenvalues(truth), kernel="precomputed", n_components=200, random_state=0
    )
    assert found.decay.kind == "polynomial"
    assert found.decay.rate == pytest.approx(2, abs=0.1)
    assert found.decay.envelope == pytest.approx(3, rel=0.3)
    for eta in (1e-3, 1e-5):
        expected = np.sum(truth / (truth + eta))
        assert found.effective_dimension(eta).estimate == pytest.approx(expected, rel=0.15)


def test_exponential_decay_is_recovered():
    truth = 2 * np.exp(-0.5 * np.arange(1.0, 301))
    found = spectrum(with_eigenvalues(truth), kernel="precomputed", n_components=80, random_state=0)
    assert found.decay.kind == "exponential"
    assert (found.decay.constant, found.decay.rate) == pytest.approx((2, 0.5), rel=0.05)
    chosen = found.fit_decay("polynomial", (3, 20))
    assert (chosen.kind, chosen.window) == ("polynomial", (3, 20))
    assert chosen.misfit > 10 * found.decay.misfit
    lower, _, upper = found.landmarks_needed(1e-6)
    assert lower == np.sum(truth > 1e-6) and upper < 1.5 * lower


def test_a_plateau_is_no_decay():
    found = spectrum(points(2000, 14), gamma=1 / 14, n_components=256, random_state=0)
    assert found.n_resolved == 15
    assert found.decay is None


def test_estimated_landmarks_come_near_eta():
    X, options = points(1000, 3), {"kernel": "matern52", "random_state": 0}
    found = spectrum(X, n_components=150, **options)
    for eta in (20 * found.residual.estimate, found.residual.estimate / 5):
        again = spectrum(X, n_components=found.landmarks_needed(eta).estimate, **options)
        assert eta / 4 < again.residual.guaranteed < 4 * eta


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "composed"])
def test_auto_gamma_ignores_units(kernel):
    X = points(300, 3)
    plain, scaled = (
        spectrum(Z, kernel=kernel, random_state=0).eigenvalues for Z in (X, X * [1e-4, 1, 1e5])
    )
    np.testing.assert_allclose(plain, scaled, atol=1e-10)


def test_is_repeatable_and_pickles():
    first, second = (
        spectrum(points(5000, 3), n_components=50, random_state=1, n_jobs=jobs) for jobs in (1, 2)
    )
    second = pickle.loads(pickle.dumps(second))
    np.testing.assert_array_equal(first.eigenvalues, second.eigenvalues)
    assert first.residual == second.residual


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[np.nan]], {}, "NaN"),
        ([[1.0]], {"kernel": "auto"}, "kernel must be one of"),
        ([[1.0]], {"delta": 1}, "delta must be above 0"),
        ([[1.0]], {"n_components": 0}, "n_components"),
        ([[1.0]], {"kernel": "polynomial", "coef0": -1}, "coef0"),
        ([[0.0]], {"kernel": "linear"}, "diagonal must average"),
        ([[1e200]], {"kernel": "linear"}, "diagonal must average"),
        ([[1.0, 0]], {"kernel": "precomputed"}, "square"),
        ([[1.0, 0], [0.5, 1]], {"kernel": "precomputed"}, "symmetric"),
        ([[1.0, 2], [2, 1]], {"kernel": "precomputed"}, "semidefinite"),
        ([[1.0, 1.01], [1.01, 1]], {"kernel": "precomputed"}, "semidefinite"),
        ([[3.0, 0], [0, -1]], {"kernel": "precomputed"}, "semidefinite"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        spectrum(X, **options)


def test_bad_questions():
    found = spectrum(points(50, 3), kernel="linear")
    assert found.decay is None
    with pytest.raises(ValueError, match="resolved eigenvalues, got 3"):
        found.fit_decay()
    for window in (3, (0, 3), (1, 9), (3, 1)):
        with pytest.raises(ValueError, match="window must"):
            found.fit_decay(window=window)
    for eta in (0, -1, np.nan, "1"):
        for question in (found.effective_dimension, found.landmarks_needed):
            with pytest.raises(ValueError, match="eta must"):
                question(eta)


def test_plot(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    found = spectrum(points(300, 4), kernel="matern32", n_components=100, random_state=0)
    ax = found.plot(figure.subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), found.eigenvalues)
    assert {"guaranteed", "with probability 0.95"} < set(ax.get_legend_handles_labels()[1])
    figure.savefig(tmp_path / "spectrum.png")


def test_plot_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"kernpress\[plot\]"):
        spectrum(points(10, 2)).plot()


@pytest.mark.parametrize("mean", [0, 1e-320, 1e-9, 0.1, 0.9])
@pytest.mark.parametrize("budget", [1e-6, 0.01, 1])
def test_kl_inverse(mean, budget):
    def excess(p):
        return rel_entr(mean, p) + rel_entr(1 - mean, 1 - p) - budget

    expected = brentq(excess, mean, 1 - 1e-15, xtol=1e-18)
    assert kl_inverse(mean, budget) == pytest.approx(expected, rel=1e-8)


def test_kl_inverse_at_its_bounds():
    assert (kl_inverse(1, 0.1), kl_inverse(0.3, np.inf), kl_inverse(0.3, 0)) == (1, 1, 0.3)
    for mean, budget in [(-0.1, 1), (np.nan, 1), (0.5, -1), (0.5, np.nan)]:
        with pytest.raises(ValueError, match="must"):
            kl_inverse(mean, budget)
