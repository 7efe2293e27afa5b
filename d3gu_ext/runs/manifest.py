"""The content of `run.json`."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, model_validator

from d3gu_ext.data.errors import InputError, some
from d3gu_ext.data.spelling import class_key
from d3gu_ext.training.settings import Settings

FORMAT = 1
# These leave finished stages valid.
FREE_SETTINGS = {"stages", "device", "compile", "checkpoint_minutes", "skip_broken", "lists"}
# A job, which cannot just start again, may change these between its stages.
ADJUSTABLE = ("pretrain_lr", "stage_lr", "stage_steps", "source_batch", "target_batch", "labelled_batch")


def adjustable(settings: dict[str, Any]) -> dict[str, Any]:
    if fixed := [name for name in settings if name not in ADJUSTABLE]:
        raise InputError(f"a job cannot set {some(fixed)}; it can set {some(ADJUSTABLE)}")
    return settings


class Format(BaseModel):
    format: int = FORMAT


class Job(BaseModel):
    """What a labelling job has beside its settings. All of it may change between rounds."""

    data: str
    validation: str | None = None  # its path from `data`, if it lies there
    audit: int = 0


class Dropped(BaseModel):
    """A class that a job has given up. The checkpoints of its first `stages` may have an output for it."""

    name: str
    index: int  # among the classes of that time
    stages: int


class Manifest(Format):
    """What makes a run this run and no other. The defaults are those of runs from before a field."""

    settings: Settings
    classes: list[str]  # a job's can grow, so a checkpoint may know only the first of them
    backbone_hash: str
    data_hash: str | None = None  # of an experiment
    job: Job | None = None
    cpu_bf16: bool = False  # whether precision auto may mean bf16 on a CPU
    reader: int = 1  # of an experiment: the version of the rules by which it reads its data
    dropped: list[Dropped] = []

    @model_validator(mode="before")
    @classmethod
    def _with_reader(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Release 0.2.0 marked its experiments with `heif`."""
        return {"reader": 2} | stored if stored.get("heif") else stored

    def not_yet_dropped(self, names: Sequence[str]) -> list[str]:
        """So that a command that was stopped after it dropped a class can be run again."""
        gone = {class_key(each.name) for each in self.dropped} - set(map(class_key, self.classes))
        return [name for name in ([names] if isinstance(names, str) else names) if class_key(name) not in gone]

    def keeping(self, classes: list[str], stages: int) -> Self:
        """With only these of its classes, once `stages` are finished."""
        kept = set(classes)
        gone = [Dropped(name=name, index=at, stages=stages) for at, name in enumerate(self.classes) if name not in kept]
        return self.model_copy(update={"classes": classes, "dropped": [*self.dropped, *reversed(gone)]})
