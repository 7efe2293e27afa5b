"""The content of `results.json`. Accuracies are in percent."""

from pydantic import BaseModel


class DomainResult(BaseModel):
    accuracy: float
    accuracy_unpicked: float | None  # None once every test image is labelled
    picked: int  # in this stage


class StageResult(BaseModel):
    labels: int  # target images labelled so far
    accuracy: float  # the mean over the targets, with labelled images included, as in the paper
    accuracy_unpicked: float | None  # the same on the images that are not labelled
    picks: list[str]  # the images labelled for this stage
    domains: dict[str, DomainResult]


class Results(BaseModel):
    stages: list[StageResult] = []  # stage 0 is the pretraining
