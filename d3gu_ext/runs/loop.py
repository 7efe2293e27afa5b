"""The stage loop: pretrain, then in each stage pick images, get their labels and train on."""

import time
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import SOURCE
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.progress import Progress
from d3gu_ext.labelling.sheet import picks_csv
from d3gu_ext.runs.analysis import domain_distances
from d3gu_ext.runs.failures import with_advice
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.labeller import Labeller
from d3gu_ext.runs.outputs import Outputs
from d3gu_ext.runs.preparation import Prepared
from d3gu_ext.runs.rounds import Round
from d3gu_ext.samplers import Sampler, SamplerError
from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.official_weights import load_official
from d3gu_ext.training.settings import Settings
from d3gu_ext.training.trainer import Trainer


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
        self._folder, self._prepared, self._dataset, self._labeller = folder, prepared, prepared.dataset, labeller
        self._sampler, self._settings, self._progress = sampler, settings, progress
        self._known_outputs: Outputs | None = None  # under the present weights
        self._known_classes = len(self._dataset.classes)  # how many of the classifier's outputs have been trained

    def run(self) -> None:
        labeller = self._labeller
        while labeller.wants(stage := len(labeller.results.stages)):
            with with_advice(self._folder, self._settings, stage):
                if stage and not labeller.has_answered(stage):
                    self._ask(stage)
                    if not labeller.has_answered(stage):
                        return
                self._train_and_score(stage)

    @cached_property
    def _learner(self) -> Learner:
        """Built when it is first needed, as building fills the cache."""
        learner = self._prepared.factory.build(self._dataset, self._prepared.hashes, self._progress)
        if stages := self._labeller.results.stages:
            self._inherit(learner, self._folder.weights(len(stages) - 1), their_targets=list(stages[-1].domains))
        elif inheritance := self._prepared.inheritance:
            self._folder.save_inherited(inheritance.taught)
            self._inherit(learner, inheritance.weights, their_targets=[])
        elif self._settings.load_from:
            load_official(learner.model, Path(self._settings.load_from).expanduser())
            self._progress.say(f"Stage 0 is the checkpoint {self._settings.load_from}.")
        return learner

    def _inherit(self, learner: Learner, weights: dict[str, Tensor], their_targets: list[str]) -> None:
        learner.model.inherit(weights, their_targets, self._dataset.domains[SOURCE + 1 :])
        self._known_classes = len(weights["classifier.weight"])

    def _outputs(self) -> Outputs:
        learner = self._learner
        if self._known_outputs is None:
            self._known_outputs = Outputs(learner, self._dataset, self._known_classes, self._settings.divides_pool)
        return self._known_outputs

    def _ask(self, number: int) -> None:
        folder, labeller = self._folder, self._labeller
        if not folder.questions(number):
            picking = Round(number, folder, self._prepared, labeller, self._outputs(), self._settings, self._progress)
            try:
                picking.write(self._sampler)
            except SamplerError as error:
                raise InputError(f"cannot use the picks of {self._settings.sampler}: {error}") from error
        if questions := folder.questions(number):
            folder.offer(number, "picks.csv", picks_csv(questions))
            labeller.ask(number, questions)
        else:
            self._progress.say(f"No target image is left to ask for after stage {number - 1}.")

    @torch.no_grad()
    def _train_and_score(self, stage: int) -> None:
        labeller, pretrained = self._labeller, self._settings.comes_pretrained
        previous = self._outputs().predictions() if stage else None
        if labeller.labels(stage) or not pretrained:
            self._train(stage, schedule=max(stage, int(pretrained)))
        outputs = self._outputs()
        summary = labeller.score(outputs.predictions(), previous)
        distances = domain_distances(self._dataset, self._learner.features, outputs.features)
        labeller.results.stages[-1].domain_distances = distances
        self._folder.finish_stage(self._learner.weights(self._known_classes), labeller.results)
        self._progress.say(f"Stage {stage}: {summary}")

    def _training_set(self, stage: int) -> TrainingSet:
        dataset, labeller = self._dataset, self._labeller
        source, targets = dataset.train_rows(SOURCE), labeller.target_rows()
        labels = {row: dataset.samples[row].label for row in source.tolist()} | labeller.labels(stage)
        guesses = [(dataset.classes.index(each.label), each.confidence) for each in self._folder.prototypes(stage)]
        # Since the round was picked, a job's images may have gone, been labelled, or been taken for the audit.
        row_of = {dataset.samples[row].name: row for row in np.concatenate(targets).tolist() if row not in labels}
        sets = {
            name: np.array([row_of[path] for path in paths if path in row_of], dtype=np.int64)
            for name, paths in self._folder.sets(stage).items()
        }
        return TrainingSet([source, *targets], labels, guesses, sets)

    def _train(self, stage: int, schedule: int) -> None:
        """`schedule` is the stage to train as: a model that comes pretrained learns its first labels as in stage 1."""
        data = self._training_set(stage)
        trainer = Trainer(self._learner, data, self._settings, schedule)
        self._known_outputs, self._known_classes = None, len(self._dataset.classes)
        # A person may have brought more labels, images or classes since the stage was interrupted.
        digest = torch.tensor([*data.digest(self._prepared.hashes), self._known_classes])
        if (state := self._folder.unfinished(stage)) and state["digest"].equal(digest):
            trainer.restore(state)
            self._progress.say(f"Stage {stage} goes on from step {trainer.step:,} of {trainer.steps:,}.")
        last_saved = time.monotonic()
        with self._progress.bar(f"Stage {stage}: training", trainer.steps, trainer.step) as advance:
            while trainer.step < trainer.steps:
                trainer.take_step()
                advance(1)
                if ranks.rank() == 0 and time.monotonic() - last_saved >= 60 * self._settings.checkpoint_minutes:
                    with ranks.alone():  # the others' clocks differ
                        self._folder.save_unfinished(stage, trainer.state() | {"digest": digest})
                    last_saved = time.monotonic()
