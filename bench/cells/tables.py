"""Raw tables, other losses, classes and every row, through each interface that takes them."""

from functools import cache, partial

import numpy as np
import onnxruntime
import polars as pl
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import kernpress
from bench.cells.contest import OURS, Cell
from bench.cells.fits import Shape, fitting
from bench.suites import tables
from bench.support import datasets

FORMS = {"pandas": lambda frame: frame, "polars": pl.from_pandas}
ONNX_PRECISIONS = {"ONNX": "float64", "ONNX float32": "float32"}
LOSSES = {
    "quantile": ({"quantile": 0.9}, partial(mean_pinball_loss, alpha=0.9)),
    "poisson": ({}, mean_poisson_deviance),
}


@cache
def contest(n, classify=False):
    """Each contestant's estimator and rows, and the targets."""
    X, y = datasets.raw_table(n + 20_000)
    y = y > np.median(y) if classify else y
    return tables.contestants(X[:n], X[n:], classify, 2), y[:n], y[n:]


def default_fit(n, form, classify):
    entries, y, y_test = contest(n, classify)

    def fit(who, convert=lambda frame: frame):
        model, X, X_test = entries[who]
        X, X_test = convert(X), convert(X_test[:4000])
        return lambda: (model.fit(X, y), X_test)

    calls = {OURS: fit(OURS, FORMS[form]), "CatBoost": fit("CatBoost")}
    return Cell(calls, lambda found: tables.loss(*found, y_test[:4000], classify), 2.0)


@cache
def fitted(n, compressed):
    entries, y, _ = contest(n)
    if compressed:
        (model, rows), peer = fitted(n, False)
        return (kernpress.compress(model, entries[OURS][1], y, n_components=256), rows), peer
    return [(model.fit(X, y), X_test) for model, X, X_test in map(entries.get, (OURS, "CatBoost"))]


def prediction(n, rows, form, compressed):
    (model, X), (peer, theirs) = fitted(n, compressed)
    ours = partial(model.predict, FORMS[form](X[:rows])) if form in FORMS else None
    if form in ONNX_PRECISIONS:
        exported = kernpress.to_onnx(model, precision=ONNX_PRECISIONS[form])
        session = onnxruntime.InferenceSession(exported.SerializeToString())
        feed = {
            name: X[name][:rows].to_numpy(object if name.startswith("text") else float)
            for name in X
        }
        feed["day"] = X["day"][:rows].to_numpy("datetime64[s]").astype(float)
        ours = partial(session.run, None, feed)
    truth = contest(n)[2][:rows]
    calls = {OURS: ours, "CatBoost": partial(peer.predict, theirs[:rows])}
    return Cell(calls, (lambda found: np.std(np.ravel(found) - truth)) if rows > 1 else None)


def request(n):
    """One row from a dict, as a web service gets it. CatBoost takes the row's values as a list."""
    (model, X), (peer, theirs) = fitted(n, False)
    record, values = X[:1].to_dict("records")[0], theirs.iloc[0].tolist()
    return Cell({OURS: partial(model.predict, record), "CatBoost": partial(peer.predict, values)})


def compression(n):
    entries, y, _ = contest(n)
    model, X, _ = entries[OURS]
    return Cell(
        {
            OURS: partial(kernpress.compress, model.fit(X, y), X, y),
            "its fit": partial(model.fit, X, y),
        }
    )


def with_loss(n, loss):
    data, (options, metric) = datasets.mixture(n, 12), LOSSES[loss]
    y, y_test = (
        np.random.default_rng(0).poisson(np.exp(1 + each)) for each in (data.y, data.y_test)
    )
    models = {
        OURS: kernpress.KernelRegressor(loss=loss, **options, random_state=0),
        "boosting, 1,000 trees": HistGradientBoostingRegressor(
            loss=loss, **options, max_iter=1000, learning_rate=0.03, early_stopping=False
        ),
    }
    calls = {name: partial(model.fit, data.X, y) for name, model in models.items()}
    return Cell(calls, lambda model: metric(y_test, model.predict(data.X_test)))


def every_row(n, d):
    given = {"kernel": "rbf", "gamma": 1 / d, "alpha": 0.1}
    ours = kernpress.KernelRegressor(
        **given, n_components="all", fit_intercept=False, random_state=0
    )
    return fitting({OURS: ours, "KernelRidge": KernelRidge(**given)}, datasets.mixture(n, d), 10.0)


def fingerprints(n, form):
    """The peer is one product of the bits in float32, and Cholesky."""
    rng = np.random.default_rng(0)
    bits = (rng.random((n, 2048)) < 0.02).astype(np.float32)
    y, X = bits[:, :200] @ rng.normal(size=200), form(bits)

    def numpy():
        shared, counts = bits @ bits.T, bits.sum(axis=1)
        return KernelRidge(0.1, kernel="precomputed").fit(
            shared / (counts + counts[:, None] - shared), y
        )

    return Cell(
        {OURS: partial(kernpress.KernelRegressor("tanimoto", alpha=0.1).fit, X, y), "NumPy": numpy}
    )


def update(n):
    data = datasets.mixture(n, 12)
    model, refit = (
        Shape()
        .model(Shape(2000).problem())
        .set_params(landmarks="auto", n_components="auto", uncertainty=True)
        for _ in range(2)
    )
    model.fit(data.X, data.y)
    rows = iter(zip(data.X_test[:, None], data.y_test[:, None], strict=True))
    return Cell(
        {
            OURS: lambda: model.partial_fit(*next(rows)),
            "a refit": partial(refit.fit, data.X, data.y),
        },
        target=20.0,
    )


def cells(options):
    for n, form, classify in (
        (1000, "pandas", False),
        (3000, "polars", False),
        (20_000, "pandas", False),
        (3000, "pandas", True),
        (20_000, "polars", True),
    ):
        yield (
            f"default {'classifier' if classify else 'fit'} n={n} {form}",
            partial(default_fit, n, form, classify),
        )
    for n in (3000, 20_000):
        for form in FORMS:
            yield f"table, one row n={n} {form}", partial(prediction, n, 1, form, False)
        yield f"table, one row n={n} dict", partial(request, n)
        yield f"default compress n={n}", partial(compression, n)
        for form in (*FORMS, *ONNX_PRECISIONS):
            yield (
                f"compressed table, a batch n={n} {form}",
                partial(prediction, n, 20_000, form, True),
            )
    for loss in LOSSES:
        yield f"other losses n=5000 {loss}", partial(with_loss, 5000, loss)
    for n, d in ((6000, 3), (10_000, 32)):
        yield f"every row n={n} d={d}", partial(every_row, n, d)
    for form in (np.asarray, csr_array):
        yield f"fingerprints n=3000 {form.__name__}", partial(fingerprints, 3000, form)
    yield "partial_fit n=2000", partial(update, 2000)
