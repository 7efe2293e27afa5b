"""The content of `results.json`. Accuracies are in percent."""

import math
from statistics import NormalDist
from typing import Self

from pydantic import BaseModel

from d3gu_ext.data.errors import count
from d3gu_ext.report.analyses import Confusion, DomainDistances
from d3gu_ext.training.settings import Settings

_Z = NormalDist().inv_cdf(0.975)


class DomainResult(BaseModel):
    accuracy: float
    accuracy_unpicked: float | None  # None once every test image is labelled
    picked: int  # in this stage


class ConsistencyRate(BaseModel):
    """How often the prediction is DiaNA's similarity label, on each side of a quantile of the true class's loss."""

    quantile: float
    well_learnt: float | None
    underfitted: float | None


class Diagnostics(BaseModel):
    """Of DiaNA's division of the pool when a round was picked; see `samplers.diagnose`."""

    consistency: list[ConsistencyRate]
    category_accuracy: float | None
    category_agreement: float | None
    categories: dict[str, int]
    picked: dict[str, int]


class StageResult(BaseModel):
    labels: int  # target images labelled so far
    accuracy: float  # the mean over the targets, with labelled images included, as in the paper
    accuracy_unpicked: float | None  # the same on the images that are not labelled
    picks: list[str]  # the images labelled for this stage
    domains: dict[str, DomainResult]
    domain_distances: DomainDistances | None = None
    confusions: list[Confusion] | None = None  # the most frequent, on all targets' test images
    pick_error: float | None = None  # how many of `picks` the model had wrong when it picked them
    diagnostics: Diagnostics | None = None


class Results(BaseModel):
    """Of an experiment."""

    stages: list[StageResult] = []  # stage 0 is the pretraining


def is_finished(settings: Settings, results: Results) -> bool:
    """Whether it has all its stages, or its pool has run out."""
    if len(results.stages) > settings.stages:
        return True
    return any(len(stage.picks) < settings.budget or stage.accuracy_unpicked is None for stage in results.stages[1:])


class Accuracy(BaseModel):
    """Measured on images that were not trained on, with a 95% confidence interval."""

    accuracy: float
    low: float
    high: float
    images: int

    @classmethod
    def of(cls, right: int, images: int) -> Self:
        """Wilson's interval, which unlike the usual one holds up for few images and near 100%."""
        centre = (right + _Z**2 / 2) / (images + _Z**2)
        margin = _Z * math.sqrt(right * (images - right) / images + _Z**2 / 4) / (images + _Z**2)
        low, high = max(0, centre - margin), min(1, centre + margin)
        return cls(accuracy=100 * right / images, low=100 * low, high=100 * high, images=images)


class Standing(BaseModel):
    """What can be said about some target images without knowing their classes."""

    images: int  # distinct and usable
    labels: int  # that were trained on
    changed: int | None  # predictions that differ from the previous stage's; None if no label is new
    validation: Accuracy | None
    audit: Accuracy | None
    audit_size: int  # answered or not

    def changed_percent(self) -> float | None:
        return None if self.changed is None else 100 * self.changed / max(self.images, 1)

    def audit_warnings(self) -> list[str]:
        if not self.audit or self.audit.images >= self.audit_size:
            return []
        return [
            f"Only {self.audit.images:,} of {count(self.audit_size, 'audit image')} have a class. "
            "If the others are harder, the audit's accuracy is too high."
        ]


class JobStage(Standing):
    """The figures of all targets together, and of each."""

    domains: dict[str, Standing]
    askable: int  # images that a later round may still ask for
    digest: str  # of all that went into the stage, by which the next one knows that there is news
    labels_digest: str  # of the labels that it was trained on
    revision: int  # of the labels
    domain_distances: DomainDistances | None = None
    confusions: list[Confusion] | None = None  # the most frequent, on the validation and audit images
    pick_error: float | None = None  # of the round's picks that got a class


class JobResults(BaseModel):
    """Of a labelling job."""

    stages: list[JobStage] = []
