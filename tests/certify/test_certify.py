import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import binom, binomtest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression

import file_reader
from kernpress import (
    CompressedKernelRegressor,
    KernelClassifier,
    KernelRegressor,
    NormConstrainedRegressor,
    certify,
    certify_holdout,
    compress,
    theory,
    to_onnx,
)
from kernpress.certify import api
from kernpress.certify.inequalities import kl_inverse, product_bound, staked_bound
from kernpress.certify.progressive import plan_stakes
from kernpress.data.groups import Groups
from kernpress.io.files import load, save
from reference import kernel_matrix

UNIT = {"y_range": (0, 1)}


def quick(**changes):
    given = {"gamma": 4.0, "alpha": 0.1, "n_components": 8, "landmarks": "uniform"}
    return KernelRegressor("rbf", n_jobs=1, random_state=0, **given).set_params(**changes)


def algorithm1(**changes):
    return CompressedKernelRegressor(norm_bound=4, n_jobs=1, random_state=0, **changes)


def chance(X):
    return 0.5 + 0.4 * np.sin(4 * X[:, 0])


def coins(n, seed=0, chance=chance):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 1))
    return X, (rng.uniform(size=n) < chance(X)).astype(float)


def risk(model, chance):
    """By the midpoint rule."""
    X = (np.arange(4000)[:, None] + 0.5) / 2000 - 1
    p = chance(X)
    return np.mean((model.predict(X) - p) ** 2 + p * (1 - p))


def reference_bound(losses, nats):
    """The risk at which some stake's product first reaches its threshold, by root finding."""
    stakes = 1 / (1 + np.exp(np.linspace(-16, 8, 1500)))
    logs = np.log1p(-stakes[:, None] * losses).sum(axis=1) - nats

    def excess(r):
        return np.max(logs - len(losses) * np.log1p(-stakes * r))

    return brentq(excess, 0, 1, xtol=1e-15) if excess(1) > 0 else 1


def agrees(found, expected):
    """To the reference's grid of stakes."""
    return found == pytest.approx(expected, rel=1e-5)


def reloaded(model, directory):
    save(model, directory / "model")
    return load(directory / "model")


def between(n, low, high):
    ranks = Groups.from_labels(None, n).draw_ranks(0)
    return np.flatnonzero((ranks >= int(low * n)) & (ranks < int(high * n)))


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
def test_exact_failure_chance_on_coins(p):
    n, delta = 200, 0.2
    false = [product_bound(1.0 * (np.arange(n) < k), -math.log(delta)) < p for k in range(n + 1)]
    assert binom.pmf(np.arange(n + 1), n, p)[false].sum() <= delta


def test_product_bound_beats_kl_on_small_losses():
    losses = 0.005 * np.random.default_rng(0).chisquare(1, 30_000)
    assert losses.mean() < product_bound(losses, 100) < kl_inverse(losses.mean(), 100 / 30_000)


def test_stakes_on_drifting_coins_fail_rarely_enough():
    """Exactly, for a second block whose chance and stake depend on the first."""
    n, delta, failure = 30, 0.2, 0
    for k in range(n + 1):
        p, t = 0.1 + 0.8 * k / n, 0.2 + 0.6 * (k % 2)
        stakes, risk = np.repeat([0.5, t], n), (0.5 * 0.3 + t * p) / (0.5 + t)
        flips = (np.append(np.arange(n) < k, np.arange(n) < j) for j in range(n + 1))
        false = [staked_bound(1.0 * each, stakes, -math.log(delta)) < risk for each in flips]
        failure += binom.pmf(k, n, 0.3) * binom.pmf(np.arange(n + 1), n, p)[false].sum()
    assert 0 < failure <= delta


def test_a_steep_curve_moves_the_stakes_to_later_blocks():
    losses, sizes = 0.05 * np.random.default_rng(0).exponential(size=9000), np.array([5000] * 3)
    flat, steep = (
        plan_stakes(losses, np.outer([1, ratio], losses), sizes, 3) for ratio in (1, 0.6)
    )
    assert flat.min() > 0.8 * flat.max() and steep[0] == 0 < steep[2]


def members(model):
    shares, each, _ = model.model_.members
    fits = (
        replace(model.model_, coefficients=c[:-1], intercept=c[-1], members=None)
        for c in each.swapaxes(0, 1)
    )
    return shares, list(fits)


def test_the_model_is_the_mean_of_clipped_fits_to_earlier_rows():
    X, y = coins(400)
    estimator = quick(n_components="all", gamma=100.0, alpha=1e-3)
    found = certify(estimator, X, y, **UNIT)
    assert not hasattr(estimator, "n_features_in_")
    fits = [
        clone(estimator).fit(X[at], y[at])
        for at in (between(400, 0, e) for e in (0.57, 0.75, 0.88))
    ]
    each, shares = np.array([fit.predict(X) for fit in fits]), found.model.model_.members.weights
    np.testing.assert_allclose(found.model.predict(X), shares @ each.clip(0, 1), atol=1e-7)
    assert not np.allclose(found.model.predict(X), (shares @ each).clip(0, 1), atol=0.01)

    blocks = [between(400, *bounds) for bounds in ((0.6, 0.75), (0.75, 0.88), (0.88, 1))]
    risks = [np.mean((f.clip(0, 1) - y)[at] ** 2) for f, at in zip(each, blocks, strict=True)]
    assert found.empirical_risk == pytest.approx(shares @ risks) and found.n_scored == 160
    step = (found.model.predict(X + 1e-7) - found.model.predict(X - 1e-7)) / 2e-7
    np.testing.assert_allclose(found.model.predict_gradient(X)[:, 0], step, atol=1e-3)


def test_nothing_learned_sees_the_rows_it_is_scored_on(tmp_path):
    def table(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(
            {"x": rng.uniform(size=300), "shop": rng.integers(40 + 9 * seed, size=300)}
        )
        X.loc[::9, "x"] = np.nan
        return X.astype({"shop": str}), rng.uniform(size=300) / 4 + X["shop"] % 3 / 4

    (X, y), (X2, y2), late = table(0), table(1), between(300, 0.88, 1)
    changed = X.copy(), y.copy()
    changed[0].iloc[late], changed[1].iloc[late] = X2.iloc[late], y2.iloc[late]
    estimator = KernelRegressor(categorical_features=["shop"], random_state=0)
    one, two = (certify(estimator, *rows, **UNIT) for rows in ((X, y), changed))
    np.testing.assert_array_equal(one.model.predict(X2), two.model.predict(X2))
    assert one.risk_bound != two.risk_bound

    # The first member predicts later levels as its own encoder would have it.
    first = clone(estimator).set_params(**UNIT).fit(X.iloc[at := between(300, 0, 0.57)], y.iloc[at])
    member = members(one.model)[1][0]
    np.testing.assert_allclose(
        member.compute_scores(member.columns.encode(X), 1)[:, 0], first.predict(X)
    )
    np.testing.assert_array_equal(reloaded(one.model, tmp_path).predict(X2), one.model.predict(X2))


def noise(X):
    return np.full(len(X), 0.5)


def rare(X):
    return np.full(len(X), 0.01)


def false_share(truth, duplicates=1, draws=60, **changes):
    """Of certificates at delta 0.1, from a progressive fit and from held-out rows."""
    failures, groups = np.zeros(2), np.repeat(np.arange(300), duplicates)
    how = {"delta": 0.1, "groups": groups if duplicates > 1 else None, **UNIT}
    for seed in range(draws):
        X, y = (each[groups] for each in coins(300, seed, truth))
        fitted = quick(**changes).fit(*coins(30, seed + draws, truth))
        certificates = certify(quick(**changes), X, y, **how), certify_holdout(fitted, X, y, **how)
        failures += [each.risk_bound < risk(each.model, truth) for each in certificates]
    return failures / draws


MEMORISING = {"kernel": "matern12", "gamma": 1e5, "alpha": 1e-3, "n_components": "all"}


@pytest.mark.parametrize(
    ("truth", "changes"),
    [(chance, {}), (rare, {}), (noise, MEMORISING), (noise, MEMORISING | {"duplicates": 3})],
    ids=["coins", "rare large losses", "overfitting", "groups"],
)
def test_few_certificates_are_false(truth, changes):
    assert false_share(truth, **changes).max() <= 0.1


def test_a_leak_would_show(monkeypatch):
    honest = api.fit_progressively

    def leaky(first, X, claim, between):
        return honest(first, X, claim, lambda low, high: between(low, high if low else 1))

    monkeypatch.setattr(api, "fit_progressively", leaky)
    assert false_share(noise, draws=10, **MEMORISING)[0] > 0.5


def test_without_a_range_the_bound_is_on_clipped_targets():
    X = coins(2000)[0]
    y = X[:, 0] + 0.1 * np.random.default_rng(1).normal(size=2000)
    y[
        between(2000, 0.9, 1)[
            np.argmax(Groups.from_labels(None, 2000).draw_ranks(0)[between(2000, 0.9, 1)])
        ]
    ] = 1e3
    fitted = quick().fit(X[:99] / 2, X[:99, 0] / 2)
    for found in (certify(quick(), X, y), certify_holdout(fitted, X, y)):
        assert found.loss == "clipped_squared_error" and found.y_range[1] < 2
        assert (
            np.mean((found.model.predict(X) - y.clip(*found.y_range)) ** 2) < found.risk_bound < 0.2
        )
        assert "against the clipped target" in " ".join(str(found).split())


@pytest.mark.parametrize("multilabel", [False, True])
def test_classifiers_get_the_exact_bound_for_the_returned_model(multilabel, tmp_path):
    X, y = coins(500)
    y = np.column_stack([y, X[:, 0] > 0]) if multilabel else np.where(y, "yes", "no")
    found = certify(KernelClassifier("rbf", n_components=16, random_state=0), X, y)
    rest = between(500, 0.8, 1)
    wrong = round(100 * (1 - found.model.score(X[rest], y[rest])))
    assert found.risk_bound == pytest.approx(
        binomtest(wrong, 100, alternative="less").proportion_ci().high
    )
    assert found.empirical_risk == wrong / 100 and "error rate" in str(found)
    assert reloaded(found, tmp_path).risk_bound == found.risk_bound
    if not multilabel:
        assert found.constant_risk == pytest.approx(min(np.mean(y[rest] == c) for c in y))
        foreign = LogisticRegression().fit(X[:100], y[:100])
        grouped = certify_holdout(foreign, X[100:], y[100:], groups=np.arange(400) // 2)
        means = (foreign.predict(X) != y)[100:].reshape(-1, 2).mean(axis=1)
        assert agrees(grouped.risk_bound, reference_bound(means, math.log(20)))


@pytest.mark.parametrize(
    "estimator",
    [
        algorithm1(),
        NormConstrainedRegressor("rbf", norm_bound=4, n_components=9, random_state=0),
        quick(loss="poisson"),
        quick(kernel=kernel_matrix, gamma="auto"),
    ],
    ids=["algorithm 1", "constrained", "poisson", "callable"],
)
def test_every_estimator(estimator):
    found = certify(estimator, *coins(1000), groups=np.arange(1000) // 2, **UNIT)
    assert risk(found.model, chance) < found.risk_bound == found.model.certificate_.risk_bound < 0.3


def test_a_small_model_and_its_bound_are_one_file(tmp_path):
    X, y = coins(1000)
    estimator, path = quick(n_components=200, gamma=40.0), tmp_path / "model"
    small = compress(clone(estimator).fit(X[:500], y[:500]), X[:500], y[:500], n_components=6)
    for found in (
        certify_holdout(small, X[500:], y[500:], **UNIT),
        certify(estimator, X, y / 3 - 1e-7, max_bytes=1100),
    ):
        save(found, path)
        assert str(load(path)) == str(found) and path.stat().st_size <= 1100
        np.testing.assert_array_equal(load(path).model.predict(X), found.model.predict(X))


def test_a_certificate_never_outlives_its_model():
    X, y = coins(200)
    for change in (KernelRegressor.fit, KernelRegressor.partial_fit):
        model = certify_holdout(
            quick(n_components="all").fit(X[:50], y[:50]), X[50:], y[50:], **UNIT
        ).model
        assert hasattr(model, "certificate_") and not hasattr(change(model, X, y), "certificate_")
    assert not hasattr(
        compress(certify(quick(), X, y, **UNIT).model, X, y, n_components=3), "certificate_"
    )


@pytest.mark.parametrize("kernel", ["auto", "linear", "polynomial", "laplacian", "ntk"])
def test_kernels_names_and_units(kernel):
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(1000, 2)), columns=["a", "b"])
    y = 100 + 50 * X.a
    found = certify(quick(kernel=kernel, n_components=64), X, y, y_range=(100, 150))
    assert np.mean((found.model.predict(X) - y) ** 2) < found.risk_bound < 0.3 * y.var()
    assert list(found.model.feature_names_in_) == ["a", "b"]
    far = found.model.predict(100 * X - 50)
    assert far.min() >= 100 and far.max() <= 150


def test_outputs_split_delta():
    X, y = coins(400)
    Y = np.column_stack([y, chance(X), np.ones(400)])
    found = certify(quick(), X, Y, **UNIT)
    held = certify_holdout(quick().fit(X[:9] / 2, Y[:9]), X, Y, **UNIT)
    for bound, column in zip(held.risk_bound, (held.model.predict(X) - Y).T ** 2, strict=True):
        assert agrees(bound, reference_bound(column, math.log(60)))
    assert found.risk_bound[2] > 1 - (0.05 / 3) ** (1 / 160)
    assert found.vacuous[2] and "Output 2." in str(found)


@pytest.mark.parametrize("model", [quick(), quick(y_range=(0.3, 5)), LinearRegression()])
def test_holdout_is_about_a_clipped_copy(model):
    X, y = coins(900)
    before = model.fit(X[:100], 3 * y[:100] - 1 + X[:100, 0]).predict(X)
    found = certify_holdout(model, X[100:], y[100:], y_range=(0, 1.5), delta=0.1)
    np.testing.assert_array_equal(model.predict(X), before)
    np.testing.assert_array_equal(found.model.predict(X), before.clip(0, 1.5))
    losses = ((before.clip(0, 1.5) - y)[100:] / 1.5) ** 2
    assert agrees(found.risk_bound, 2.25 * reference_bound(losses, math.log(10)))
    assert found.n_bits == 0


def test_algorithm1_pays_for_its_rows_and_bits(tmp_path):
    X, y = coins(3000)
    model = algorithm1().fit(X, y)
    found, s = model.certificate_, len(model.support_)
    losses = (model.predict(X) - y) ** 2
    nats = math.log(math.comb(3000, s) * 2**model.n_bits_ * (s + 1) * (s + 2) * 20)
    assert agrees(found.risk_bound, reference_bound(np.delete(losses, model.support_), nats))
    gap = theory.compression_gap(3000, size=s + model.n_bits_, delta=0.05, loss=losses.mean())
    assert found.paper_bound == pytest.approx(losses.mean() + gap)
    for copy in (pickle.loads(pickle.dumps(model)), reloaded(model, tmp_path)):
        assert str(copy.certificate_) == str(found)
        assert copy.certificate_.risk_bound == found.risk_bound
    assert len(pickle.dumps(model)) < 4000

    with pytest.raises(ValueError, match="without its training rows"):
        _ = model.reconstruct(X[model.support_], model.bits_, n=3000).certificate_
    with pytest.raises(NotFittedError):
        _ = algorithm1().certificate_
    model.fit(X, 1 - y)
    np.testing.assert_array_equal((found.model.predict(X) - y) ** 2, losses)


def test_duplicate_rows_are_refused_or_grouped_and_never_merged(tmp_path):
    X, y = coins(60, chance=noise)
    groups = np.tile(np.arange(60), 30)
    X, y = X[groups], y[groups]
    fitted = quick().fit(*coins(50, seed=1))
    ways = {
        24: lambda **how: certify(quick(), X, y, **UNIT, **how),
        60: lambda **how: certify_holdout(fitted, X, y, **UNIT, **how),
    }
    for scored, way in ways.items():
        with pytest.raises(ValueError, match='groups=.*repeats="independent"'):
            way()
        with pytest.raises(ValueError, match="across groups"):
            way(groups=np.arange(1800) // 2)
        grouped = way(groups=groups.astype(str))
        assert grouped.n_scored == scored and grouped.risk_bound > 0.25
        assert way(repeats="independent").n_scored == 30 * scored

    model = algorithm1().fit(X, y)
    for copy in (model, reloaded(model, tmp_path)):
        assert not hasattr(copy, "certificate_")
        with pytest.raises(ValueError, match='groups=.*repeats="independent"'):
            _ = copy.certificate_
    s = len(model.support_)
    assert algorithm1(repeats="independent").fit(X, y).certificate_.n_scored == 1800 - s
    assert model.fit(X, y, groups).certificate_.n_scored == 60 - s


def test_groups_weigh_alike_and_their_landmarks_are_paid_for():
    X, y = coins(3000)
    groups = np.unique(np.random.default_rng(0).integers(1500, size=3000), return_inverse=True)[1]
    model = algorithm1(epsilon=0.3).fit(X, y, groups)
    means = pd.Series((model.predict(X) - y) ** 2).groupby(groups).mean().to_numpy()
    held, counts = np.unique(groups[model.support_], return_counts=True)
    ways = math.comb(len(means), len(held)) * (len(held) + 1) * (len(held) + 2)
    for size, count in zip(np.bincount(groups)[held].tolist(), counts.tolist(), strict=True):
        ways *= size * math.comb(size, count)
    expected = reference_bound(np.delete(means, held), math.log(ways * 2**model.n_bits_ * 20))
    assert expected < 1 and agrees(model.certificate_.risk_bound, expected)


def test_only_equal_rows_with_equal_targets_are_repeats():
    model = quick().fit(*coins(50))
    assert certify_holdout(model, [[0.0], [0.0]], [0, 1], **UNIT).vacuous
    with pytest.raises(ValueError, match="row 2 repeats row 0"):
        certify_holdout(model, [[0.0], [0.5], [-0.0]], [1, 1, 1], **UNIT)


def test_rows_that_made_the_model_are_refused():
    X, y = coins(200)
    model = quick().fit(X[:100], y[:100])
    with pytest.raises(ValueError, match="holds all 8 landmarks"):
        certify_holdout(model, X, y, **UNIT)
    with pytest.raises(ValueError, match="holds all 9 landmarks"):
        certify(quick(landmarks=X[:9]), X, y, **UNIT)
    assert certify_holdout(model, X, y, repeats="independent", **UNIT).n_scored == 200
    table = pd.DataFrame({"x": X[:, 0], "side": ["u", "v"] * 100})
    with pytest.raises(ValueError, match="holds all 200 landmarks"):
        certify_holdout(KernelRegressor().fit(table, y), table, y, **UNIT)
    levels = X.round(1)
    model.fit(levels[:20], y[:20])
    assert certify_holdout(model, levels[20:], (X[20:, 0] + 1) / 2, **UNIT).n_scored == 180


def test_words_and_files(tmp_path):
    X, y = coins(2000)
    found = certify(quick(), X, y, **UNIT)
    text = " ".join(str(found).split())
    printed = float(text.split("at most ")[1].split()[0].rstrip("."))
    assert found.risk_bound <= printed < 1.001 * found.risk_bound
    for number in (found.empirical_risk, found.constant_risk):
        assert f"{number:.4g}" in text
    for words in (
        "1 - 0.05",
        "certificate.model",
        "once",
        "independent",
        "(0.0, 1.0)",
        "not vacuous",
    ):
        assert words in text
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    loaded = reloaded(found.model, tmp_path)
    assert str(loaded.certificate_) == str(found)
    X, expected = 3 * X, found.model.predict(3 * X)
    np.testing.assert_array_equal(loaded.predict(X), expected)
    np.testing.assert_allclose(file_reader.predict(tmp_path / "model", X), expected, atol=1e-12)
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(to_onnx(loaded).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": X})[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"y_range": (0, 0.9)}, "y must lie within.*without looking at y"),
        ({"y_range": (0, np.inf)}, "y_range"),
        ({"delta": 1}, "delta"),
        ({"repeats": "merge"}, "repeats"),
        ({"groups": [1, 2]}, "groups"),
        ({"groups": [np.nan] * 40}, "groups"),
        ({"groups": [None, "a"] * 20}, "groups"),
    ],
)
def test_bad_arguments(changes, words):
    X, y = coins(40)
    for function in (certify, certify_holdout):
        with pytest.raises(ValueError, match=words):
            function(quick().fit(X, y), X, y, **UNIT | changes)


def test_bad_models_and_sizes():
    X, y = coins(40)
    with pytest.raises(TypeError, match="certify_holdout takes"):
        certify(LinearRegression(), X, y, **UNIT)
    with pytest.raises(ValueError, match="None for a classifier"):
        certify_holdout(DummyClassifier().fit(X, y), X, y, **UNIT)
    with pytest.raises(NotFittedError):
        certify_holdout(quick(), X, y, **UNIT)
    with pytest.raises(ValueError, match="shape"):
        certify_holdout(quick().fit(X / 2, y), X, np.column_stack([y, y]), **UNIT)
    with pytest.raises(ValueError, match="at least 10 groups"):
        certify(quick(), X, y, groups=np.arange(40) % 9, **UNIT)
    with pytest.raises(ValueError, match="precomputed"):
        certify(quick(kernel="precomputed"), X, y, **UNIT)
    with pytest.raises(ValueError, match="max_bytes must be over"):
        certify(quick(), X, y, max_bytes=100, **UNIT)
    assert certify(KernelRegressor(), X[:10], y[:10], **UNIT).vacuous
