"""Restores the kernel that a model with text was fitted with, for its posterior to evaluate."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from kernpress._types import Floats, Points
from kernpress.backends.local import fingerprints
from kernpress.backends.records import Landmarks
from kernpress.data.encoders.category import CategoryEncoder
from kernpress.data.ngrams import TextColumns
from kernpress.model.kernel import Sum
from kernpress.model.model import Model
from kernpress.model.text import DocumentProduct, project_frequencies


def expand_text(model: Model, points: Points, documents: TextColumns) -> tuple[Model, Floats]:
    """Return a model that is equal at these rows and has text in its kernel, and its points.

    Its landmarks and those points have one more column, which holds the index of a document.
    """
    assert model.text is not None and model.text.basis is not None
    projection, landmark_features = model.text.basis
    features = project_frequencies(model.text.compute_frequencies(documents), projection)
    features = sparse.vstack([landmark_features, features], format="csr")
    # Equal documents share an index, so that a query can be recognised as a training row.
    _, first, inverse = np.unique(fingerprints(features), return_index=True, return_inverse=True)
    landmark_indices, indices = np.split(first[inverse], [model.landmarks.size])

    columns = model.columns
    encoders = (*map(columns.get_encoder, range(columns.count)), CategoryEncoder())
    term = DocumentProduct.create_term(1.0, features, columns.count)
    if local := model.local_terms:
        local = replace(local, points=np.pad(local.points, ((0, 0), (0, 1))))
    expanded = replace(
        model,
        local_terms=local,
        columns=replace(columns, count=len(encoders), names=(), encoders=encoders),
        kernel=Sum((*model.kernel.terms, term)),
        landmarks=Landmarks(np.column_stack([model.landmarks.points, landmark_indices])),
        text=None,
    )
    return expanded, np.column_stack([model.create_rows(points, 1).X, indices])
