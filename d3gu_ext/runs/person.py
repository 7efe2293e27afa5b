"""The labeller of a labelling job, who answers between one command and the next."""

import hashlib
import heapq
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.data.decode import in_batches
from d3gu_ext.data.errors import count, some
from d3gu_ext.labelling import label_studio
from d3gu_ext.labelling.page import label_page
from d3gu_ext.labelling.records import DISPUTED, NO_CLASS, UNUSABLE, Purpose, Question, pick_error
from d3gu_ext.report.analyses import most_confused
from d3gu_ext.report.results import Accuracy, JobStage, Standing
from d3gu_ext.report.thumbnails import preview
from d3gu_ext.runs.folder import FORMS, RunFolder
from d3gu_ext.samplers import Division
from d3gu_ext.training.settings import Settings


class Person:
    """Goes by pictures, not by files: the first copy of each stands for all, and answers are looked up by hash."""

    def __init__(
        self, folder: RunFolder, dataset: Dataset, hashes: Sequence[bytes], settings: Settings, audit_size: int
    ) -> None:
        self._folder, self._dataset, self._hashes = folder, dataset, [image.hex() for image in hashes]
        self.results, self._ledger = folder.job_results(), folder.ledger()
        asked = {question.sha256 for question in folder.all_questions() if question.purpose == "audit"}
        audited, answered = asked | set(self._ledger.audited), self._ledger.labels.keys()
        self._in_source = {self._hashes[row] for row in dataset.train_rows(SOURCE)}
        pretrained_on = self._in_source | set(self._ledger.in_source) | folder.inherited()
        taught = {image for image in answered - audited if self._ledger.labels[image].label not in NO_CLASS}

        # No picture is scored that the weights have ever been taught the class of.
        tests = [row for row, sample in enumerate(dataset.samples) if sample.test]
        validation = self._first_copies(tests, without=pretrained_on | taught)
        self._validation = {row: dataset.samples[row].label for row in validation.values()}

        self._row_of = self._first_copies(self._oldest_domains_first(), without=self._in_source | validation.keys())
        self._answers = {
            row: self._ledger.labels[image].label for image, row in self._row_of.items() if image in answered
        }
        self._usable = sorted(row for row in self._row_of.values() if self._answers.get(row) != UNUSABLE)

        # The lowest lots make a random sample that stays the same, and takes in its share of new images.
        ineligible = (answered - audited) | pretrained_on
        self._audit = heapq.nsmallest(
            min(audit_size, len(self._usable) // 2),
            (row for row in self._usable if self._hashes[row] not in ineligible),
            key=lambda row: _digest(settings.seed, self._hashes[row]),
        )
        held_out = {*self._audit, *(self._row_of[image] for image in audited & self._row_of.keys())}
        self._trained = [row for row in self._usable if row not in held_out]

        pictures = sorted((image, *sample[1:]) for image, sample in zip(self._hashes, dataset.samples, strict=True))
        revision = self._ledger.revision
        self._digest = _digest(dataset.classes, dataset.domains, pictures, revision, settings.budget, audit_size)

    def notes(self) -> list[str]:
        """Whatever may surprise the owner of the data."""
        present, notes = set(self._hashes), []
        if gone := [
            each.path
            for each in self._ledger.labels.values()
            if each.sha256 not in present and each.label not in NO_CLASS
        ]:
            notes.append(
                f"Gone or changed: {count(len(gone), 'labelled image')} ({some(gone, 3)}). The labels are kept."
            )
        if copies := len(self._dataset.pool_rows()) - len(self._row_of):
            notes.append(f"Left out {count(copies, 'target image')}: the same file is there under another name.")
        if leaks := sum(sample.test for sample in self._dataset.samples) - len(self._validation):
            notes.append(f"Left out {count(leaks, 'validation image')}: the same file is trained on, or there twice.")
        return notes

    def wants(self, stage: int) -> bool:
        return True  # the person decides when to stop

    def target_rows(self) -> list[np.ndarray]:
        return [np.array(self._in(target, self._trained), dtype=np.int64) for target in self._dataset.targets]

    def labels(self, stage: int) -> dict[int, int]:
        return self._classes_of(self._trained)

    def pool(self, number: int) -> np.ndarray:
        return np.array([row for row in self._trained if row not in self._answers], dtype=np.int64)

    def standing_questions(self) -> dict[int, Purpose]:
        disputes: dict[int, Purpose] = {row: "dispute" for row in self._trained if self._answers.get(row) == DISPUTED}
        return disputes | {row: "audit" for row in self._audit if self._answers.get(row) in (None, DISPUTED)}

    def has_answered(self, number: int) -> bool:
        return self.results.stages[number - 1].digest != self._digest

    def diagnose(self, number: int, pool: np.ndarray, division: Division, logits: Tensor, picks: Tensor) -> None:
        """Nobody knows the classes of the pool."""

    def ask(self, number: int, questions: Sequence[Question]) -> None:
        self._remember(audited=(question.sha256 for question in questions if question.purpose == "audit"))
        if self._folder.has_forms(number):
            return
        paths, classes = self._dataset.paths(), self._dataset.classes
        batches = in_batches(preview, [paths[self._row_of[each.sha256]] for each in questions], size=32)
        previews = [image for batch in batches for image in batch]
        forms = (
            label_page(self._digest[:16], number, classes, questions, previews),
            label_studio.tasks(questions, previews),
            label_studio.config(classes),
        )
        for name, content in zip(FORMS, forms, strict=True):
            self._folder.offer(number, name, content)

    def score(self, predictions: np.ndarray, previous: np.ndarray | None) -> str:
        self._remember()
        labels, audit = self._classes_of(self._trained), self._classes_of(self._audit)
        labels_digest = _digest(sorted((self._hashes[row], label) for row, label in labels.items()))
        if self.results.stages and self.results.stages[-1].labels_digest == labels_digest:
            previous = None  # few changes without a new label would look like a reason to stop

        def accuracy(truth: dict[int, int], domain: int | None) -> Accuracy | None:
            rows = self._in(domain, truth)
            return Accuracy.of(sum(int(predictions[row] == truth[row]) for row in rows), len(rows)) if rows else None

        def standing(domain: int | None) -> Standing:
            rows = self._in(domain, self._usable)
            return Standing(
                images=len(rows),
                labels=len(self._in(domain, labels)),
                changed=None if previous is None else int((predictions[rows] != previous[rows]).sum()),
                validation=accuracy(self._validation, domain),
                audit=accuracy(audit, domain),
                audit_size=len(self._in(domain, self._audit)),
            )

        answers = {self._hashes[row]: self._answers[row] for row in labels}
        known = self._validation | audit
        confusions = most_confused(np.array([*known.values()], int), predictions[[*known]], self._dataset.classes)
        self.results.stages.append(
            JobStage(
                **dict(standing(None)),
                domains={self._dataset.domains[target]: standing(target) for target in self._dataset.targets},
                askable=len(self.pool(len(self.results.stages) + 1)) + len(self.standing_questions()),
                digest=self._digest,
                labels_digest=labels_digest,
                revision=self._ledger.revision,
                confusions=confusions if known else None,
                pick_error=pick_error(self._folder.questions(len(self.results.stages)), answers),
            )
        )
        return f"trained with {count(len(labels), 'target label')}"

    def _remember(self, audited: Iterable[str] = ()) -> None:
        """Beside the labels, since people clear out old rounds and take images from the source."""
        ledger = self._ledger
        known = sorted({*ledger.audited, *audited}), sorted({*ledger.in_source, *self._in_source})
        if known != (ledger.audited, ledger.in_source):
            ledger.audited, ledger.in_source = known
            self._folder.save_ledger(ledger)

    def _oldest_domains_first(self) -> list[int]:
        """The targets' rows, so that a new folder of copies does not take an old one's pictures."""
        domains = self._dataset.domains
        by_age = dict.fromkeys([*(name for stage in self.results.stages for name in stage.domains), *domains])
        targets = [domains.index(name) for name in by_age if name in domains[SOURCE + 1 :]]
        return [row for target in targets for row in self._dataset.train_rows(target).tolist()]

    def _first_copies(self, rows: Iterable[int], without: set[str]) -> dict[str, int]:
        first: dict[str, int] = {}
        for row in rows:
            if self._hashes[row] not in without:
                first.setdefault(self._hashes[row], row)
        return first

    def _classes_of(self, rows: Iterable[int]) -> dict[int, int]:
        index_of = {name: index for index, name in enumerate(self._dataset.classes)}
        return {row: index_of[answer] for row in rows if (answer := self._answers.get(row)) in index_of}

    def _in(self, domain: int | None, rows: Iterable[int]) -> list[int]:
        """None stands for all domains."""
        return [row for row in rows if domain in (None, self._dataset.samples[row].domain)]


def _digest(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()
