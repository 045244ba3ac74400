"""Predicts from a model file as docs/format.md describes it, sharing no code with kernpress."""

import hashlib
import json
import math
from types import SimpleNamespace

import numpy as np
from safetensors import safe_open

from reference import kernel_matrix, mapped, sum_matrix


class CodeReader:
    def __init__(self, data):
        self.bits, self.position = "".join(f"{byte:08b}" for byte in data.tolist()), 0

    def read_field(self, width):
        self.position += width
        return int("0" + self.bits[self.position - width : self.position], 2)

    def read_run(self):
        zeros = self.bits.index("1", self.position) - self.position
        self.position += zeros + 1
        return zeros

    def read_integers(self, n):
        r = self.read_field(6)
        runs = [self.read_run() for _ in range(n)]
        folded = [self.read_field(q + r) + 2 ** (q + r) - 2**r for q in runs]
        return [-(u + 1) // 2 if u % 2 else u // 2 for u in folded]

    def read_reals(self, n):
        return np.array(
            list(map(math.ldexp, self.read_integers(n), self.read_integers(n), strict=False))
        )

    def read_count(self):
        q = self.read_run()
        return self.read_field(q) + 2**q - 1

    def read_flags(self, n):
        return np.array([self.read_field(1) for _ in range(n)], bool)

    def read_grid(self, s, c):
        step, origin, varies = self.read_reals(c), self.read_integers(c), self.read_flags(c)
        is_missing = np.array(
            [self.read_flags(s if step[j] < 0 else 0).tolist() or [0] * s for j in range(c)]
        )
        offsets = np.where(is_missing, np.nan, 0)
        for j in np.flatnonzero(varies):
            offsets[j, is_missing[j] == 0] = self.read_integers(s - is_missing[j].sum())
        return np.abs(step) * (origin + offsets.T)

    def read_features(self):
        p = self.read_count()
        kinds = [("column", "warp", "level", "wave")[self.read_field(2)] for _ in range(p)]
        columns = np.cumsum(self.read_integers(p), dtype=int)
        found = [SimpleNamespace(kind=kinds[i], column=columns[i], numbers=[]) for i in range(p)]
        knot_counts = self.read_integers(kinds.count("warp"))
        for feature, m in zip([f for f in found if f.kind == "warp"], knot_counts, strict=True):
            if m < 0:
                raise ValueError(f"unknown feature kind {4 - m}")
            feature.kind = "warp" if m else "calendar"
        sizes = [2 * m + 1 for m in knot_counts if m]
        for kind, size in (("warp", 0), ("level", 1), ("wave", 2)):
            sizes = [size] * kinds.count(kind) if size else sizes
            numbers = iter(self.read_reals(sum(sizes)))
            for feature, n in zip([f for f in found if f.kind == kind], sizes, strict=True):
                feature.numbers = [next(numbers) for _ in range(n)]
        for feature in found:
            if feature.kind == "calendar":
                feature.numbers = self.read_reals(self.read_count())
        return found

    def read_map(self, features):
        q = self.read_count()
        chosen = [features[i] for i in np.cumsum(np.add(self.read_integers(q), 1), dtype=int) - 1]
        starts_run = self.read_flags(q)
        return chosen, np.append(0, self.read_reals(starts_run.sum()))[np.cumsum(starts_run)]


def read_sum(node, code):
    features, factors = code.read_features(), []
    for factor in node["factors"]:
        chosen, gamma = code.read_map(features)
        shape = {"degree": 3, "coef0": 1.0, "depth": 1} | factor
        factors.append(SimpleNamespace(map=chosen, gamma=gamma, **shape))
    terms = [(amplitude, [factors[i] for i in indices]) for amplitude, *indices in node["terms"]]
    return SimpleNamespace(terms=terms)


def read_coded_leaves(code, term_count, d, k):
    tensors = {"local.points": code.read_grid(code.read_count(), d)}
    for t in range(term_count):
        b = code.read_count()
        tensors[f"local.{t}.split_features"] = code.read_integers(b)
        tensors[f"local.{t}.thresholds"] = code.read_reals(b)
        tensors[f"local.{t}.children"] = np.reshape(code.read_integers(2 * b), (b, 2))
        tensors[f"local.{t}.leaf_starts"] = starts = np.cumsum([0, *code.read_integers(b + 1)])
        tensors[f"local.{t}.rows"] = np.cumsum(code.read_integers(starts[-1]))
        tensors[f"local.{t}.coefficients"] = code.read_grid(starts[-1], k)
    return tensors


def predict_local_terms(node, tensors, X, k):
    code = CodeReader(tensors.get("local.code", tensors.get("local.kernel")))
    terms, scores = read_sum(node, code).terms, np.zeros((len(X), k))
    if "local.code" in tensors:
        tensors = read_coded_leaves(code, len(terms), X.shape[1], k)
    for t, (_, factors) in enumerate(terms):
        keys = "split_features", "thresholds", "children", "leaf_starts", "rows", "coefficients"
        splits, thresholds, children, starts, rows, coefficients = (
            tensors[f"local.{t}.{key}"] for key in keys
        )
        features = mapped(X, [feature for factor in factors for feature in factor.map])
        leaves = np.zeros(len(X), int)
        for i, row in enumerate(features):
            index = 0 if len(thresholds) else -1
            while index >= 0:
                index = children[index, int(row[splits[index]] > thresholds[index])]
            leaves[i] = -1 - index
        for leaf in np.unique(leaves):
            own = slice(starts[leaf], starts[leaf + 1])
            Z = tensors["local.points"][rows[own]].astype(float)
            K = sum_matrix(X[leaves == leaf], Z, SimpleNamespace(terms=[(1.0, factors)]))
            scores[leaves == leaf] += K @ coefficients[own]
    return scores


def read_contents(path):
    with safe_open(path, "numpy") as file:
        version, checksum, text = file.metadata()["kernpress"].split(" ", 2)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    assert version in ("2", "3")
    rest = path.read_bytes().replace(checksum.encode(), b"", 1)
    assert hashlib.sha256(rest).hexdigest()[:16] == checksum
    return json.loads(text), tensors


def predict(path, X):
    document, tensors = read_contents(path)
    model = document["model"]
    s, d, k = model["shape"]
    node, code = dict(model["kernel"]), CodeReader(tensors.get("code", tensors.get("kernel")))
    kernel = read_sum(node, code) if "terms" in node else code.read_reals(node.pop("gammas", 1))
    if "code" in tensors:
        tensors["intercept"] = code.read_reals(k)
        tensors["landmarks"], tensors["coefficients"] = code.read_grid(s, d), code.read_grid(s, k)
    Z = tensors["landmarks"].astype(float)
    if "terms" in node:
        K = sum_matrix(X, Z, kernel)
    elif node["name"] == "precomputed":
        K = X[:, tensors["landmark_rows"]]
    else:
        K = kernel_matrix(X, Z, kernel=node.pop("name"), gamma=kernel, **node)
    low, high = model.get("y_range", [None, None])
    shares, _ = model.get("members", [[1], s])
    each = tensors.get(
        "members", np.vstack([tensors["coefficients"], tensors["intercept"]])[:, None]
    )
    scores = np.tensordot(K, each[:-1], 1) + each[-1]
    if "local_terms" in model:
        scores += predict_local_terms(model["local_terms"], tensors, X, k)[:, None]
    scores = shares @ np.clip(scores, -np.inf if low is None else low, high)
    return scores[:, 0] if model.get("flat", True) else scores
