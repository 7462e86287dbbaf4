"""Confidence intervals in closed form."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from sparkcm.metrics.counts import CELLS, Array, Counts, divide

Interval = tuple[Array, Array]

# The fewest effective rows on which a normal approximation may rest.
FEW_ROWS = 5


def z_score(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson(share: Array, rows: Array, z: float) -> Interval:
    spread = divide(z * z, rows)
    centre = share + spread / 2
    half = np.sqrt(spread * (share * (1 - share)).clip(0) + spread**2 / 4)
    lower, upper = (centre - half) / (1 + spread), (centre + half) / (1 + spread)
    return np.where(share == 0, 0.0, lower), np.where(share == 1, 1.0, upper)


def effective_rows(hits: Array, misses: Array, hit_weight: Array, miss_weight: Array) -> Array:
    """The number of unweighted rows that would give a share the same variance, from each side's typical weight."""
    return divide((hits + misses) ** 2, misses * hit_weight + hits * miss_weight)


def normal(value: Array, variance: Array, z: float, holds: Array) -> Interval:
    """Value plus and minus z standard errors; undefined where the approximation does not hold or has no spread."""
    half = z * np.sqrt(np.where(holds & (variance > 1e-26), variance, np.nan))
    return value - half, value + half


def derivatives(formula: Callable[[Counts], Array], counts: Counts) -> dict[str, Array]:
    """The formula's slope in each cell. A complex step gives it to machine precision, with nothing derived by hand."""
    step = 1e-30
    return {
        cell: np.imag(formula(replace(counts, **{cell: getattr(counts, cell) + step * 1j}))) / step for cell in CELLS
    }
