"""What the stage loop asks of whoever gives the labels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from d3gu_ext.labelling.records import Purpose, Question
from d3gu_ext.report.results import JobResults, Results
from d3gu_ext.samplers import Division


class Labeller(Protocol):
    """Who answers: an experiment's hidden labels, or a person. Stage N trains on the answers up to round N."""

    @property
    def results(self) -> Results | JobResults: ...

    def wants(self, stage: int) -> bool: ...

    def target_rows(self) -> list[np.ndarray]:
        """The rows of each target that training may see."""

    def labels(self, stage: int) -> dict[int, int]:
        """The class of each labelled one among them."""

    def pool(self, number: int) -> np.ndarray:
        """The rows that a round may pick."""

    def standing_questions(self) -> dict[int, Purpose]:
        """The rows to ask for beside the picks."""

    def diagnose(self, number: int, pool: np.ndarray, division: Division, logits: Tensor, picks: Tensor) -> None:
        """Notes how well DiaNA's division of a round's pool fits the true classes, if it knows them."""

    def ask(self, number: int, questions: Sequence[Question]) -> None: ...

    def has_answered(self, number: int) -> bool: ...

    def score(self, predictions: np.ndarray, previous: np.ndarray | None) -> str:
        """Adds a stage to `results`, given each row's class after it and before it, and sums it up."""
