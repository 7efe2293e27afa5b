"""The labeller of a labelling job, who answers between one command and the next."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.data.decode import in_batches
from d3gu_ext.data.errors import count
from d3gu_ext.labelling import label_studio
from d3gu_ext.labelling.page import label_page
from d3gu_ext.labelling.records import DISPUTED, Purpose, Question, pick_error
from d3gu_ext.report.analyses import most_confused
from d3gu_ext.report.results import Accuracy, JobStage, Standing
from d3gu_ext.report.thumbnails import preview
from d3gu_ext.runs.folder import FORMS, RunFolder
from d3gu_ext.runs.roles import Roles, digest
from d3gu_ext.samplers import Division
from d3gu_ext.training.settings import Settings


class Person:
    """Its answers are those of the job's ledger, whichever round they came in."""

    def __init__(
        self, folder: RunFolder, dataset: Dataset, hashes: Sequence[bytes], settings: Settings, audit_size: int
    ) -> None:
        self._folder, self._dataset, self._hashes = folder, dataset, [image.hex() for image in hashes]
        self.results, self._ledger = folder.job_results(), folder.ledger()
        self.roles = Roles(folder, self._ledger, dataset, self._hashes, audit_size, settings.seed)
        pictures = sorted((image, *sample[1:]) for image, sample in zip(self._hashes, dataset.samples, strict=True))
        revision = self._ledger.revision
        self._digest = digest(dataset.classes, dataset.domains, pictures, revision, settings.budget, audit_size)

    def wants(self, stage: int) -> bool:
        return True  # the person decides when to stop

    def target_rows(self) -> list[np.ndarray]:
        return [np.array(self._in(target, self.roles.trained), dtype=np.int64) for target in self._dataset.targets]

    def labels(self, stage: int) -> dict[int, int]:
        return self._classes_of(self.roles.trained)

    def pool(self, number: int) -> np.ndarray:
        return np.array([row for row in self.roles.trained if row not in self.roles.answers], dtype=np.int64)

    def standing_questions(self) -> dict[int, Purpose]:
        answers = self.roles.answers
        disputes: dict[int, Purpose] = {row: "dispute" for row in self.roles.trained if answers.get(row) == DISPUTED}
        return disputes | {row: "audit" for row in self.roles.audit if answers.get(row) in (None, DISPUTED)}

    def has_answered(self, number: int) -> bool:
        return self.results.stages[number - 1].digest != self._digest

    def diagnose(self, number: int, pool: np.ndarray, division: Division, logits: Tensor, picks: Tensor) -> None:
        """Nobody knows the classes of the pool."""

    def ask(self, number: int, questions: Sequence[Question]) -> None:
        self._remember(audited=(question.sha256 for question in questions if question.purpose == "audit"))
        if self._folder.has_forms(number):
            return
        paths, classes = self._dataset.paths(), self._dataset.classes
        batches = in_batches(preview, [paths[self.roles.row_of[each.sha256]] for each in questions], size=32)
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
        labels, audit = self._classes_of(self.roles.trained), self._classes_of(self.roles.audit)
        labels_digest = digest(sorted((self._hashes[row], label) for row, label in labels.items()))
        if self.results.stages and self.results.stages[-1].labels_digest == labels_digest:
            previous = None  # few changes without a new label would look like a reason to stop

        def accuracy(truth: dict[int, int], domain: int | None) -> Accuracy | None:
            rows = self._in(domain, truth)
            return Accuracy.of(sum(int(predictions[row] == truth[row]) for row in rows), len(rows)) if rows else None

        def standing(domain: int | None) -> Standing:
            rows = self._in(domain, self.roles.usable)
            return Standing(
                images=len(rows),
                labels=len(self._in(domain, labels)),
                changed=None if previous is None else int((predictions[rows] != previous[rows]).sum()),
                validation=accuracy(self.roles.validation, domain),
                audit=accuracy(audit, domain),
                audit_size=len(self._in(domain, self.roles.audit)),
            )

        answers = {self._hashes[row]: self.roles.answers[row] for row in labels}
        known = self.roles.validation | audit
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
        known = sorted({*ledger.audited, *audited}), sorted({*ledger.in_source, *self.roles.in_source})
        if known != (ledger.audited, ledger.in_source):
            ledger.audited, ledger.in_source = known
            self._folder.save_ledger(ledger)

    def _classes_of(self, rows: Iterable[int]) -> dict[int, int]:
        index_of = {name: index for index, name in enumerate(self._dataset.classes)}
        return {row: index_of[answer] for row in rows if (answer := self.roles.answers.get(row)) in index_of}

    def _in(self, domain: int | None, rows: Iterable[int]) -> list[int]:
        """None stands for all domains."""
        return [row for row in rows if domain in (None, self._dataset.samples[row].domain)]
