"""The stage loop: pretrain, then in each stage pick images, get their labels and train on."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data.dataset import SOURCE, UNKNOWN
from d3gu_ext.data.errors import DivergenceError, InputError, count
from d3gu_ext.data.progress import Progress
from d3gu_ext.labelling.records import Guess, Purpose, Question
from d3gu_ext.labelling.sheet import picks_csv
from d3gu_ext.report.results import JobResults, Results
from d3gu_ext.runs.analysis import domain_distances, overview
from d3gu_ext.runs.folder import Prototype, RunFolder
from d3gu_ext.runs.preparation import Prepared
from d3gu_ext.samplers import Sampler, SamplerError, select
from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.devices import derive_seed
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer

_GUESSES = 5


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

    def ask(self, number: int, questions: Sequence[Question]) -> None: ...

    def has_answered(self, number: int) -> bool: ...

    def score(self, predictions: np.ndarray, previous: np.ndarray | None) -> str:
        """Adds a stage to `results`, given each row's class after it and before it, and sums it up."""


class StageLoop:
    """Takes a run from wherever its folder stands to the end, or to a round that has no answers yet."""

    def __init__(
        self,
        folder: RunFolder,
        prepared: Prepared,
        labeller: Labeller,
        sampler: Sampler,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._folder, self._factory, self._labeller = folder, prepared.factory, labeller
        self._dataset, self._hashes = prepared.dataset, prepared.hashes
        self._sampler, self._settings, self._progress = sampler, settings, progress
        self._target_rows = np.flatnonzero([sample.domain != SOURCE for sample in self._dataset.samples])
        self._features: Tensor | None = None  # of those rows, under the present weights
        self._known_classes = len(self._dataset.classes)  # how many of the classifier's outputs have been trained

    def run(self) -> None:
        labeller = self._labeller
        try:
            while labeller.wants(stage := len(labeller.results.stages)):
                if stage and not labeller.has_answered(stage):
                    self._ask(stage)
                    if not labeller.has_answered(stage):
                        return
                self._train_and_score(stage)
        except SamplerError as error:
            raise InputError(f"cannot use the picks of {self._settings.sampler}: {error}") from error
        except torch.OutOfMemoryError as error:
            advice = "a smaller source_batch and target_batch, with another --out, would need less"
            raise MemoryError(f"{self._factory.device} has too little free memory ({advice})") from error

    @cached_property
    def _learner(self) -> Learner:
        """Built when it is first needed, as building fills the cache."""
        learner = self._factory.build(self._dataset, self._hashes, self._progress)
        if stages := self._labeller.results.stages:
            weights = self._folder.weights(len(stages) - 1)
            learner.model.inherit(weights, list(stages[-1].domains), self._dataset.domains[SOURCE + 1 :])
            self._known_classes = len(weights["classifier.weight"])
        return learner

    @torch.no_grad()
    def _ask(self, number: int) -> None:
        if not (questions := self._folder.questions(number)):
            pool, picks = self._labeller.pool(number), self._pick(number)
            purposes: dict[int, Purpose] = dict.fromkeys(picks, "pick")
            if not (questions := self._questions(purposes | self._labeller.standing_questions(), number)):
                self._progress.say(f"No target image is left to ask for after stage {number - 1}.")
                return
            self._folder.save_overview(number, overview(self._dataset, pool, picks, self._features_of, self._logits))
            self._folder.save_questions(number, questions)
        self._folder.offer(number, "picks.csv", picks_csv(questions))
        self._labeller.ask(number, questions)

    def _pick(self, number: int) -> list[int]:
        settings, pool = self._settings, self._labeller.pool(number)
        if not len(pool):
            return []
        if len(pool) < settings.budget:
            self._progress.say(f"Round {number} is short: only {count(len(pool), 'image')} left to label.")
        selection = select(
            self._features_of(pool),
            min(settings.budget, len(pool)),
            method=self._sampler,
            classifier=self._learner.model.classifier,
            discriminator=self._learner.model.discriminator,
            labelled=self._features_of(np.array(list(self._labeller.labels(number - 1)), dtype=np.int64)),
            free_prototypes=2 * number * settings.budget if settings.pseudo_prototypes else 0,
            seed=derive_seed(settings.seed, "picks", number),
            **settings.model_dump(
                include={"loss", "alpha", "beta", "n_init", "subsample", "temperature", "neighbours"}
            ),
        )
        if selection.prototypes is not None:
            rows = pool[selection.prototypes.cpu().numpy()]
            prototypes = [
                Prototype(path=self._dataset.samples[row].name, label=best.label, confidence=best.confidence)
                for row, (best, *_) in zip(rows, self._guesses(rows), strict=True)
            ]
            self._folder.save_prototypes(number, prototypes)
        return pool[selection.indices.cpu().numpy()].tolist()

    def _questions(self, purposes: dict[int, Purpose], number: int) -> list[Question]:
        dataset, all_guesses = self._dataset, self._guesses(np.array(list(purposes), dtype=np.int64))
        return [
            Question(
                path=dataset.samples[row].name,
                sha256=self._hashes[row].hex(),
                domain=dataset.domains[dataset.samples[row].domain],
                round=number,
                purpose=purpose,
                guesses=[] if purpose == "audit" else guesses,
            )
            for (row, purpose), guesses in zip(purposes.items(), all_guesses, strict=True)
        ]

    def _guesses(self, rows: np.ndarray) -> list[list[Guess]]:
        classes = self._dataset.classes
        ranked = self._logits(rows).softmax(dim=1).sort(dim=1, descending=True, stable=True)
        return [
            [
                Guess(label=classes[label], confidence=round(confidence, 4))
                for confidence, label in zip(*best, strict=True)
            ]
            for best in zip(*(part[:, :_GUESSES].tolist() for part in ranked), strict=True)
        ]

    @torch.no_grad()
    def _train_and_score(self, stage: int) -> None:
        dataset, labeller = self._dataset, self._labeller
        source = dataset.train_rows(SOURCE)
        labels = {row: dataset.samples[row].label for row in source.tolist()} | labeller.labels(stage)
        guesses = [(dataset.classes.index(each.label), each.confidence) for each in self._folder.prototypes(stage)]
        try:
            previous = self._predictions() if stage else None
            self._train(TrainingSet([source, *labeller.target_rows()], labels, guesses), stage)
            summary = labeller.score(self._predictions(), previous)
            distances = domain_distances(dataset, self._learner.features, self._features_of)
            labeller.results.stages[-1].domain_distances = distances
            self._folder.finish_stage(self._learner.weights(), labeller.results)
        except DivergenceError as error:
            raise DivergenceError(
                f"training diverged in stage {stage}: {error}. {self._folder.path} keeps every checkpoint from "
                f"before that. Set a lower {'stage_lr' if stage else 'pretrain_lr'} and use another --out."
            ) from None
        self._progress.say(f"Stage {stage}: {summary}")

    def _train(self, data: TrainingSet, stage: int) -> None:
        trainer = Trainer(self._learner, data, self._settings, stage)
        self._features, self._known_classes = None, len(self._dataset.classes)
        # A person may have brought more labels, images or classes since the stage was interrupted.
        digest = torch.tensor([*data.digest(self._hashes), self._known_classes])
        if (state := self._folder.unfinished(stage)) and state["digest"].equal(digest):
            trainer.restore(state)
            self._progress.say(f"Stage {stage} goes on from step {trainer.step:,} of {trainer.steps:,}.")
        last_saved = time.monotonic()
        with self._progress.bar(f"Stage {stage}: training", trainer.steps, trainer.step) as advance:
            while trainer.step < trainer.steps:
                trainer.take_step()
                advance(1)
                if time.monotonic() - last_saved >= 60 * self._settings.checkpoint_minutes:
                    self._folder.save_unfinished(stage, trainer.state() | {"digest": digest})
                    last_saved = time.monotonic()

    def _predictions(self) -> np.ndarray:
        """The class of every row but the source's."""
        predictions = np.full(len(self._dataset.samples), UNKNOWN)
        predictions[self._target_rows] = self._logits(self._target_rows).argmax(dim=1).cpu().numpy()
        return predictions

    def _logits(self, rows: np.ndarray) -> Tensor:
        return self._learner.model.classifier(self._features_of(rows))[:, : self._known_classes]

    def _features_of(self, rows: np.ndarray) -> Tensor:
        """One pass over the targets serves both a stage's score and the next stage's picks."""
        if self._features is None:
            self._features = self._learner.features(self._target_rows)
        return self._features[torch.from_numpy(self._target_rows.searchsorted(rows)).to(self._features.device)]
