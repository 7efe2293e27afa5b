"""The stage loop: pretrain, then in each stage pick images, get their labels and train on."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.data.errors import DivergenceError, InputError, count
from d3gu_ext.data.progress import Progress
from d3gu_ext.report.results import Results, StageResult
from d3gu_ext.runs.folder import Label, Pick, Prototype, RunFolder
from d3gu_ext.runs.oracle import Oracle
from d3gu_ext.samplers import Sampler, select
from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.devices import derive_seed
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer


class StageLoop:
    """Takes a run from wherever its folder stands to the end. Target labels come from the folder's rounds alone."""

    def __init__(
        self,
        folder: RunFolder,
        dataset: Dataset,
        hashes: Sequence[bytes],
        learner: Learner,
        sampler: Sampler,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._folder, self._dataset, self._hashes = folder, dataset, hashes
        self._learner, self._sampler, self._settings, self._progress = learner, sampler, settings, progress
        self._target_rows = np.flatnonzero([sample.domain != SOURCE for sample in dataset.samples])
        self._features: Tensor | None = None  # of those rows, under the present weights

    def run(self, oracle: Oracle) -> Results:
        results = self._folder.results()
        if results.stages:
            self._learner.model.load_state_dict(self._folder.weights(len(results.stages) - 1))
        for stage in range(len(results.stages), self._settings.stages + 1):
            if stage and self._folder.labels(stage) is None:
                pool = np.setdiff1d(self._dataset.pool_rows(), list(self._labels(range(1, stage))))
                if not len(pool):
                    self._progress.say(f"Every target image is labelled, so the run ends after stage {stage - 1}.")
                    break
                picks = self._pick(pool, stage)
                self._record(picks, oracle.answer(picks), stage)
            try:
                results.stages.append(self._train_and_score(stage, oracle))
                self._folder.finish_stage(self._learner.weights(), results)
            except DivergenceError as error:
                raise DivergenceError(
                    f"training diverged in stage {stage}: {error}. {self._folder.path} keeps every checkpoint from "
                    f"before that. Set a lower {'stage_lr' if stage else 'pretrain_lr'} and use another --out."
                ) from None
            last = results.stages[-1]
            self._progress.say(f"Stage {stage}: {last.accuracy:.1f}% with {count(last.labels, 'target label')}")
        return results

    @torch.no_grad()
    def _pick(self, pool: np.ndarray, stage: int) -> list[int]:
        settings, model = self._settings, self._learner.model
        if len(pool) < settings.budget:
            self._progress.say(f"Round {stage} is short: only {count(len(pool), 'image')} left to label.")
        selection = select(
            self._features_of(pool),
            min(settings.budget, len(pool)),
            method=self._sampler,
            classifier=model.classifier,
            discriminator=model.discriminator,
            labelled=self._features_of(np.array(list(self._labels(range(1, stage))), dtype=np.int64)),
            free_prototypes=2 * stage * settings.budget if settings.pseudo_prototypes else 0,
            seed=derive_seed(settings.seed, "picks", stage),
            **settings.model_dump(
                include={"loss", "alpha", "beta", "n_init", "subsample", "temperature", "neighbours"}
            ),
        )
        if selection.prototypes is not None:
            guesses = self._with_suggestions(pool[selection.prototypes.cpu().numpy()])
            self._folder.save_prototypes(
                stage,
                [Prototype(path=each.path, label=each.suggestion, confidence=each.confidence) for each in guesses],
            )
        rows = pool[selection.indices.cpu().numpy()]
        self._folder.save_picks(stage, self._with_suggestions(rows))
        return rows.tolist()

    def _with_suggestions(self, rows: np.ndarray) -> list[Pick]:
        dataset = self._dataset
        confidences, suggestions = self._learner.model.classifier(self._features_of(rows)).softmax(dim=1).max(dim=1)
        samples = [dataset.samples[row] for row in rows]
        return [
            Pick(sample.name, dataset.domains[sample.domain], dataset.classes[suggestion], round(confidence, 4))
            for sample, suggestion, confidence in zip(samples, suggestions.tolist(), confidences.tolist(), strict=True)
        ]

    def _record(self, rows: Sequence[int], labels: Sequence[int], number: int) -> None:
        samples, classes = self._dataset.samples, self._dataset.classes
        self._folder.save_labels(
            number,
            [
                Label(path=samples[row].name, sha256=self._hashes[row].hex(), label=classes[label])
                for row, label in zip(rows, labels, strict=True)
            ],
        )

    def _labels(self, rounds: Sequence[int]) -> dict[int, int]:
        """The class of each row that was labelled in these rounds."""
        row_of = {sample.name: row for row, sample in enumerate(self._dataset.samples)}
        index_of = {name: index for index, name in enumerate(self._dataset.classes)}
        labels: dict[int, int] = {}
        for number in rounds:
            answers = self._folder.labels(number)
            if answers is None or any(answer.path not in row_of or answer.label not in index_of for answer in answers):
                raise InputError(f"the labels of round {number} in {self._folder.path} are missing or damaged")
            labels |= {row_of[answer.path]: index_of[answer.label] for answer in answers}
        return labels

    @torch.no_grad()
    def _train_and_score(self, stage: int, oracle: Oracle) -> StageResult:
        dataset, labels = self._dataset, self._labels(range(1, stage + 1))
        domains = [dataset.train_rows(domain) for domain in range(len(dataset.domains))]
        source_labels = {row: dataset.samples[row].label for row in domains[SOURCE].tolist()}
        guesses = [(dataset.classes.index(each.label), each.confidence) for each in self._folder.prototypes(stage)]
        self._train(TrainingSet(domains, source_labels | labels, guesses), stage)

        predictions = np.full(len(dataset.samples), -1)
        logits = self._learner.model.classifier(self._features_of(self._target_rows))
        predictions[self._target_rows] = logits.argmax(dim=1).cpu().numpy()
        return oracle.score(predictions, labels, picks=list(self._labels([stage])) if stage else [])

    def _train(self, data: TrainingSet, stage: int) -> None:
        self._features = None
        trainer = Trainer(self._learner, data, self._settings, stage)
        if state := self._folder.unfinished(stage):
            trainer.restore(state)
            self._progress.say(f"Stage {stage} goes on from step {trainer.step:,} of {trainer.steps:,}.")
        last_saved = time.monotonic()
        with self._progress.bar(f"Stage {stage}: training", trainer.steps, trainer.step) as advance:
            while trainer.step < trainer.steps:
                trainer.take_step()
                advance(1)
                if time.monotonic() - last_saved >= 60 * self._settings.checkpoint_minutes:
                    self._folder.save_unfinished(stage, trainer.state())
                    last_saved = time.monotonic()

    def _features_of(self, rows: np.ndarray) -> Tensor:
        """One pass over the targets serves both a stage's score and the next stage's picks."""
        if self._features is None:
            batch_size = 2 * self._settings.source_batch  # needs less memory than a training step
            self._features = self._learner.features(self._target_rows, batch_size, self._progress)
        return self._features[torch.from_numpy(self._target_rows.searchsorted(rows)).to(self._features.device)]
