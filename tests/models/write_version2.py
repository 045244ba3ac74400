"""Write the format-2 model files and their reference values, `version2.json`.

This script must run on release 2510e29: the files stand for models that its users have saved.
Never regenerate them with later code to make a test pass. It uses only the public API.

    python tests/models/write_version2.py

`tests/io/test_released_models.py` imports the functions that decode inputs and read outputs.
"""

import datetime as dt
import json
from dataclasses import asdict, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import kernpress
from kernpress import (
    Certificate,
    CompressedKernelRegressor,
    KernelClassifier,
    KernelRegressor,
    LeverageNystroem,
    NormConstrainedRegressor,
)
from kernpress.kernels import (
    RBF,
    Categorical,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Tanimoto,
)

MODEL_DIRECTORY = Path(__file__).parent
REFERENCE_PATH = MODEL_DIRECTORY / "version2.json"
QUERY_ROW_COUNT = 5
# The release stores a "local" posterior only for more than 4,096 unique rows.
LOCAL_ROW_COUNT = 4100
COMMON_PARAMETERS = {"n_jobs": 1, "random_state": 0}

OUTPUT_FUNCTIONS = {
    "predict": lambda model, X: model.predict(X),
    "predict_proba": lambda model, X: model.predict_proba(X),
    "decision_function": lambda model, X: model.decision_function(X),
    "return_std": lambda model, X: model.predict(X, return_std=True)[1],
    "return_cov": lambda model, X: model.predict(X, return_cov=True)[1],
    "predict_interval": lambda model, X: model.predict_interval(X, level=0.8),
    "predict_gradient": lambda model, X: model.predict_gradient(X),
    "transform": lambda model, X: model.transform(X),
}
ATTRIBUTE_NAMES = """
    alpha_ bits_ certificate_ classes_ component_indices_ components_ delta_ dual_coef_ fault_
    feature_names_in_ gamma_ intercept_ kernel_ landmarks_ log_marginal_likelihood_value_ n_bits_
    n_features_in_ n_iter_ noise_variance_ normalization_ report_ schedule_ signal_variance_
    squared_norm_ step_ support_ temperature_
""".split()  # noqa: SIM905
CERTIFICATE_NAMES = """
    bits constant_risk delta empirical_risk loss n_bits n_scored paper_bound risk_bound vacuous
    y_range
""".split()  # noqa: SIM905
# Larger arrays are recorded as their shape and a strided sample, to keep the JSON file small.
MAX_RECORDED_ENTRIES = 50


def get_model_path(name):
    return MODEL_DIRECTORY / f"version2_{name}.safetensors"


def get_estimator(loaded):
    return loaded.model if isinstance(loaded, Certificate) else loaded


def encode_value(value):
    """Convert a parameter, attribute or output to JSON data for comparison."""
    if isinstance(value, Certificate):
        return {name: encode_value(getattr(value, name)) for name in CERTIFICATE_NAMES}
    if isinstance(value, Kernel):
        return {"kernel": repr(value)}
    if is_dataclass(value):
        return encode_value(asdict(value))
    if isinstance(value, dict):
        return {str(key): encode_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, pd.DataFrame):
        return {"columns": list(value.columns), **encode_value(value.to_numpy())}
    if sparse.issparse(value):
        return {"nonzeros": encode_value(value.data), "indices": value.indices.tolist()}
    if isinstance(value, np.ndarray):
        stride = max(1, -(-value.size // MAX_RECORDED_ENTRIES))
        entries = encode_value(value.ravel()[::stride].tolist())
        return {"shape": list(value.shape), "dtype_kind": value.dtype.kind, "entries": entries}
    if isinstance(value, np.generic):
        return encode_value(value.item())
    if isinstance(value, float):
        return float(f"{value:.12g}") if np.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else repr(value)


def compute_outputs(model, X, output_names):
    return {name: encode_value(OUTPUT_FUNCTIONS[name](model, X)) for name in output_names}


def encode_column(column):
    if column.dtype == object:
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column]
    convert = float if column.dtype.kind == "f" else str
    return [None if pd.isna(cell) else convert(cell) for cell in column]


def encode_input(X):
    """Convert an array, a sparse matrix or a frame to JSON data without loss."""
    if isinstance(X, pd.DataFrame):
        return {"frame": [[name, str(X[name].dtype), encode_column(X[name])] for name in X]}
    if sparse.issparse(X):
        return {"csr": [X.data.tolist(), X.indices.tolist(), X.indptr.tolist()], "shape": X.shape}
    return {"array": np.where(np.isnan(X), None, X).tolist()}


def decode_input(node):
    if "frame" in node:
        columns = node["frame"]
        return pd.DataFrame({name: pd.Series(cells, dtype=dtype) for name, dtype, cells in columns})
    if "csr" in node:
        return sparse.csr_array(tuple(node["csr"]), shape=node["shape"])
    return np.array(node["array"], float)


def make_numeric_data(row_count, seed):
    """Return X (row_count, 3) within the unit ball, and y (row_count, 2) within [-2, 2]."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-500, 500, (row_count, 3)) / 1024
    signal = np.column_stack([np.sin(4 * X[:, 0]) + X[:, 1], np.cos(5 * X[:, 1]) - X[:, 2]])
    return X, (signal + rng.uniform(-0.3, 0.3, signal.shape)).round(3)


def make_typed_table(row_count, seed):
    """Return a frame with a column of each dtype, and a y that depends on every column."""
    rng = np.random.default_rng(seed)
    draws = rng.integers(0, 100, (10, row_count))
    start = pd.Timestamp("2024-03-01")
    X = pd.DataFrame(
        {
            "number": draws[0] / 8,
            "skewed": np.exp(draws[1] / 15).round(2),
            "text_level": np.array(["red", "green", "blue"])[draws[2] % 3],
            "number_level": (draws[3] % 3) * 2.5,
            "date_level": start + pd.to_timedelta(draws[4] % 3, "D"),
            "duration_level": pd.to_timedelta(draws[5] % 2, "h"),
            "date": start + pd.to_timedelta(draws[6], "D"),
            "zoned_date": start.tz_localize("Europe/Berlin") + pd.to_timedelta(draws[7] * 11, "h"),
            "duration": pd.to_timedelta(draws[8], "min"),
            "embedding": list(np.column_stack([draws[9] / 64, draws[9] % 7 / 4])),
        }
    )
    X["text_level"] = X["text_level"].astype("category")
    for index, name in enumerate(["number", "text_level", "number_level", "date", "duration"]):
        X.loc[index::12, name] = None
    y = draws[[0, 1, 6, 7, 8, 9]].sum(axis=0) / 50 + (draws[2:5] % 3).sum(axis=0) + draws[5] % 2
    return X, (y + rng.normal(0, 0.1, row_count)).round(3)


def make_text_table(row_count, seed):
    """Return a frame with a text column for each notation, and a y that depends on all of them."""
    rng = np.random.default_rng(seed)
    layouts = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
    layouts += ["%Y/%m", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%b %Y", "%Y-%m-%dT%H:%M+01:00"]
    draws = rng.integers(0, 1000, (len(layouts) + 4, row_count))
    columns = {
        "plain": [f"{draw / 8}" for draw in draws[0]],
        "decimal_point": [f"${draw * 12.25:,.2f}" for draw in draws[1]],
        "decimal_comma": [
            f"{draw * 12.25:_.2f}".translate({46: ",", 95: "."}) for draw in draws[2]
        ],
        "clock": [f"{draw // 60}:{draw % 60:02}" for draw in draws[3]],
    }
    for index, layout in enumerate(layouts):
        # Two-digit years above 31 cannot be parsed as days, so each layout is unambiguous.
        dates = [dt.datetime(2040, 1, 1) + dt.timedelta(draw * 1.25) for draw in draws[4 + index]]
        columns[f"date_{index}"] = [date.strftime(layout) for date in dates]
    columns["plain"][1] = "n/a"
    return pd.DataFrame(columns), draws.sum(axis=0) / 1000


def make_sparse_data(row_count, seed):
    """Return counts in more than 1,024 columns, for which landmarks stay sparse, and y."""
    rng = np.random.default_rng(seed)
    X = np.zeros((row_count, 1100))
    X[:, ::100] = rng.poisson(0.7, (row_count, 11))
    return sparse.csr_array(X), X[:, 0] - X[:, 500] + X[:, 1000] / 2


def make_regressor(*arguments, **parameters):
    return KernelRegressor(*arguments, **parameters, **COMMON_PARAMETERS)


def make_classifier(*arguments, **parameters):
    return KernelClassifier(*arguments, **parameters, **COMMON_PARAMETERS)


# Each generator below yields (name, fitted model, query rows), and optionally the arguments of a
# later call to partial_fit.


def generate_posterior_cases():
    (X, Y), (query, _) = make_numeric_data(40, 0), make_numeric_data(QUERY_ROW_COUNT, 1)
    (new_X, new_Y), weights = make_numeric_data(6, 2), 1.0 + np.arange(40) % 3
    given = {"gamma": [2.0, 1.0, 0.5], "uncertainty": True}

    model = make_regressor("rbf", alpha=[0.1, 0.3], **given).fit(X, Y, weights)
    yield "rows_posterior", model, query, (new_X, new_Y, weights[:6])
    model = make_regressor("matern52", alpha=0.1, n_components=10, **given).fit(X, Y[:, 0])
    yield "landmarks_posterior", model, query, (new_X, new_Y[:, 0])

    model = make_regressor("matern32", alpha=0.2, fit_intercept=False, **given)
    model.partial_fit(X[:25], Y[:25, 0]).partial_fit(X[25:], Y[25:, 0])
    yield "rows_partial_fit", model, query, (new_X, new_Y[:, 0])
    model = make_regressor("laplacian", gamma=0.7, alpha=0.2, landmarks=X[:8].copy())
    model.partial_fit(X[:25], Y[:25]).partial_fit(X[25:], Y[25:])
    yield "landmarks_partial_fit", model, query, (new_X, new_Y)

    rng = np.random.default_rng(3)
    X = rng.permutation(LOCAL_ROW_COUNT)[:, None] / 4096 - 0.5
    y = (np.sin(6 * X[:, 0]) + rng.normal(0, 0.3, len(X))).astype(np.float32)
    model = make_regressor(
        "matern32", gamma=4.0, alpha=1.0, n_components="all", tol=1e-5, uncertainty=True
    )
    yield "local_posterior", model.fit(X, y), query[:, :1], (new_X[:, :1] + 1e-4, new_Y[:, 0])


def generate_loss_cases():
    (X, Y), (query, _) = make_numeric_data(60, 0), make_numeric_data(QUERY_ROW_COUNT, 1)
    model = make_regressor("matern12", loss="huber", n_components=10, cv=3, y_range=(-0.5, np.inf))
    yield "huber", model.fit(X, Y), query
    model = make_regressor(
        "polynomial", loss="quantile", quantile=0.8, degree=2, coef0=0.5, gamma=1.0, alpha=0.1
    )
    yield "quantile", model.fit(X[:30], Y[:30, 0]), query
    counts = np.random.default_rng(0).poisson(np.exp(1 + Y[:, 0]))
    model = make_regressor("rbf", loss="poisson", n_components=10, uncertainty=True)
    yield "poisson", model.fit(X, counts), query

    noisy = Y + np.random.default_rng(0).normal(0, 0.4, Y.shape)
    model = make_classifier(n_components=10, class_weight={"high": 2.0, "low": 1.0})
    yield "binary_auto", model.fit(X, np.where(noisy[:, 0] > 0, "high", "low")), query
    days = np.datetime64("2024-01-01") + np.digitize(noisy[:, 0], [-0.5, 0.5]).astype("m8[D]")
    model = make_classifier(
        "arccos", loss="log_loss", depth=2, gamma=1.0, alpha=0.1, n_components=9
    )
    yield "multiclass_log_loss", model.fit(X, days), query
    model = make_classifier("rbf", loss="squared_error", n_components=10, precision="float32")
    labels = np.column_stack([noisy > 0.2, X[:, 2] > 0]).astype(int)
    yield "multilabel_float32", model.fit(X, labels), query


def generate_column_cases():
    (X, y), (query, _) = make_typed_table(120, 0), make_typed_table(7, 1)
    query["text_level"] = query["text_level"].cat.rename_categories({"red": "unseen"})
    categories = ["text_level", "number_level", "date_level", "duration_level"]
    learned = make_regressor(n_components=16, categorical_features=categories, uncertainty=True)
    yield "typed_columns", learned.fit(X, y), query
    model = make_regressor(
        learned.kernel_, alpha=learned.alpha_, categorical_features=categories, uncertainty=True
    )
    new_X, new_y = make_typed_table(6, 2)
    new_X["text_level"] = new_X["text_level"].cat.rename_categories({"blue": "added"})
    yield "given_kernel", model.fit(X[:30], y[:30]), query, (new_X, new_y)
    yield "compressed_sum", kernpress.compress(learned, X, y, n_components=8), query
    # This parameter differs from the model's kernel, so it is stored separately.
    kernel = learned.kernel_ + RBF(columns="skewed")
    model = make_regressor(kernel, n_components=6, categorical_features=categories)
    yield "extended_kernel", model.fit(X, y), query

    # The file keeps only the levels of the landmarks, so it must list their codes.
    X = pd.DataFrame({"city": [f"city {letter}" for letter in "abcdefgh"] * 4})
    model = make_regressor(Categorical(), n_components=4).fit(X, np.arange(32.0) % 8)
    yield "level_codes", model, X[:8]

    X, y = make_text_table(60, 0)
    model = make_regressor(Linear(), n_components=20).fit(X[:55], y[:55])
    yield "text_columns", model, X.iloc[[1, 55, 56, 57, 58]]

    (X, y), (query, _) = make_sparse_data(30, 0), make_sparse_data(QUERY_ROW_COUNT, 1)
    model = make_regressor(Tanimoto(), alpha=0.1, uncertainty=True)
    yield "sparse", model.fit(X, y), query, make_sparse_data(6, 2)


def generate_kernel_cases():
    (X, Y), (query, _) = make_numeric_data(40, 0), make_numeric_data(QUERY_ROW_COUNT, 1)
    gram, query_gram = (kernpress.gram(rows, X, kernel="rbf", gamma=2.0) for rows in (X, query))
    model = make_regressor("precomputed", alpha=0.1, landmarks=np.arange(0, 40, 4))
    yield "precomputed", model.fit(gram, Y[:, 0]), query_gram.round(6)

    # Column labels that are not text are stored under their own key.
    frame, query_frame = (
        pd.DataFrame(np.column_stack([rows, rows[:, 2] > 0])) for rows in (X, query)
    )
    kernel = (
        Linear(columns=[1])
        + 0.5 * RBF(gamma=0.3, columns=[1]) * Periodic(period=1.5, columns=[0])
        + Matern(nu=1.5, columns=[0, 2]) * Categorical(columns=[3])
        + Laplacian(columns=[2])
    )
    yield "composed_kernel", make_regressor(kernel, n_components=12).fit(frame, Y), query_frame

    model = make_classifier("ntk", gamma=1.0, alpha=0.1, loss="squared_error")
    labels = np.digitize(Y[:, 0], [-0.7, -0.3, 0.3, 0.7])
    small = kernpress.compress(model.fit(X, labels), X, labels, n_components=6)
    yield "compressed_classifier", small, query

    model = LeverageNystroem(kernel_params={"gamma": 2.0}, n_components=8, **COMMON_PARAMETERS)
    frame, query_frame = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in (X, query))
    yield "nystroem", model.set_output(transform="pandas").fit(frame), query_frame

    model = NormConstrainedRegressor(
        "multinomial", norm_bound=2.0, n_components=10, **COMMON_PARAMETERS
    )
    yield "norm_constrained", model.fit(X, Y[:, 0]), query

    # The jitter of the "paper" schedule affects only rows that equal a landmark.
    given = {"schedule": "paper", "norm_bound": 4.0, "epsilon": 0.5, "y_range": (-2, 2)}
    model = CompressedKernelRegressor(**given, **COMMON_PARAMETERS).fit(X[:20], Y[:20, 0])
    yield "algorithm1", model.certificate_, np.vstack([query, model.landmarks_[:2]])
    # A duplicate row makes the fit store `fault_` instead of a certificate.
    rows = np.append(np.arange(12), 0)
    model = CompressedKernelRegressor("precomputed", kernel_bound=1.0, **given, **COMMON_PARAMETERS)
    model.fit(gram[np.ix_(rows, rows)], Y[rows, 0])
    yield (
        "algorithm1_precomputed",
        model,
        np.vstack([query_gram, gram[model.support_[:2]]])[:, rows],
    )


def generate_certificate_cases():
    (X, Y), (query, _) = make_numeric_data(200, 0), make_numeric_data(QUERY_ROW_COUNT, 1)
    given = {"gamma": 2.0, "alpha": 0.1, "n_components": 8}
    model = make_regressor("rbf", **given)
    yield "certificate_progressive", kernpress.certify(model, X, Y, y_range=(-2, 2)), query

    model, groups = make_classifier("rbf", **given), np.arange(200) // 2
    yield "certificate_split", kernpress.certify(model, X, Y[:, 0] > 0, groups=groups), query

    # Saving a certificate's model, not the certificate, makes `load` return the estimator.
    model = make_regressor("linear", alpha=0.1).fit(X[:50], Y[:50, 0])
    certificate = kernpress.certify_holdout(model, X[50:], Y[50:, 0], delta=0.1)
    yield "certificate_holdout", certificate.model, query


def list_supported_outputs(model, X):
    names = []
    for name, compute_output in OUTPUT_FUNCTIONS.items():
        try:
            compute_output(model, X)
        except AttributeError, TypeError, ValueError:
            continue
        names.append(name)
    return names


def write_case(name, fitted, query, update=None):
    """Save `fitted`, and return the reference values of the model that the release loads."""
    kernpress.save(fitted, get_model_path(name))
    loaded = kernpress.load(get_model_path(name))
    model, encoded_query = get_estimator(loaded), encode_input(query)
    output_names = list_supported_outputs(get_estimator(fitted), query)
    reference = {
        "loaded_type": type(loaded).__name__,
        "estimator_type": type(model).__name__,
        "parameters": encode_value(model.get_params(deep=False)),
        "attributes": {
            key: encode_value(getattr(model, key)) for key in ATTRIBUTE_NAMES if hasattr(model, key)
        },
        "X": encoded_query,
        "outputs": compute_outputs(model, decode_input(encoded_query), output_names),
    }
    if update is not None:
        arguments = [encode_input(argument) for argument in update]
        model.partial_fit(*map(decode_input, arguments))
        reference["partial_fit"] = {
            "arguments": arguments,
            "outputs": compute_outputs(model, decode_input(encoded_query), output_names),
        }
    return reference


def write_cases():
    lines = []
    for generate_cases in (
        generate_posterior_cases,
        generate_loss_cases,
        generate_column_cases,
        generate_kernel_cases,
        generate_certificate_cases,
    ):
        for name, *case in generate_cases():
            reference = json.dumps(write_case(name, *case), separators=(",", ":"), allow_nan=False)
            lines.append(f'"{name}":{reference}')
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    with threadpool_limits(1):
        write_cases()
