"""Choosing a round's images, and all that is written down about them."""

from dataclasses import dataclass

import numpy as np
import torch

from d3gu_ext.data import ranks
from d3gu_ext.data.dataset import SOURCE
from d3gu_ext.data.errors import count
from d3gu_ext.data.progress import Progress
from d3gu_ext.labelling.records import Guess, Purpose, Question
from d3gu_ext.runs.analysis import overview
from d3gu_ext.runs.folder import Prototype, RunFolder
from d3gu_ext.runs.labeller import Labeller
from d3gu_ext.runs.outputs import Outputs
from d3gu_ext.runs.preparation import Prepared
from d3gu_ext.samplers import Labelled, Sampler, Selection, select
from d3gu_ext.training.devices import derive_seed
from d3gu_ext.training.settings import Settings

_GUESSES = 5
_FOR_THE_SAMPLER = {"loss", "alpha", "beta", "n_init", "subsample", "temperature", "neighbours", "tau", "top_k"}


@dataclass(frozen=True)
class Round:
    """Round N picks with the model of stage N − 1, whose `outputs` these are."""

    number: int
    folder: RunFolder
    prepared: Prepared
    labeller: Labeller
    outputs: Outputs
    settings: Settings
    progress: Progress

    @ranks.first_only
    @torch.no_grad()
    def write(self, sampler: Sampler) -> None:
        """Its questions go last, since they mark it as picked. It writes nothing if there are none."""
        pool, outputs = self.labeller.pool(self.number), self.outputs
        picks = self._pick(pool, sampler) if len(pool) else []
        purposes: dict[int, Purpose] = dict.fromkeys(picks, "pick")
        if questions := self._questions(purposes | self.labeller.standing_questions()):
            seen = overview(self.prepared.dataset, pool, picks, outputs.features, outputs.logits)
            self.folder.save_overview(self.number, seen)
            self.folder.save_questions(self.number, questions)

    def _pick(self, pool: np.ndarray, sampler: Sampler) -> list[int]:
        if len(pool) < self.settings.budget:
            self.progress.say(f"Round {self.number} is short: only {count(len(pool), 'image')} left to label.")
        selection, samples = self._select(pool, sampler), self.prepared.dataset.samples
        if selection.prototypes is not None:
            rows = pool[selection.prototypes.cpu().numpy()]
            prototypes = [
                Prototype(path=samples[row].name, label=best.label, confidence=best.confidence)
                for row, (best, *_) in zip(rows, self._guesses(rows), strict=True)
            ]
            self.folder.save_prototypes(self.number, prototypes)
        if selection.sets is not None:
            sets = {name: [samples[row].name for row in pool[at.cpu().numpy()]] for name, at in selection.sets.items()}
            self.folder.save_sets(self.number, sets)
        if selection.division is not None:
            self.labeller.diagnose(self.number, pool, selection.division, self.outputs.logits(pool), selection.indices)
        return pool[selection.indices.cpu().numpy()].tolist()

    def _select(self, pool: np.ndarray, sampler: Sampler) -> Selection:
        settings, outputs, dataset = self.settings, self.outputs, self.prepared.dataset
        source_rows = dataset.train_rows(SOURCE).tolist() if settings.divides_pool else []
        source = {row: dataset.samples[row].label for row in source_rows}
        return select(
            outputs.features(pool),
            min(settings.budget, len(pool)),
            method=sampler,
            classifier=outputs.model.classifier,
            discriminator=outputs.model.discriminator,
            labelled=self._labelled(self.labeller.labels(self.number - 1)),
            source=self._labelled(source) if source else None,
            backbone_features=outputs.backbone_features(pool),
            free_prototypes=2 * self.number * settings.budget if settings.pseudo_prototypes else 0,
            set_size=(self.number + 1) * settings.budget if settings.objective == "diana" else 0,
            seed=derive_seed(settings.seed, "picks", self.number),
            **settings.model_dump(include=_FOR_THE_SAMPLER),
        )

    def _labelled(self, labels: dict[int, int]) -> Labelled:
        rows = np.array(list(labels), dtype=np.int64)
        features = self.outputs.features(rows)
        classes = torch.tensor(list(labels.values()), dtype=torch.int64, device=features.device)
        return Labelled(features, classes, self.outputs.backbone_features(rows))

    def _questions(self, purposes: dict[int, Purpose]) -> list[Question]:
        dataset, all_guesses = self.prepared.dataset, self._guesses(np.array(list(purposes), dtype=np.int64))
        return [
            Question(
                path=dataset.samples[row].name,
                sha256=self.prepared.hashes[row].hex(),
                domain=dataset.domains[dataset.samples[row].domain],
                round=self.number,
                purpose=purpose,
                guesses=[] if purpose == "audit" else guesses,
            )
            for (row, purpose), guesses in zip(purposes.items(), all_guesses, strict=True)
        ]

    def _guesses(self, rows: np.ndarray) -> list[list[Guess]]:
        classes = self.prepared.dataset.classes
        ranked = self.outputs.logits(rows).softmax(dim=1).sort(dim=1, descending=True, stable=True)
        return [
            [
                Guess(label=classes[label], confidence=round(confidence, 4))
                for confidence, label in zip(*best, strict=True)
            ]
            for best in zip(*(part[:, :_GUESSES].tolist() for part in ranked), strict=True)
        ]
