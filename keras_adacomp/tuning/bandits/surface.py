"""A belief about the height at every point, given the heights of the arms.

The height is a valley along the rate axis, plus a smooth departure from it over all axes, plus
noise. Valleys and Gaussian-process kernels are drawn from a prior and weighed by the evidence.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .arms import Domain
from .heights import CEILING

VALLEYS = 1536
KERNELS = 32
COMPONENTS = 192
# The width taken for an axis that is not on a log scale.
DEFAULT_DECADES = 4.0
# How far a height may stray from any valley, as a share of that height.
WALL_ROUGHNESS = 0.26


@dataclass(frozen=True)
class Evidence:
    """One row for each arm."""

    points: np.ndarray
    heights: np.ndarray  # the mean over its runs
    runs: np.ndarray
    doubts: np.ndarray  # the error of a height that was forecast from an unfinished run
    scatter: np.ndarray  # the sum of squares of its runs about their mean


class Valleys:
    """Height against log rate: a slow fall as the rate rises, a floor, then a steeper wall."""

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        def around(median: float, spread: float) -> np.ndarray:
            return median * np.exp(spread * rng.standard_normal((VALLEYS, 1)))

        self.axis = domain.rate_axis
        self.decades = domain.decades or DEFAULT_DECADES
        self.centre = np.linspace(-0.02, 1.02, VALLEYS)[:, None]
        depth = around(1.0, 0.45)
        plateau = np.minimum(around(1.7, 0.7), CEILING)
        if domain.dimensions > 1:  # among several axes, the rate may not be what matters
            depth[rng.random(VALLEYS) < 0.3] = 0
        # Each side has its height one decade out, and the power by which it grows.
        slope = depth * around(0.11, 0.6), around(1.6, 0.13)
        wall = depth * around(0.4, 0.8), around(2.3, 0.2)
        # Some walls are cliffs, as where plain SGD diverges or every unit dies.
        wall[0][rng.random(VALLEYS) < 0.15] *= 8
        # Often both sides level off at chance, but a wall may also explode or stay low.
        own_limit = rng.random((VALLEYS, 1)) < 0.4
        overflow = np.where(own_limit, np.minimum(around(2.0, 1.3), CEILING), plateau)
        self.sides = np.array([(*slope, plateau), (*wall, overflow)], dtype=np.float32)
        # Not every axis is a rate, so some valleys face the other way.
        self.facing = np.where(rng.random((VALLEYS, 1)) < 0.01, -1.0, 1.0)

    def __call__(self, points: np.ndarray, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns one row of heights for each valley."""
        centre = self.centre[which]
        if self.axis is None:
            return np.zeros((len(centre), len(points)))
        offset = (points[:, self.axis] - centre) * (self.facing[which] * self.decades)
        # Single precision is ample for a prior, and its powers are several times as fast.
        distance = np.abs(offset, dtype=np.float32)
        low, high = (
            limit * np.tanh(size / limit * distance**power)
            for size, power, limit in self.sides[:, :, which]
        )
        return np.where(offset < 0, low, high).astype(float)


class Kernels:
    """Matern 5/2 kernels, each with its own size, noise and length along each axis."""

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        def between(low: float, high: float) -> np.ndarray:
            return rng.permutation(np.geomspace(low, high, KERNELS))

        self.domain = domain
        self.noise = between(0.003, 0.1)
        self.noise[:2] = 0.2, 0.4
        self.size = between(0.02, 0.3) if domain.dimensions == 1 else between(0.07, 1.2)
        self.lengths = np.stack([between(0.2, 2.5) for _ in domain.levels], axis=1)
        if domain.rate_axis is not None:
            self.lengths[:, domain.rate_axis] = between(0.12, 0.5)

    def __call__(
        self, these: np.ndarray, those: np.ndarray, which: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        gaps = np.stack([self.domain.gaps(these, those, i) for i in range(self.domain.dimensions)])
        reach = np.sqrt(5 * np.tensordot(self.lengths[which] ** -2, gaps**2, 1))
        return self.size[which, None, None] ** 2 * (1 + reach + reach**2 / 3) * np.exp(-reach)


class Surface:
    """The posterior, as an equal mixture of `COMPONENTS` pairs of a valley and a kernel."""

    def __init__(self, evidence: Evidence, domain: Domain, rng: np.random.Generator) -> None:
        self.valleys, self.kernels = Valleys(domain, rng), Kernels(domain, rng)
        self.points = evidence.points
        above = evidence.heights - evidence.heights.min()
        # Runs on a wall are noisier than runs on the floor.
        noise = self.kernels.noise[:, None] ** 2 + (WALL_ROUGHNESS * above) ** 2
        variances = noise / evidence.runs + evidence.doubts**2
        # The added constant leaves the level of the floor free.
        covariance = self.kernels(self.points, self.points) + 1.0
        covariance += variances[:, :, None] * np.eye(len(above))
        factor = np.linalg.cholesky(covariance)
        self.whiten = np.linalg.inv(factor)
        residuals = evidence.heights - self.valleys(self.points)

        whitened = (whiten @ residuals.T for whiten in self.whiten)
        misfit = np.array([np.einsum("av,av->v", each, each) for each in whitened])
        volume = 2 * np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(1)
        replays = ((evidence.runs - 1) * np.log(noise) + evidence.scatter / noise).sum(1)
        log_weights = -0.5 * (misfit + (volume + replays)[:, None])
        weights = np.cumsum(np.exp(log_weights - log_weights.max()))
        drawn = np.searchsorted(weights, (np.arange(COMPONENTS) + 0.5) / COMPONENTS * weights[-1])
        self.kernel_of, self.valley_of = np.divmod(drawn, VALLEYS)
        self.residuals = residuals[self.valley_of]

    @property
    def noise(self) -> float:
        """The standard deviation of one run near the floor."""
        return float(np.median(self.kernels.noise[self.kernel_of]))

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the standard deviation at each point, one row a component."""
        means = self.valleys(points, self.valley_of)
        deviations = np.empty_like(means)
        used = np.unique(self.kernel_of)
        for kernel, cross in zip(used, self.kernels(self.points, points, used), strict=True):
            rows, whiten = self.kernel_of == kernel, self.whiten[kernel]
            explained = whiten @ (cross + 1.0)
            means[rows] += self.residuals[rows] @ whiten.T @ explained
            variance = self.kernels.size[kernel] ** 2 + 1.0 - np.square(explained).sum(0)
            deviations[rows] = np.sqrt(np.maximum(variance, 1e-12))
        return means, deviations
