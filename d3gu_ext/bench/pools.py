"""Seeded synthetic target pools with the shapes of the three benchmarks, and heads fitted to them.

A stand-in for encoded images, for timing only: classes overlap, each domain bends them its own way, the noise has a
long-tailed spectrum, and the classifier is fitted on the source alone, so it is wrong and unsure on much of the pool.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d3gu_ext.nn import domain_loss
from d3gu_ext.ops.numerics import joined

_ROWS_AT_ONCE = 400_000  # drawing takes several times their memory


@dataclass(frozen=True)
class Shape:
    rows: int
    dim: int
    classes: int
    targets: int
    hidden: int
    budget: int
    alpha: float
    noise: float


SHAPES = {
    "office31": Shape(3_612, 256, 31, 2, 512, 30, 1.0, 1.3),
    "officehome": Shape(13_161, 256, 65, 3, 512, 100, 1.0, 1.5),
    "domainnet-50k": Shape(50_000, 512, 345, 5, 1024, 2_500, 0.05, 1.9),
    "domainnet": Shape(376_307, 512, 345, 5, 1024, 2_500, 0.05, 1.9),
}


@dataclass(frozen=True)
class TimingPool:
    features: Tensor  # [rows, dim] fp32
    classifier: nn.Linear
    discriminator: nn.Sequential  # for the decomposed loss
    shape: Shape
    draw: Callable[[Tensor], tuple[Tensor, Tensor]]  # more rows and their classes, for domains [N]; 0 is the source


def make_pool(shape: Shape, seed: int = 0, device: str = "cpu") -> TimingPool:
    """It seeds torch's global generator."""
    torch.manual_seed(seed)
    with torch.device(device):
        world = _World(shape)
        classifier = nn.Linear(shape.dim, shape.classes)
        discriminator = nn.Sequential(
            *(nn.Linear(shape.dim, shape.hidden), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(shape.hidden, shape.hidden), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(shape.hidden, shape.targets + 2),
        )

        optimizer = torch.optim.Adam(classifier.parameters(), 3e-3, weight_decay=1e-3)
        for _ in range(150):
            features, labels = world.draw(torch.zeros(512, dtype=torch.long))
            optimizer.zero_grad()
            F.cross_entropy(classifier(features), labels).backward()
            optimizer.step()

        optimizer = torch.optim.Adam(discriminator.parameters(), 3e-4)
        for _ in range(30):
            domains = torch.randint(1, shape.targets + 1, (256,)) * (torch.rand(256) < 0.5)
            optimizer.zero_grad()
            domain_loss(discriminator(world.draw(domains)[0]), domains, alpha=shape.alpha).backward()
            optimizer.step()

        domains = torch.randint(1, shape.targets + 1, (shape.rows,))
        features = joined((world.draw(some)[0] for some in domains.split(_ROWS_AT_ONCE)), shape.rows)
    for head in (classifier, discriminator):
        head.eval().requires_grad_(False)
    return TimingPool(features, classifier, discriminator, shape, world.draw)


class _World:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        spectrum = torch.arange(1, shape.dim + 1) ** -0.45
        self._spectrum = spectrum * (0.7 / spectrum.square().mean().sqrt())
        self._rotation = torch.linalg.qr(torch.randn(shape.dim, shape.dim).cpu()).Q.to(spectrum.device)  # MPS has no QR
        self._offset, self._means = self._noise(1), self._noise(shape.classes)
        self._bend = 0.6 * self._noise(shape.targets + 1, shape.classes) + 0.3 * self._noise(shape.targets + 1, 1)

    def draw(self, domains: Tensor) -> tuple[Tensor, Tensor]:
        """A feature row and its class for each of `domains`; 0 is the source."""
        count = len(domains)
        labels, lookalikes = torch.randint(self._shape.classes, (2, count))
        clarity = torch.rand(count, 1) ** torch.where(domains == 0, 0.3, 0.8)[:, None]
        signal = clarity * self._means[labels] + (1 - clarity) * 0.5 * self._means[lookalikes]
        spread = 0.5 * self._shape.noise * torch.exp(0.2 * torch.randn(count, 1))
        return self._offset + signal + self._bend[domains, labels] + spread * self._noise(count), labels

    def _noise(self, *size: int) -> Tensor:
        return (torch.randn(*size, self._shape.dim) * self._spectrum) @ self._rotation
