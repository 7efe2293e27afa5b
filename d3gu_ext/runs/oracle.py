"""The targets' hidden labels, which an experiment reads only to answer picks and to score the model."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.errors import InputError, count
from d3gu_ext.labelling.records import Label, Purpose, Question, pick_error
from d3gu_ext.report.analyses import most_confused
from d3gu_ext.report.results import Diagnostics, DomainResult, StageResult
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.samplers import Division, diagnose


class Oracle:
    """The labeller of an experiment. Its answers reach training only through the folder's rounds."""

    def __init__(self, folder: RunFolder, dataset: Dataset, last_stage: int) -> None:
        self._folder, self._dataset, self._last_stage = folder, dataset, last_stage
        self._row_of = {sample.name: row for row, sample in enumerate(dataset.samples)}
        self.results = folder.results()

    def wants(self, stage: int) -> bool:
        return stage <= self._last_stage

    def target_rows(self) -> list[np.ndarray]:
        return [self._dataset.train_rows(target) for target in self._dataset.targets]

    def labels(self, stage: int) -> dict[int, int]:
        return {row: label for number in range(1, stage + 1) for row, label in self._round(number).items()}

    def pool(self, number: int) -> np.ndarray:
        return np.setdiff1d(self._dataset.pool_rows(), list(self.labels(number - 1)))

    def standing_questions(self) -> dict[int, Purpose]:
        return {}

    def has_answered(self, number: int) -> bool:
        return self._folder.labels(number) is not None

    def diagnose(self, number: int, pool: np.ndarray, division: Division, logits: Tensor, picks: Tensor) -> None:
        truth = torch.tensor([self._dataset.samples[row].label for row in pool], device=logits.device)
        logits = torch.nn.functional.pad(logits, (0, len(self._dataset.classes) - logits.shape[1]), value=-torch.inf)
        self._folder.save_diagnostics(number, Diagnostics(**asdict(diagnose(division, logits, truth, picks))))

    def ask(self, number: int, questions: Sequence[Question]) -> None:
        samples, classes = self._dataset.samples, self._dataset.classes
        self._folder.save_labels(
            number,
            [
                Label(path=each.path, sha256=each.sha256, label=classes[samples[self._row_of[each.path]].label])
                for each in questions
            ],
        )

    def score(self, predictions: np.ndarray, previous: np.ndarray | None) -> str:
        stage = len(self.results.stages)
        result = score(self._dataset, predictions, self.labels(stage), picks=list(self._round(stage)) if stage else [])
        answers = {each.sha256: each.label for each in self._folder.labels(stage) or []}
        result.pick_error = pick_error(self._folder.questions(stage), answers)
        result.diagnostics = self._folder.diagnostics(stage)
        self.results.stages.append(result)
        return f"{result.accuracy:.1f}% with {count(result.labels, 'target label')}"

    def _round(self, number: int) -> dict[int, int]:
        """The class of each row that was labelled in a round."""
        index_of = {name: index for index, name in enumerate(self._dataset.classes)}
        answers = self._folder.labels(number)
        if answers is None or any(each.path not in self._row_of or each.label not in index_of for each in answers):
            raise InputError(f"the labels of round {number} in {self._folder.path} are missing or damaged")
        return {self._row_of[answer.path]: index_of[answer.label] for answer in answers}


def score(dataset: Dataset, predictions: np.ndarray, labelled: Collection[int], picks: Sequence[int]) -> StageResult:
    """A stage's result from the class predicted for each row, the targets' labelled rows and the newest of them."""
    truth, domains = np.array([sample.label for sample in dataset.samples]), {}
    for target in dataset.targets:
        rows = dataset.test_rows(target)
        right = predictions[rows] == truth[rows]
        unpicked = right[~np.isin(rows, list(labelled))]
        domains[dataset.domains[target]] = DomainResult(
            accuracy=100 * float(right.mean()),
            accuracy_unpicked=100 * float(unpicked.mean()) if len(unpicked) else None,
            picked=sum(dataset.samples[row].domain == target for row in picks),
        )
    known = [domain.accuracy_unpicked for domain in domains.values() if domain.accuracy_unpicked is not None]
    tests = np.flatnonzero([sample.test for sample in dataset.samples])
    return StageResult(
        labels=len(labelled),
        accuracy=fmean(domain.accuracy for domain in domains.values()),
        accuracy_unpicked=fmean(known) if known else None,
        picks=[dataset.samples[row].name for row in picks],
        domains=domains,
        confusions=most_confused(truth[tests], predictions[tests], dataset.classes),
    )
