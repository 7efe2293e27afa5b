"""The accuracies in percent that D³GU (WACV 2024) and its supplement report, with a fine-tuned ResNet-50."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

_SOURCES = {
    "Office-31": ("amazon", "dslr", "webcam"),
    "OfficeHome": ("art", "clipart", "product", "real"),
    "DomainNet": ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
}

# By benchmark and number of labels, then by sampler and loss: the figure for each source, their mean, or both.
# They are from Tables 1 to 3 of the paper, and Tables 3 and 4 of the supplement. Without labels there is no sampler.
_FIGURES: dict[tuple[str, int], dict[tuple[str, str], tuple[float, ...]]] = {
    ("Office-31", 0): {
        ("", "binary"): (79.83, 79.83, 80.37),
        ("", "all-way"): (81.12, 80.43, 80.62),
        ("", "decomposed"): (81.13, 80.16, 80.66),
    },
    ("Office-31", 30): {
        ("random", "binary"): (85.38, 81.14, 81.44, 82.65),
        ("entropy", "binary"): (89.62, 81.11, 81.53, 84.08),
        ("margin", "binary"): (89.80, 82.24, 83.46, 85.16),
        ("coreset", "binary"): (85.52, 80.50, 81.08, 82.36),
        ("badge", "binary"): (89.16, 81.61, 82.86, 84.54),
        ("aada", "all-way"): (89.32, 80.70, 82.76, 84.26),
        ("sdm", "all-way"): (89.85, 81.94, 83.55, 85.11),
        ("lamda", "all-way"): (90.74, 82.34, 83.49, 85.52),
        ("clue", "all-way"): (90.74, 84.21, 84.12, 86.36),
        ("gu-kmeans", "decomposed"): (91.14, 84.23, 85.16, 86.84),
        ("aada", "binary"): (84.63,),
        ("aada", "decomposed"): (84.73,),
        ("sdm", "binary"): (85.10,),
        ("sdm", "decomposed"): (85.06,),
        ("lamda", "binary"): (84.77,),
        ("lamda", "decomposed"): (86.28,),
        ("clue", "binary"): (85.92,),
        ("clue", "decomposed"): (86.66,),
        ("gu-kmeans", "binary"): (86.42,),
        ("gu-kmeans", "all-way"): (86.74,),
    },
    ("Office-31", 120): {
        ("random", "binary"): (92.64, 85.03, 85.75, 87.80),
        ("entropy", "binary"): (98.16, 86.44, 87.20, 90.60),
        ("margin", "binary"): (98.92, 87.89, 87.75, 91.52),
        ("coreset", "binary"): (90.51, 83.22, 83.41, 85.71),
        ("badge", "binary"): (98.54, 86.53, 87.82, 90.97),
        ("aada", "all-way"): (98.34, 86.01, 87.10, 90.48),
        ("sdm", "all-way"): (99.06, 87.62, 88.32, 91.67),
        ("lamda", "all-way"): (98.57, 87.60, 88.30, 91.49),
        ("clue", "all-way"): (97.93, 87.74, 88.86, 91.51),
        ("gu-kmeans", "decomposed"): (99.16, 88.55, 89.29, 92.33),
        ("aada", "binary"): (90.58,),
        ("aada", "decomposed"): (90.94,),
        ("sdm", "binary"): (91.50,),
        ("sdm", "decomposed"): (91.48,),
        ("lamda", "binary"): (91.30,),
        ("lamda", "decomposed"): (91.70,),
        ("clue", "binary"): (91.34,),
        ("clue", "decomposed"): (91.73,),
        ("gu-kmeans", "binary"): (92.00,),
        ("gu-kmeans", "all-way"): (92.10,),
    },
    ("OfficeHome", 0): {
        ("", "binary"): (60.65, 58.33, 52.92, 61.70),
        ("", "all-way"): (61.50, 58.80, 54.57, 62.70),
        ("", "decomposed"): (61.79, 59.26, 54.77, 63.07),
    },
    ("OfficeHome", 100): {
        ("random", "binary"): (63.37, 62.43, 56.78, 63.64, 61.55),
        ("entropy", "binary"): (63.27, 63.80, 57.17, 63.44, 61.92),
        ("margin", "binary"): (63.75, 64.98, 57.90, 64.31, 62.73),
        ("coreset", "binary"): (62.00, 62.75, 55.23, 62.94, 60.73),
        ("badge", "binary"): (64.25, 64.65, 57.38, 64.57, 62.71),
        ("aada", "all-way"): (63.72, 64.56, 57.85, 64.89, 62.76),
        ("sdm", "all-way"): (64.23, 64.85, 58.09, 65.65, 63.21),
        ("lamda", "all-way"): (65.44, 64.37, 58.55, 65.74, 63.52),
        ("clue", "all-way"): (66.02, 65.36, 59.40, 65.79, 64.14),
        ("gu-kmeans", "decomposed"): (65.96, 66.53, 59.29, 66.30, 64.52),
        ("aada", "binary"): (61.95,),
        ("aada", "decomposed"): (63.10,),
        ("sdm", "binary"): (62.80,),
        ("sdm", "decomposed"): (63.28,),
        ("lamda", "binary"): (62.85,),
        ("lamda", "decomposed"): (63.58,),
        ("clue", "binary"): (63.69,),
        ("clue", "decomposed"): (64.01,),
        ("gu-kmeans", "binary"): (63.70,),
        ("gu-kmeans", "all-way"): (64.50,),
    },
    ("OfficeHome", 400): {
        ("random", "binary"): (68.20, 68.47, 61.99, 68.15, 66.70),
        ("entropy", "binary"): (70.05, 71.35, 65.25, 70.19, 69.21),
        ("margin", "binary"): (71.12, 71.86, 65.79, 70.64, 69.85),
        ("coreset", "binary"): (66.48, 67.22, 60.38, 66.47, 65.14),
        ("badge", "binary"): (70.70, 72.14, 64.57, 70.28, 69.42),
        ("aada", "all-way"): (70.28, 71.65, 64.87, 70.32, 69.28),
        ("sdm", "all-way"): (71.03, 72.72, 65.88, 70.92, 70.13),
        ("lamda", "all-way"): (70.87, 71.61, 65.46, 70.58, 69.63),
        ("clue", "all-way"): (71.75, 71.33, 64.89, 70.56, 69.63),
        ("gu-kmeans", "decomposed"): (72.36, 72.65, 65.75, 71.43, 70.55),
        ("aada", "binary"): (68.88,),
        ("aada", "decomposed"): (69.65,),
        ("sdm", "binary"): (69.81,),
        ("sdm", "decomposed"): (70.15,),
        ("lamda", "binary"): (69.39,),
        ("lamda", "decomposed"): (69.77,),
        ("clue", "binary"): (69.60,),
        ("clue", "decomposed"): (69.68,),
        ("gu-kmeans", "binary"): (70.43,),
        ("gu-kmeans", "all-way"): (70.68,),
    },
    ("DomainNet", 0): {
        ("", "binary"): (31.28, 28.28, 30.62, 11.07, 30.99, 35.75),
        ("", "all-way"): (30.28, 27.90, 30.59, 10.59, 30.25, 34.11),
        ("", "decomposed"): (31.43, 28.46, 30.69, 11.43, 30.75, 35.59),
    },
    ("DomainNet", 10000): {
        ("sdm", "binary"): (43.06, 43.26, 43.82, 40.42, 42.97, 46.41, 43.32),
        ("gu-kmeans", "binary"): (44.16, 47.50, 44.86, 40.61, 43.55, 47.18, 44.64),
        ("clue", "binary"): (43.79, 46.48, 44.41, 40.03, 43.01, 46.71, 44.07),
        ("gu-kmeans", "all-way"): (42.72, 46.06, 43.52, 39.95, 41.17, 44.94, 43.06),
        ("lamda", "binary"): (44.08, 46.34, 44.75, 40.73, 43.25, 46.94, 44.35),
        ("gu-kmeans", "decomposed"): (44.40, 47.23, 44.82, 40.90, 43.23, 47.13, 44.62),
    },
}


class Published(NamedTuple):
    accuracy: float
    loss: str


def published(benchmark: str, labels: int, sampler: str, loss: str, sources: Collection[str]) -> Published | None:
    """The mean over `sources`: under `loss` if the paper has that, and otherwise under the loss that it chose."""
    known = _SOURCES.get(benchmark, ())
    options = []
    for (its_sampler, its_loss), figures in _FIGURES.get((benchmark, labels), {}).items():
        if its_sampler != (sampler if labels else ""):
            continue
        if set(sources) == set(known) and len(figures) != len(known):
            options.append(Published(figures[-1], its_loss))
        elif len(figures) > 1:
            options.append(Published(fmean(figures[known.index(source)] for source in sources), its_loss))
    return min(options, key=lambda option: option.loss != loss, default=None)
