"""The report of a fit, and the warning for one that did not converge."""

import warnings
from dataclasses import dataclass

from sklearn.exceptions import ConvergenceWarning

from kernpress.backends.records import SolveSettings


@dataclass(frozen=True)
class FitReport:
    """How the final model was solved.

    Attributes
    ----------
    solver : {"exact", "all", "direct", "cg"}
        With every unique row a landmark, "exact" factors their kernel matrix and "all" iterates
        without storing it. With fewer, "direct" factors the whole normal matrix, and "cg" iterates
        with a sketch of it.
    precision : {"float32", "float64"}
        Of the kernel values. Long sums and factorisations are always float64.
    whitened : bool
        Whether the features were whitened, as small and ill-conditioned problems are.
    iterations : int
        Of conjugate gradients; the most that any output took.
    residual : float
        The estimated distance from the exact solution, in the units of `tol`. For "exact", the
        relative residual of the linear system.
    converged : bool
        Whether `tol` was met.
    seconds : dict
        Time spent in each phase.
    validation : tuple of (int, float)
        If alpha was tuned or rows were held out: the number of landmarks, and the held-out or
        leave-one-out RMSE as a fraction of y's standard deviation (the geometric mean, with several
        outputs). For classes and other losses, it is the mean loss instead, in standard units.
        For "all", held-out rows are predicted from their neighbours alone, which overestimates
        the error.
    stopped_by : {"given", "rows", "leaves", "plateau", "cap", "memory"}
        What set the number of landmarks.

        - "given": `n_components` was a number or "all", or `landmarks` an array.
        - "rows": every unique row is a landmark, or a linear kernel has one for each column.
        - "leaves": with local terms, a few validated about as well as a solve on all rows.
        - "plateau": more were predicted to gain too little for their time.
        - "cap": the most that "auto" allows for this many rows, or every row of the sample that
          stood for larger data.
        - "memory": the most that fit in the free memory, with some to spare.

        After "cap" or "memory" a larger `n_components` would probably
        be more accurate.
    leaf_row_fraction : float
        The fraction of the training rows on which local terms were solved, leaf by leaf. It is 0
        for a model without leaves, and below 1 where tuning saw only a sample of the rows.
    """

    solver: str
    precision: str
    whitened: bool
    iterations: int
    residual: float
    converged: bool
    seconds: dict[str, float]
    validation: tuple[tuple[int, float], ...] = ()
    stopped_by: str = "given"
    leaf_row_fraction: float = 0.0


def warn_unless_converged(report: FitReport, settings: SolveSettings) -> None:
    if report.converged:
        return
    advice = (
        "raise max_iter, tol or alpha"
        if report.iterations >= settings.max_iter
        else "the problem is too ill-conditioned for float64, so the model may be inaccurate. "
        "Standardise the columns, clip outliers, or raise alpha"
    )
    warnings.warn(
        f"the solver stopped after {report.iterations} iterations at residual "
        f"{report.residual:.3g} (tol={settings.tol:g}): {advice}",
        ConvergenceWarning,
        stacklevel=4,
    )
