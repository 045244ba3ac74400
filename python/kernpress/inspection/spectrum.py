"""What `spectrum` returns."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernpress._types import Floats
from kernpress.backends.blas import serial_blas
from kernpress.data.parameters import as_choice, as_count, as_positive
from kernpress.inspection.decay import KINDS, MIN_POINTS, Decay, fit_law
from kernpress.inspection.nystrom import Decomposition, Residual, largest_eigenvalue
from kernpress.inspection.plots import given_or_new

# An eigenvalue this many times the residual's norm is at most 20% under the truth.
_RESOLVED = 4
# Eigenvalues that fall by less are one plateau, as d alike columns give, and show no law.
MIN_FALL = 3


class Bracket(NamedTuple):
    """A quantity that is known only within limits.

    Attributes
    ----------
    lower, upper : float
        Guaranteed to enclose the truth.
    estimate : float
        A guess between them.
    """

    lower: float
    estimate: float
    upper: float


def _dimension(eigenvalues: Floats, eta: float) -> float:
    return float(np.sum(eigenvalues / (eigenvalues + eta)))


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """The leading eigenvalues of K/n, and what follows from them. Print it for a summary.

    Guarantees allow for rounding. They concern these n rows, not the population behind them.

    Attributes
    ----------
    eigenvalues : ndarray of shape (s,)
        Estimates, largest first, one for each landmark. They err low.
    lower, upper : ndarray of shape (s,)
        Guaranteed to enclose each true eigenvalue.
    probable_upper : ndarray of shape (s,)
        Tighter than `upper`. All hold together with probability 1 − delta.
    residual : Residual
        The width of those brackets: ``guaranteed``, ``probable`` and ``estimate``.
    n_resolved : int
        An estimate of how many eigenvalues stand well clear of the residual.
    decay : Decay or None
        An estimate: the better law for the resolved eigenvalues. None if too few, or flat.
    trace : float
        The sum of all n eigenvalues.
    n_samples, kernel, gamma
        What was measured. `gamma` has one value per column.
    """

    eigenvalues: Floats
    n_samples: int
    kernel: str
    gamma: Floats
    _parts: Decomposition = field(repr=False)

    @property
    def trace(self) -> float:
        return self._parts.trace

    @property
    def residual(self) -> Residual:
        return self._parts.residual

    @property
    def lower(self) -> Floats:
        return np.maximum(self.eigenvalues - self._parts.rounding, 0)

    @property
    def upper(self) -> Floats:
        return self.eigenvalues + (self._parts.rounding + self.residual.guaranteed)

    @property
    def probable_upper(self) -> Floats:
        return self.eigenvalues + (self._parts.rounding + self.residual.probable)

    @property
    def n_resolved(self) -> int:
        return int(np.count_nonzero(self.eigenvalues > _RESOLVED * self.residual.estimate))

    @property
    def decay(self) -> Decay | None:
        seen = self.eigenvalues[1 : self.n_resolved]
        falls = len(seen) >= MIN_POINTS and seen[0] >= MIN_FALL * seen[-1]
        return self.fit_decay() if falls else None

    def fit_decay(self, kind: str = "auto", window: tuple[int, int] | None = None) -> Decay:
        """An estimate of the decay, by a law and over a window of your choice.

        Parameters
        ----------
        kind : {"auto", "polynomial", "exponential"}, default="auto"
            "auto" takes the one with the smaller misfit.
        window : (int, int), default=(2, n_resolved)
            The first and last eigenvalue, counted from 1. The default skips the largest, which
            mostly measures the kernel's mean.

        Returns
        -------
        Decay
        """
        as_choice(kind, "kind", ("auto", *KINDS))
        if window is None:
            if self.n_resolved <= MIN_POINTS:
                raise ValueError(
                    f"a decay needs {MIN_POINTS + 1} resolved eigenvalues, got "
                    f"{self.n_resolved}: raise n_components, or pass a window"
                )
            window = (2, self.n_resolved)
        if not isinstance(window, tuple | list) or len(window) != 2:
            raise ValueError(f"window must be (first, last), got {window!r}")
        positive = int(np.count_nonzero(self.lower))
        first, last = (as_count(end, "each end of window", positive) for end in window)
        if last - first + 1 < MIN_POINTS:
            raise ValueError(f"window must span {MIN_POINTS} eigenvalues, got {window!r}")
        kinds = KINDS if kind == "auto" else (kind,)
        fits = [fit_law(self.eigenvalues, law, (first, last)) for law in kinds]
        return min(fits, key=lambda fit: fit.misfit)

    def effective_dimension(self, eta: float) -> Bracket:
        """Σ λ/(λ + eta) over all n eigenvalues λ of K/n. A ridge `alpha` has eta = alpha/n.

        Returns
        -------
        Bracket
            `lower` and `upper` are guarantees, and part widely once eta is far under the
            residual's trace. `estimate` extrapolates the decay.
        """
        eta, n = as_positive(eta, "eta"), self.n_samples
        lower = _dimension(self.lower, eta)
        # λ/(λ + eta) is concave, so the trace that is unaccounted for adds most if spread evenly.
        missing = max(0.0, self.trace - float(self.lower.sum())) + self._parts.rounding
        upper = min(float(n), lower + missing / (eta + missing / n))
        return Bracket(lower, min(upper, max(lower, _dimension(self._extrapolated(), eta))), upper)

    def landmarks_needed(self, eta: float) -> Bracket:
        """How many landmarks give K̄ ⪯ K ⪯ K̄ + eta·n·I, with K̄ their Nyström approximation.

        Returns
        -------
        Bracket of int
            Guarantees: no choice of fewer than `lower` landmarks does, and some choice of `upper`
            does (n, unless those drawn here are proven to). `estimate` is for leverage sampling.
        """
        eta, n = as_positive(eta, "eta"), self.n_samples
        lower = int(np.count_nonzero(self.lower > eta))
        spare = eta - self._parts.rounding
        proven = self._shortest_prefix(spare - self.residual.guaranteed)
        upper = n if proven is None else min(n, proven)
        estimate = self._shortest_prefix(spare - self.residual.estimate)
        if estimate is None:
            # Assume as many landmarks for each eigenvalue above the residual as were spent here.
            extrapolated = self._extrapolated()
            reached = max(1, int(np.count_nonzero(extrapolated > self.residual.estimate)))
            growth = max(1.0, float(np.count_nonzero(extrapolated > eta) / reached))
            estimate = round(len(self._parts.moments) * growth)
        return Bracket(lower, min(upper, max(lower, estimate)), upper)

    def plot(self, ax: Any = None) -> Any:
        """Draw the eigenvalues, their brackets and the decay, and return the matplotlib Axes.

        Needs the ``plot`` extra.
        """
        ax, decay = given_or_new(ax), self.decay
        # Past these, rounding is all there is to see.
        shown = np.arange(max(1, int(np.count_nonzero(self.lower))))
        values = self.eigenvalues[shown]
        (line,) = ax.plot(shown + 1, values, marker=".", markersize=3, label="Nyström eigenvalues")
        for label, upper, alpha in (
            ("guaranteed", self.upper, 0.13),
            (f"with probability {1 - self.residual.delta:.10g}", self.probable_upper, 0.26),
        ):
            shade = {"color": line.get_color(), "alpha": alpha, "linewidth": 0}
            ax.fill_between(shown + 1, self.lower[shown], upper[shown], label=label, **shade)
        if decay is not None:
            i = np.arange(decay.window[0], decay.window[1] + 1)
            ax.plot(i, decay(i), "--", color="black", linewidth=1, label=f"estimate: {decay}")
        ax.set(xscale="linear" if decay and decay.kind == "exponential" else "log", yscale="log")
        title = f"{self.kernel} kernel, {self.n_samples:,} rows"
        ax.set(xlabel="index i", ylabel="eigenvalue of K/n", title=title)
        ax.legend(loc="lower left", fontsize="small")
        return ax

    def __repr__(self) -> str:
        residual, decay = self.residual, self.decay
        leading = ", ".join(f"{value:.3g}" for value in self.eigenvalues[:5])
        law = "none seen in the resolved eigenvalues" if decay is None else f"{decay.kind}, {decay}"
        lines = [
            f"Spectrum of K/n: {self.kernel} kernel, {self.n_samples:,} rows, "
            f"{len(self._parts.moments):,} landmarks"
        ]
        if len(self.gamma):
            low, high = (f"{value:.3g}" for value in (self.gamma.min(), self.gamma.max()))
            lines.append(f"  gamma: {low}" + ("" if low == high else f" to {high}, by column"))
        lines += [
            f"  leading eigenvalues: {leading} (all sum to {self.trace:.3g})",
            "  each true eigenvalue is no smaller, and larger by at most",
            f"    {residual.guaranteed:.3g} (guaranteed)",
            f"    {residual.probable:.3g} (with probability {1 - residual.delta:.10g})",
            f"    {residual.estimate:.3g} (estimate)",
            f"  decay (estimate): {law}",
        ]
        return "\n".join(lines)

    def _shortest_prefix(self, allowance: float) -> int | None:
        """The least k for which keeping only k landmarks adds at most this to the residual."""
        if allowance < 0:
            return None
        moments = self._parts.moments
        with serial_blas():
            return bisect_left(
                range(len(moments)),
                True,
                key=lambda k: largest_eigenvalue(moments[k:, k:]) <= allowance,
            )

    def _extrapolated(self) -> Floats:
        """Estimates of all n eigenvalues: the missing trace is shared out along the decay."""
        values = np.zeros(self.n_samples)
        values[: len(self.eigenvalues)] = self.lower
        shares = np.ones(self.n_samples)
        if (decay := self.decay) is not None:
            shortfall = decay(np.arange(1, self.n_samples + 1)) - values
            # A deficit inside the window is the fit's error. None exceeds the residual's norm.
            shortfall[: decay.window[1]] = 0
            if shortfall.max() > 0:
                shares = shortfall.clip(0, self.residual.estimate)
        missing = max(0.0, self.trace - float(self.eigenvalues.sum()))
        return np.asarray(values + missing * (shares / shares.sum()))
