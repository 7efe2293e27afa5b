"""The demo's data, made from what scikit-learn ships.

The digits are the UCI Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak, 1998). The photographs
are china.jpg by danielbuechele and flower.jpg by vultilion, both from Flickr under CC BY 2.0.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

SOURCE_DOMAIN = "handwritten"
_SIZE = 32
_SOURCE_IMAGES = 597  # leaves 400 for each target

Shift = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # ink [S, S] to a picture [S, S, 3], both in 0..1


def write_digits(root: Path) -> None:
    """Writes `<domain>/<digit>/<number>.png`: the digits as they are, and three targets, each from other digits."""
    digits, random = load_digits(), np.random.default_rng(0)
    shifts: dict[str, Shift] = {SOURCE_DOMAIN: _plain, "photo": _on_photograph, "slanted": _slanted, "noisy": _noisy}
    source, rest = np.split(random.permutation(len(digits.images)), [_SOURCE_IMAGES])
    for (domain, shift), numbers in zip(shifts.items(), [source, *np.split(rest, 3)], strict=True):
        for number in numbers:
            ink = Image.fromarray(np.float32(digits.images[number] / 16)).resize(
                (_SIZE, _SIZE), Image.Resampling.BICUBIC
            )
            picture = shift(np.asarray(ink).clip(0, 1), random)
            path = root / domain / str(digits.target[number]) / f"{number:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((picture.clip(0, 1) * 255).round().astype(np.uint8)).save(path)


def _plain(ink: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.repeat(ink[..., None], 3, axis=2)


def _on_photograph(ink: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The digit inverts a patch of a photograph, as in MNIST-M (Ganin et al., 2016)."""
    photograph = _photographs()[random.integers(2)]
    top, left = (random.integers(side - _SIZE) for side in photograph.shape[:2])
    return np.abs(photograph[top : top + _SIZE, left : left + _SIZE] / 255 - ink[..., None])


def _slanted(ink: np.ndarray, random: np.random.Generator) -> np.ndarray:
    turned = Image.fromarray(ink).rotate(-random.uniform(20, 40), Image.Resampling.BILINEAR)
    return _plain(np.asarray(turned), random)


def _noisy(ink: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Faint coloured ink under a sensor's noise."""
    return 0.25 + ink[..., None] * random.uniform(0.1, 0.5, 3) + random.normal(0, 0.15, (_SIZE, _SIZE, 3))


@cache
def _photographs() -> list[np.ndarray]:
    return load_sample_images().images
