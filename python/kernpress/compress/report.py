"""The sizes and validation losses that `compress` measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CompressionReport:
    """The sizes and losses that `compress` measured. Its result holds one as `compression_`.

    Despite the names, an error is the mean of the model's own loss: the mean squared error in the
    units of y, averaged over the outputs, or any other loss summed over them. It is measured on
    validation rows, for a model fitted without them. Those rows also guide the search, so the
    error is somewhat optimistic. A model with leaves is not refitted, so its errors and those of
    its candidates are training errors.

    Attributes
    ----------
    shrunk : bool
        False if nothing smaller met the tolerance, and the model is a copy of the input.
    n_bytes, original_bytes : int
        The size of the file that `save` writes, for this model and for the input.
    n_components : int
        The number of landmarks.
    validation_mse : float
        The error of the returned model, before any refit.
    reference_mse, rise : float or None
        The error of the input model refitted without the validation rows, and the relative rise
        over it. Measured only when compressing to a tolerance, or a linear model.
    trials : tuple of (int, float)
        The bytes and the error of each quantised model that was tried.
    refitted : bool
        If False, the returned model is exactly the one that was measured. If True, it is that model
        fitted on all rows, and is either the input's function or has been checked to have no
        higher error on the validation rows.
    """

    shrunk: bool
    n_bytes: int
    original_bytes: int
    n_components: int
    validation_mse: float
    reference_mse: float | None
    rise: float | None
    trials: tuple[tuple[int, float], ...]
    refitted: bool = False
