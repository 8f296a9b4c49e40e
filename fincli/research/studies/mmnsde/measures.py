"""The paper's four measures (appendix "Evaluation metrics"), on stated scales.

Paths are [n, steps, d], relative to the last observed value. Each measure divides by the deviation
of the true paths at the last step, and all but the MSE read that step alone.
"""

import numpy as np

KDE_BANDWIDTH = 0.1
MMD_BANDWIDTH = 0.5
TAIL = 0.05
REACH = 8.0
"""Densities are binned to this many deviations from the true mean, and count the rest there."""

NAMES = ("mise", "td", "mmd", "mse")


def measure(true: np.ndarray, generated: np.ndarray) -> dict[str, float]:
    """All four, for paths that are paired by their history."""
    ends, ours = standardised(true, true), standardised(generated, true)
    return {
        "mise": mise(ends, ours),
        "td": float(np.mean([tail_difference(*pair) for pair in zip(ends.T, ours.T, strict=True)])),
        "mmd": mmd(ends, ours),
        "mse": float(np.mean(((true - generated) / true[:, -1].std(0)) ** 2)),
    }


def standardised(paths: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The last step [n, d], less the true mean, over the true deviation."""
    return (paths[:, -1] - true[:, -1].mean(0)) / true[:, -1].std(0)


def density(values: np.ndarray, bandwidth: float = KDE_BANDWIDTH) -> tuple[np.ndarray, np.ndarray]:
    """Grid points, and the Gaussian kernel density of `values` [n, d] on d copies of that grid."""
    from scipy.ndimage import gaussian_filter

    dims = values.shape[1]
    cell = bandwidth / (10 if dims == 1 else 3)
    cells = int((REACH + 4 * bandwidth) / cell)
    edges = cell * np.arange(-cells, cells + 1)
    counts, _ = np.histogramdd(values.clip(-REACH, REACH), [edges] * dims, density=True)
    return edges[1:] - cell / 2, gaussian_filter(counts, bandwidth / cell, mode="constant")


def mise(true: np.ndarray, generated: np.ndarray, bandwidth: float = KDE_BANDWIDTH) -> float:
    """The integrated squared difference between the kernel densities of two samples [n, d]."""
    (grid, theirs), (_, ours) = density(true, bandwidth), density(generated, bandwidth)
    return float(np.square(theirs - ours).sum() * (grid[1] - grid[0]) ** true.shape[1])


def mmd(true: np.ndarray, generated: np.ndarray) -> float:
    """The squared MMD. Its Gaussian kernel is the square, by convolution, of a narrower one."""
    volume = (2 * np.pi * MMD_BANDWIDTH**2) ** (true.shape[1] / 2)
    return volume * mise(true, generated, MMD_BANDWIDTH / np.sqrt(2))


def tail_difference(true: np.ndarray, generated: np.ndarray) -> float:
    """The area between the two distribution functions outside the true 5% and 95% quantiles."""
    low, high = np.quantile(true, [TAIL, 1 - TAIL])
    points = np.sort(np.concatenate([true, generated, [low, high]]))
    theirs, ours = (
        np.searchsorted(np.sort(each), points[:-1], side="right") / len(each)
        for each in (true, generated)
    )
    outside = (points[1:] <= low) | (points[:-1] >= high)
    return float((np.abs(theirs - ours) * np.diff(points))[outside].sum())
