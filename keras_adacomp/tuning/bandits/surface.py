"""A belief about the height at every point, given the heights of the arms.

The height is a valley along the rate axis, plus a smooth departure from it over all axes, plus
noise. Valleys and Gaussian-process kernels are drawn from a prior and weighed by the evidence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .arms import Domain
from .heights import CEILING

# For one axis and for several, where a few kernels are fitted and not only drawn.
VALLEYS, KERNELS = (1536, 192), (32, 16)
COMPONENTS = 192
MOVES = 12
REDRAWN = 2  # of a kernel's numbers, on average, in one move
# The width taken for an axis that is not on a log scale.
DEFAULT_DECADES = 4.0
# How far a height may stray from any valley, as a share of that height: likewise.
WALL_ROUGHNESS = 0.26, 0.38
# The fall in height along an axis that has a leaning: its mean and its standard deviation.
TILT = 0.25, 0.35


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
        count = VALLEYS[domain.dimensions > 1]

        def around(median: float, spread: float) -> np.ndarray:
            return median * np.exp(spread * rng.standard_normal((count, 1)))

        self.axis = domain.rate_axis
        self.decades = domain.decades or DEFAULT_DECADES
        self.centre = np.linspace(-0.02, 1.02, count)[:, None]
        depth = around(1.0, 0.45)
        plateau = np.minimum(around(1.7, 0.7), CEILING)
        if domain.dimensions > 1:  # among several axes, the rate may not be what matters
            depth[rng.random(count) < 0.3] = 0
        # Each side has its height one decade out, and the power by which it grows.
        slope = depth * around(0.11, 0.6), around(1.6, 0.13)
        wall = depth * around(0.4, 0.8), around(2.3, 0.2)
        # Some walls are cliffs, as where plain SGD diverges or every unit dies.
        wall[0][rng.random(count) < 0.15] *= 8
        # Often both sides level off at chance, but a wall may also explode or stay low.
        own_limit = rng.random((count, 1)) < 0.4
        overflow = np.where(own_limit, np.minimum(around(2.0, 1.3), CEILING), plateau)
        self.sides = np.array([(*slope, plateau), (*wall, overflow)], dtype=np.float32)
        # Not every axis is a rate, so some valleys face the other way.
        self.facing = np.where(rng.random((count, 1)) < 0.01, -1.0, 1.0)
        self.tilts = np.zeros((count, domain.dimensions))
        if any(domain.leanings):
            self.tilts -= rng.normal(*TILT, self.tilts.shape) * domain.leanings

    def __call__(self, points: np.ndarray, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns one row of heights for each valley."""
        centre, tilt = self.centre[which], self.tilts[which] @ (points.T - 0.5)
        if self.axis is None:
            return tilt
        offset = (points[:, self.axis] - centre) * (self.facing[which] * self.decades)
        # Single precision is ample for a prior, and its powers are several times as fast.
        distance = np.abs(offset, dtype=np.float32)
        low, high = (
            limit * np.tanh(size / limit * distance**power)
            for size, power, limit in self.sides[:, :, which]
        )
        return np.where(offset < 0, low, high) + tilt


class Kernels:
    """Matern 5/2 kernels, each with its own size, noise and length along each axis."""

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.domain = domain
        if domain.dimensions == 1:
            ranges = [(0.02, 0.3), (0.12, 0.5) if domain.rate_axis == 0 else (0.2, 2.5)]
        else:
            # Points lie further apart among more axes, and so must the lengths that link them.
            shortest = [0.08 if i == domain.rate_axis else 0.13 for i in range(domain.dimensions)]
            lengths = math.sqrt(domain.dimensions) * np.array(shortest)
            ranges = [(0.1, 3.0), *zip(lengths, 28 * lengths, strict=True)]
        self.bounds = np.log([(0.003, 0.1), *ranges]).T
        # One row for each kernel: the logarithms of its noise, size and lengths.
        count = KERNELS[domain.dimensions > 1]
        self.logs = rng.permuted(np.linspace(self.bounds[0], self.bounds[1], count), axis=0)
        self.logs[:2, 0] = np.log([0.2, 0.4])
        self.bounds[1, 0] = np.log(0.4)

    @property
    def noise(self) -> np.ndarray:
        return np.exp(self.logs[:, 0])

    def squared_gaps(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        axes = range(self.domain.dimensions)
        return np.stack([self.domain.gaps(these, those, axis) for axis in axes]) ** 2

    @staticmethod
    def covariance(logs: np.ndarray, squared_gaps: np.ndarray) -> np.ndarray:
        """The added constant leaves the level of the floor free."""
        reach = np.sqrt(5 * np.tensordot(np.exp(-2 * logs[:, 2:]), squared_gaps, 1))
        return np.exp(2 * logs[:, 1, None, None] - reach) * (1 + reach + reach**2 / 3) + 1.0


class Surface:
    """The posterior, as an equal mixture of `COMPONENTS` pairs of a valley and a kernel."""

    def __init__(self, evidence: Evidence, domain: Domain, rng: np.random.Generator) -> None:
        self.valleys, self.kernels = Valleys(domain, rng), Kernels(domain, rng)
        self.evidence, self.points = evidence, evidence.points
        self._gaps = self.kernels.squared_gaps(self.points, self.points)
        residuals = evidence.heights - self.valleys(self.points)
        log_weights = self._weigh(residuals)
        if domain.dimensions > 1:
            # In many axes a fixed sample has no kernel that fits, so it is moved to where they do.
            kernel_of, valley_of = _draw(log_weights, len(log_weights))
            self._move(self.kernels.logs[kernel_of], residuals[valley_of], rng)
            log_weights = self._weigh(residuals)
            log_weights -= np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
        self.kernel_of, self.valley_of = _draw(log_weights, COMPONENTS)
        self.residuals = residuals[self.valley_of]

    def _factor(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each kernel's Cholesky factor, and its misfit apart from the residuals'."""
        evidence = self.evidence
        above = evidence.heights - evidence.heights.min()
        # Runs on a wall are noisier than runs on the floor.
        roughness = WALL_ROUGHNESS[self.kernels.domain.dimensions > 1]
        noise = np.exp(2 * logs[:, :1]) + (roughness * above) ** 2
        variances = noise / evidence.runs + evidence.doubts**2
        covariance = Kernels.covariance(logs, self._gaps) + variances[:, :, None] * np.eye(
            len(above)
        )
        factor = np.linalg.cholesky(covariance)
        volume = 2 * np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(1)
        replays = ((evidence.runs - 1) * np.log(noise) + evidence.scatter / noise).sum(1)
        return factor, volume + replays

    def _weigh(self, residuals: np.ndarray) -> np.ndarray:
        """Returns the log likelihood of each kernel with each valley."""
        factor, misfit = self._factor(self.kernels.logs)
        self.whiten = np.linalg.inv(factor)
        whitened = (whiten @ residuals.T for whiten in self.whiten)
        return -0.5 * (np.array([np.einsum("av,av->v", w, w) for w in whitened]) + misfit[:, None])

    def _move(self, logs: np.ndarray, residuals: np.ndarray, rng: np.random.Generator) -> None:
        """Metropolis steps, one chain for each kernel with its own valley."""

        def misfit_of(logs: np.ndarray) -> np.ndarray:
            factor, misfit = self._factor(logs)
            return misfit + np.square(np.linalg.solve(factor, residuals[:, :, None])).sum((1, 2))

        misfit, (low, high) = misfit_of(logs), self.kernels.bounds
        for _ in range(MOVES):
            redrawn = rng.random(logs.shape) < REDRAWN / logs.shape[1]
            proposal = np.where(redrawn, rng.uniform(low, high, logs.shape), logs)
            proposed = misfit_of(proposal)
            taken = proposed - misfit < 2 * rng.exponential(size=len(logs))
            logs[taken], misfit[taken] = proposal[taken], proposed[taken]
        self.kernels.logs = logs

    @property
    def noise(self) -> float:
        """The standard deviation of one run near the floor."""
        return float(np.median(self.kernels.noise[self.kernel_of]))

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the standard deviation at each point, one row a component."""
        means = self.valleys(points, self.valley_of)
        deviations = np.empty_like(means)
        used = np.unique(self.kernel_of)
        logs = self.kernels.logs[used]
        crosses = Kernels.covariance(logs, self.kernels.squared_gaps(self.points, points))
        for kernel, size, cross in zip(used, np.exp(logs[:, 1]), crosses, strict=True):
            rows, whiten = self.kernel_of == kernel, self.whiten[kernel]
            explained = whiten @ cross
            means[rows] += self.residuals[rows] @ whiten.T @ explained
            variance = size**2 + 1.0 - np.square(explained).sum(0)
            deviations[rows] = np.sqrt(np.maximum(variance, 1e-12))
        return means, deviations


def _draw(log_weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the valley of evenly spaced draws."""
    weights = np.cumsum(np.exp(log_weights - log_weights.max()))
    drawn = np.searchsorted(weights, (np.arange(count) + 0.5) / count * weights[-1])
    return np.divmod(drawn, log_weights.shape[1])
