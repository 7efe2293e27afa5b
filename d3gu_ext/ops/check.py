"""Every kernel against float64 on the CPU, at sizes that overhang the tiles and take a fraction of a second."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from d3gu_ext.ops.best_seeds import best_seeds
from d3gu_ext.ops.distances import distances
from d3gu_ext.ops.draw import draw
from d3gu_ext.ops.farthest_first import farthest_first
from d3gu_ext.ops.fused_heads import FusedHeads
from d3gu_ext.ops.fused_lloyd import lloyd_steps
from d3gu_ext.ops.gains import gains
from d3gu_ext.ops.gradient_utility import feature_gradients, gradient_utility
from d3gu_ext.ops.heads import Heads, Layer
from d3gu_ext.ops.kernel_sums import kernel_sums
from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.nearest import nearest
from d3gu_ext.ops.neighbours import neighbours
from d3gu_ext.ops.points import Frame, Points
from d3gu_ext.ops.weighted_means import weighted_means

_ROWS, _DIM = 389, 331


@dataclass(frozen=True)
class Outcome:
    name: str
    error: float  # relative
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # and so not for NaN


def check_kernels(kernels: Kernels | None, device: torch.device) -> Iterator[Outcome]:
    """The outcome of each case on `device`; with no kernels, of the torch forms."""
    # With few multiprocessors, each block takes several tasks even on small inputs.
    trial = _Trial(kernels and replace(kernels, multiprocessors=2), device)
    cases: list[tuple[str, Callable[[], Tensor], float]] = [
        ("nearest, few centres", partial(trial.nearest, centres=7, offset=0), 1e-2),
        ("nearest, many centres", partial(trial.nearest, centres=300, offset=0), 1e-2),
        ("nearest, tight clusters", partial(trial.nearest, centres=7, offset=1e3), 1e-2),
        ("distances", trial.distances, 1e-5),
        ("gains", trial.gains, 1e-2),
        ("draw", trial.draw, 1e-4),
        ("best_seeds", trial.best_seeds, 0),
        ("lloyd", trial.lloyd, 1e-2),
        ("kernel_sums", trial.kernel_sums, 1e-3),
        ("neighbours", trial.neighbours, 1e-5),
        ("farthest_first", trial.farthest_first, 0),
        ("weighted_means", trial.weighted_means, 1e-5),
        ("gradient_utility", trial.gradient_utility, 2e-3),
        ("feature_gradients", trial.feature_gradients, 5e-3),
    ]
    for name, case, limit in cases:
        yield Outcome(name, float(case().max()), limit)


class _Trial:
    def __init__(self, kernels: Kernels | None, device: torch.device) -> None:
        self._kernels, self._device = kernels, device
        self._generator = torch.Generator().manual_seed(0)

    def nearest(self, centres: int, offset: float) -> Tensor:
        rows, others = self._random(_ROWS, _DIM), self._random(centres, _DIM)
        rows[::3] += offset
        others[::3] += offset
        points, packed = self._pack(rows, others)
        index, distance, _ = nearest(points, packed)
        exact = _squared_distances(rows, others)
        chosen = _chosen(exact, index)
        reported = points.frame.unscaled(distance).cpu()
        return torch.cat([_excess(exact, index), (reported / chosen - 1).abs()])

    def distances(self) -> Tensor:
        rows, centres, index = self._random(_ROWS, _DIM), self._random(5, _DIM), torch.arange(_ROWS, device="cpu") % 5
        points, packed = self._pack(rows, centres)
        got = points.frame.unscaled(distances(points, packed, index.to(self._device)))
        return _error(got, (rows.double() - centres[index]).square().sum(1))

    def gains(self) -> Tensor:
        candidates, judges, weights = self._random(37, _DIM), self._random(_ROWS, _DIM), self._random(_ROWS).abs()
        exact = _squared_distances(candidates, judges)
        distance = exact.mean(0).float()
        points, packed = self._pack(candidates, judges)
        got = gains(points, packed, distance.to(self._device) * points.frame.scale**2, weights.to(self._device))
        return _error(points.frame.unscaled(got), (distance - exact).relu() @ weights.double())

    def draw(self) -> Tensor:
        weights, distance, luck = self._random(3, _ROWS).abs()
        luck, device = luck[:100].frac(), self._device
        got = draw(weights.to(device), distance.to(device), luck.to(device), self._kernels)
        exact = draw(weights.double(), distance.double(), luck.double(), None)
        return torch.stack([_error(*pair) for pair in zip(got, exact, strict=True)])

    def best_seeds(self) -> Tensor:
        rows, (gain, distance) = self._random(120, 3), self._random(2, 120).abs()
        points, _ = self._pack(rows, rows)
        got = best_seeds(points, gain.to(self._device), distance.to(self._device) * points.frame.scale**2, 40)
        points = Frame.around(rows.double(), kernels=None).pack(rows.double())
        exact = best_seeds(points, gain.double(), distance.double() * points.frame.scale**2, 40)
        return torch.tensor(got.tolist() != exact.tolist())

    def lloyd(self) -> Tensor:
        """With more centres than a tile, of which ever fewer move."""
        rows, weights, k = self._random(2 * _ROWS, 12), self._random(2 * _ROWS).abs(), 270
        points, _ = self._pack(rows, rows)
        steps, errors = lloyd_steps(points, weights.to(self._device), points.values[:k], points.norms.new_zeros(())), []
        for _ in range(3):
            members = torch.nn.functional.one_hot(steps.labels.cpu().clamp(0, k - 1), k).T * weights.double()
            steps.iterate(1, allow_empty=True)
            centres, filled = steps.centres.values.cpu(), members.any(1)
            errors.append(_error(centres[filled], (members @ rows.double() / members.sum(1, keepdim=True))[filled]))
            errors.append(_excess(_squared_distances(rows, centres) + 1e-6, steps.labels).max())
        return torch.stack(errors)

    def kernel_sums(self) -> Tensor:
        rows, others = self._random(37, _DIM), self._random(_ROWS, _DIM)
        points, packed = self._pack(rows, others)
        got = kernel_sums(points, packed, points.frame.scale**-2 / _DIM)
        return _error(got, (-_squared_distances(rows, others) / _DIM).exp().sum(1))

    def neighbours(self) -> Tensor:
        rows = self._random(_ROWS, 20)
        points, _ = self._pack(rows, rows)
        exact = _squared_distances(rows, rows).sort().values[:, 1:11]
        return _error(points.frame.unscaled(neighbours(points, 10)[1]), exact)

    def farthest_first(self) -> Tensor:
        rows = self._random(_ROWS, 3)
        between = _squared_distances(rows, rows).float()
        got, exact = (
            farthest_first(matrix, matrix[0], torch.tensor(-1, device=matrix.device), 20, kernels).tolist()
            for matrix, kernels in ((between.to(self._device), self._kernels), (between, None))
        )
        return torch.tensor(got != exact)

    def weighted_means(self) -> Tensor:
        rows, weights = self._random(_ROWS, _DIM), self._random(_ROWS).abs()
        labels = self._random(_ROWS).abs().long().clamp_max(2)
        members = torch.nn.functional.one_hot(labels).T * weights.double()
        got = weighted_means(rows.to(self._device), labels.to(self._device), 3, weights.to(self._device), self._kernels)
        return _error(got.means, members @ rows.double() / members.sum(1, keepdim=True))

    def gradient_utility(self) -> Tensor:
        (features, heads), reference = self._pool()
        results = [gradient_utility(features, heads, self._kernels)]
        if self._kernels:  # what large pools take
            results.append(FusedHeads(self._kernels, heads, features.mean(0), precise=False).utility(features))
        exact = gradient_utility(*reference, None).score
        return torch.stack([_error(result.score, exact) for result in results])

    def feature_gradients(self) -> Tensor:
        (features, heads), reference = self._pool()
        pairs = zip(feature_gradients(features, heads, self._kernels), feature_gradients(*reference, None), strict=True)
        return torch.stack([_error(got, exact) for got, exact in pairs])

    def _pool(self) -> list[tuple[Tensor, Heads]]:
        """One problem, on the device in fp32 and on the CPU in float64."""
        features = self._random(_ROWS, _DIM)
        shapes = [(_DIM, 31), *pairwise([_DIM, 70, 300, 5])]
        layers = [(self._random(outputs, inputs) / inputs**0.5, self._random(outputs)) for inputs, outputs in shapes]
        for weight, bias in layers[1:3]:
            # Rounding may flip a ReLU that is nearly shut, which is no fault. So half are always open, and half shut.
            weight /= 100
            bias.sign_()
        problems = []
        for like in (torch.empty(0, dtype=torch.float32, device=self._device), features.double()):
            classifier, *discriminator = (Layer(weight.to(like), bias.to(like)) for weight, bias in layers)
            problems.append((features.to(like), Heads(classifier, discriminator, 0.5)))
        return problems

    def _pack(self, rows: Tensor, others: Tensor) -> tuple[Points, Points]:
        rows, others = rows.to(self._device), others.to(self._device)
        frame = Frame.around(rows, others, kernels=self._kernels)
        return frame.pack(rows), frame.pack(others)

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")


def _squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(rows.double(), others.double()).square()


def _chosen(squared: Tensor, index: Tensor) -> Tensor:
    return squared.gather(1, index.cpu().clamp(0, squared.shape[1] - 1)[:, None])[:, 0]


def _excess(squared: Tensor, index: Tensor) -> Tensor:
    """How much farther each row's chosen centre is than its nearest."""
    return (_chosen(squared, index) / squared.amin(1)).sqrt() - 1


def _error(got: Tensor, exact: Tensor) -> Tensor:
    return (got.cpu() - exact).abs().max() / exact.abs().max()
