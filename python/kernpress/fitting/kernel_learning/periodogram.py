"""Finds periods of y in one column, from the periodogram, in O(n log n)."""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.signal import find_peaks

from kernpress._types import Floats, Indices

# The number of frequencies per peak width, which is one cycle over the range of x. A coarser grid
# can miss the top of a peak.
FREQUENCY_OVERSAMPLING = 8
# A cycle must repeat this often to be told from a trend.
MIN_CYCLE_COUNT = 4
# A cycle's amplitude over the median within an octave of it. White noise exceeds this at one
# frequency in 2³⁶, which leaves a margin for the error of the median.
MIN_PEAK_RATIO = 6
# Each cycle of an index adds two features to every stationary term.
MAX_INDEX_CYCLES = 2


class _Periodogram(NamedTuple):
    frequencies: Floats  # in cycles over the range of x, from 1
    amplitudes: Floats
    peaks: Indices  # the highest first


def _compute_periodogram(x: Floats, y: Floats, unique_x: Floats) -> _Periodogram:
    """Remove a quadratic trend from y, and transform the rest. It needs 4 unique values."""
    x_range = unique_x[-1] - unique_x[0]
    x = (x - unique_x[0]) / x_range
    residuals = y - np.polynomial.Polynomial.fit(x, y, deg=2)(x)
    # The rows may be a sparse sample of a long series, whose time step only the smallest spacings
    # show.
    time_step = np.quantile(np.diff(unique_x), 0.05, method="lower")
    step_count = np.clip(x_range / time_step, 4, 16 * len(x))
    # Rounding x to half a step shifts a phase by at most π/4, at the Nyquist frequency.
    bin_count = 2 * round(step_count)
    binned = np.bincount(np.rint(x * bin_count).astype(np.intp), residuals)
    size = next_fast_len(FREQUENCY_OVERSAMPLING * bin_count, real=True)
    first_index, nyquist_index = size // bin_count, size // 4
    amplitudes = np.abs(rfft(binned.astype(np.float32), size)[first_index:nyquist_index])
    # The padding lets the first and last frequencies be peaks.
    peaks = find_peaks(np.pad(amplitudes, 1, constant_values=-1))[0] - 1
    frequencies = np.arange(first_index, nyquist_index) * bin_count / size
    return _Periodogram(frequencies, amplitudes, peaks[np.argsort(-amplitudes[peaks])])


def find_candidate_periods(x: Floats, y: Floats) -> list[float]:
    """Return initial values for the period of y in x, the most likely first."""
    is_finite = np.isfinite(x)
    x, y = x[is_finite], y[is_finite]
    if len(unique_x := np.unique(x)) <= 3:
        return [1.0]
    frequencies, _, peaks = _compute_periodogram(x, y, unique_x)
    periods: list[float] = (np.ptp(unique_x) / frequencies[peaks]).tolist()
    # The highest peak may be the second harmonic, so twice its period is the third candidate.
    periods.insert(2, 2 * periods[0])
    return periods


def find_index_periods(x: Floats, y: Floats, unique_x: Floats) -> tuple[float, ...]:
    """Return the periods that stand out from the noise, if x is an evenly spaced index.

    An index lies on a grid, and fills its range uniformly.
    """
    if len(unique_x) < 4 * MIN_CYCLE_COUNT:
        return ()
    is_finite = np.isfinite(x)
    x, y = x[is_finite], y[is_finite]
    x_range, spacings = unique_x[-1] - unique_x[0], np.diff(unique_x)
    if not x_range < 16 * len(x) * spacings.min():
        return ()
    quarter_counts = np.bincount(np.minimum((x - unique_x[0]) / x_range * 4, 3).astype(np.intp))
    steps = spacings / spacings.min()
    if quarter_counts.min() < len(x) / 8 or np.abs(steps - np.rint(steps)).max() > 0.1:
        return ()
    frequencies, amplitudes, peaks = _compute_periodogram(x, y, unique_x)
    step, found = x_range / np.rint(steps).sum(), list[float]()
    # A slow trend may have the highest peaks, and a cycle has side lobes.
    for peak in peaks[frequencies[peaks] >= MIN_CYCLE_COUNT][: 4 * MAX_INDEX_CYCLES]:
        frequency = frequencies[peak]
        octaves = slice(*np.searchsorted(frequencies, [frequency / 2, 2 * frequency]))
        is_new = all(abs(np.log(frequency * period / x_range)) > 0.2 for period in found)
        if is_new and amplitudes[peak] > MIN_PEAK_RATIO * np.median(amplitudes[octaves]):
            # Most periods are a whole number of steps, which keeps a forecast in phase.
            rounded = step * round(x_range / frequency / step)
            is_whole = abs(x_range / rounded - frequency) < 2 / FREQUENCY_OVERSAMPLING
            found.append(float(rounded if is_whole else x_range / frequency))
    return tuple(found[:MAX_INDEX_CYCLES])
