"""An estimator's file: its Model, its parameters, and the few other attributes that it declares."""

import inspect
import os
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from kernpress.io import container, given_kernel, records, values, version1
from kernpress.io import model as layout
from kernpress.io.container import Tensors
from kernpress.model.evidence import Evidence
from kernpress.model.kernel import Kernel
from kernpress.model.link import Softmax
from kernpress.model.model import Model, get_model

# By name, each class that a file may hold, and the types of its attributes beside `model_`.
ESTIMATORS: dict[str, tuple[type, dict[str, type]]] = {}

# What an absent parameter means, whatever the constructors' defaults become. Part of the format:
# never change a value. A parameter that is not listed is always written.
_ABSENT_PARAMETERS: dict[str, Any] = {
    **dict.fromkeys(("kernel", "gamma", "alpha", "n_components", "landmarks"), "auto"),
    **dict.fromkeys(("precision", "verbose"), "auto"),
    **dict.fromkeys(("y_range", "n_jobs", "random_state", "class_weight", "cv"), None),
    **dict.fromkeys(("norm_bound", "log_norm_bound", "kernel_bound"), None),
    "categorical_features": "from_dtype",
    "text_features": "auto",
    "loss": "squared_error",
    "quantile": 0.5,
    "tweedie_power": 1.5,
    "fit_intercept": True,
    "degree": 3,
    "coef0": 1.0,
    "depth": 1,
    "tol": 0.05,
    "max_iter": 100,
    "uncertainty": False,
    "device": "cpu",
}
# What a document of the wrong structure raises on its way through the checks.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    SafetensorError,
    TypeError,
)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, got {type(path).__name__}")
    return Path(path)


def storable[Estimator: type](**attributes: type) -> Callable[[Estimator], Estimator]:
    """Register an estimator class, and the types of the fitted attributes that its file holds.

    An attribute that is a dataclass also needs its file keys in `records.FIELDS_BY_KEY`.
    """

    def register(kind: Estimator) -> Estimator:
        ESTIMATORS[kind.__name__] = kind, attributes | {"evidence_": Evidence}
        return kind

    return register


def _written_parameters(estimator: Any, model: Model) -> dict[str, Any]:
    # The machine that reads the file may have no GPU.
    given = {k: v for k, v in estimator.get_params(deep=False).items() if k != "device"}
    # The fit has moved a generator on, so its state could not repeat that fit anyway. A splitter
    # is code, and a list of splits belongs to the training rows.
    for name in given.keys() & {"random_state", "cv"}:
        if not isinstance(given[name], int | np.integer):
            given[name] = None
    has_identifiers = any(each.has_identifiers or each.is_text for each in model.columns.encoders)
    if has_identifiers and not isinstance(given.get("landmarks", ""), str):
        given["landmarks"] = model.columns.encode_landmarks(given["landmarks"])
    if isinstance(points := given.get("landmarks"), np.ndarray) and points.dtype == np.float64:
        given["landmarks"] = "model" if np.array_equal(points, model.landmarks.points) else points
    absent = _ABSENT_PARAMETERS
    return {
        k: v for k, v in given.items() if type(v) is not type(absent.get(k, ...)) or v != absent[k]
    }


def describe(estimator: Any) -> tuple[dict[str, Any], Tensors]:
    name = type(estimator).__name__
    kind, declared = ESTIMATORS.get(name, (None, {}))
    if kind is not type(estimator):
        raise TypeError(
            f"model must be one of {', '.join(ESTIMATORS)}, "
            f"got {name}: use pickle or joblib for pipelines and subclasses"
        )
    model = get_model(estimator)
    description, tensors = layout.describe(model)
    attributes = {key: getattr(estimator, key) for key in declared if hasattr(estimator, key)}
    if "report_" in attributes:
        # Timings would make the bytes differ between equal fits.
        attributes["report_"] = replace(attributes["report_"], seconds={})
    document = {"estimator": name, "model": description}

    def encode(key: str, value: Any) -> Any:
        if key == "kernel" and isinstance(value, Kernel):
            return given_kernel.describe(value, model, tensors)
        if key in declared and is_dataclass(value):
            value = records.describe_record(key, value)
        return values.encode(value, key, tensors)

    for part, items in (
        ("parameters", _written_parameters(estimator, model)),
        ("attributes", attributes),
    ):
        document[part] = {key: encode(key, value) for key, value in sorted(items.items())}
    return document, tensors


def to_bytes(estimator: Any) -> bytes:
    """Exactly what `save` writes. Equal models give equal bytes."""
    return container.pack(*describe(estimator))


def _restore(version: int, document: dict[str, Any], tensors: Tensors) -> Any:
    if (name := document["estimator"]) not in ESTIMATORS:
        raise ValueError(f"its estimator must be one of {', '.join(ESTIMATORS)}, got {name!r:.80}")
    if version == 1:
        unchecked, parameters, attributes = version1.migrate(document, tensors)
        model = layout.restore(*layout.describe(unchecked))
    else:
        model = layout.restore(document["model"], tensors)

        def decode(key: str, node: Any) -> Any:
            if key == "kernel" and isinstance(node, dict):
                return given_kernel.restore(node, model, tensors)
            return values.decode(node, tensors)

        parameters, attributes = (
            {key: decode(key, node) for key, node in document[part].items()}
            for part in ("parameters", "attributes")
        )
    if version < 3:
        model = replace(model, columns=replace(model.columns, infers_notations=True))
    kind, declared = ESTIMATORS[name]
    if isinstance(model.link, Softmax) != hasattr(kind, "classes_"):
        raise ValueError(f"its model's link does not suit a {name}")
    names = inspect.signature(kind).parameters
    for key in parameters.keys() - names.keys():
        raise ValueError(f"{name} has no parameter {key!r:.80}")
    if isinstance(points := parameters.get("landmarks"), str) and points == "model":
        parameters["landmarks"] = model.landmarks.points.copy()
    estimator = kind(**{k: v for k, v in _ABSENT_PARAMETERS.items() if k in names} | parameters)
    estimator.model_ = model
    for key, value in attributes.items():
        if key.startswith("__") or hasattr(kind, key) or hasattr(estimator, key):
            raise ValueError(f"its attributes must not set {key!r:.80}")
        expected = declared.get(key, object)
        if is_dataclass(expected):
            value = records.restore_record(key, expected, value)
        if not isinstance(value, expected):
            raise ValueError(f"{key} must be of type {expected.__name__}, got {value!r:.80}")
        setattr(estimator, key, value)
    return estimator.certificate_ if document.get("certificate") else estimator


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one checksummed safetensors file, atomically.

    The file holds the landmarks, which can be rows of the training data. An exact model's also
    holds their targets.

    Parameters
    ----------
    model : fitted kernpress estimator, or a Certificate of one
        Its `compression_` and the timings in its `report_` are left out. A generator given as
        `random_state` is saved as None, as is a `cv` that is no integer, and `device` as "cpu".
    path : str or Path
        A file that is there is replaced.

    Examples
    --------
    >>> import tempfile
    >>> from kernpress import KernelRegressor
    >>> model = KernelRegressor("rbf", gamma=1.0, alpha=0.1).fit([[0.0], [1.0]], [0.0, 1.0])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(model, f"{directory}/model.safetensors")
    ...     loaded = load(f"{directory}/model.safetensors")
    >>> loaded.predict([[0.3]]).tolist() == model.predict([[0.3]]).tolist()
    True
    """
    target = _as_path(path)
    is_certificate = hasattr(model, "risk_bound")
    document, tensors = describe(model.model if is_certificate else model)
    document |= {"certificate": True} if is_certificate else {}
    # Never replace a file by one that cannot be read.
    _restore(container.VERSION, document, tensors)
    container.write(container.pack(document, tensors), target)


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator or certificate that `save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or Path

    Raises
    ------
    ValueError
        If the file is truncated, altered, inconsistent, of another kind or of a newer format.
    """
    source = _as_path(path)
    try:
        return _restore(*container.read(source))
    except ValueError as error:
        raise ValueError(f"cannot load {str(source)!r}: {error}") from error
    except _MALFORMED as error:
        fault = f"it lacks {error}" if type(error) is KeyError else f"it is malformed ({error})"
        raise ValueError(f"cannot load {str(source)!r}: {fault}") from error
