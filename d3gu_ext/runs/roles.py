"""What each image of a labelling job is for: training, the audit, validation, or nothing."""

import hashlib
import heapq
from collections.abc import Iterable, Sequence

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.data.errors import count, some
from d3gu_ext.labelling.ledger import Ledger
from d3gu_ext.labelling.records import NO_CLASS, UNUSABLE
from d3gu_ext.runs.folder import RunFolder


class Roles:
    """Goes by pictures, not by files: the first copy of each stands for all, and answers are looked up by hash."""

    def __init__(
        self, folder: RunFolder, ledger: Ledger, dataset: Dataset, hashes: Sequence[str], audit_size: int, seed: int
    ) -> None:
        self._ledger, self._dataset, self._hashes = ledger, dataset, hashes
        asked = {question.sha256 for question in folder.all_questions() if question.purpose == "audit"}
        audited = asked | set(ledger.audited)
        answered = ledger.labels.keys() - audited
        self.in_source = {hashes[row] for row in dataset.train_rows(SOURCE)}
        pretrained_on = self.in_source | set(ledger.in_source) | folder.inherited()

        # No picture is scored that the weights have ever been taught the class of.
        taught = {image for image in answered if ledger.labels[image].label not in NO_CLASS}
        tests = [row for row, sample in enumerate(dataset.samples) if sample.test]
        validation = self._first_copies(tests, without=pretrained_on | taught)
        self.validation = {row: dataset.samples[row].label for row in validation.values()}

        self.row_of = self._first_copies(self._oldest_domains_first(folder), without={*self.in_source, *validation})
        self.answers = {row: ledger.labels[image].label for image, row in self.row_of.items() if image in ledger.labels}
        self.usable = sorted(row for row in self.row_of.values() if self.answers.get(row) != UNUSABLE)

        # The lowest lots make a random sample that stays the same, and takes in its share of new images.
        ineligible = answered | pretrained_on
        self.audit = heapq.nsmallest(
            min(audit_size, len(self.usable) // 2),
            (row for row in self.usable if hashes[row] not in ineligible),
            key=lambda row: digest(seed, hashes[row]),
        )
        held_out = {*self.audit, *(self.row_of[image] for image in audited & self.row_of.keys())}
        self.trained = [row for row in self.usable if row not in held_out]

    def notes(self) -> list[str]:
        """Whatever may surprise the owner of the data."""
        present, notes = set(self._hashes), []
        labelled = [each for each in self._ledger.labels.values() if each.label not in NO_CLASS]
        if gone := [each.path for each in labelled if each.sha256 not in present]:
            notes.append(
                f"Gone or changed: {count(len(gone), 'labelled image')} ({some(gone, 3)}). The labels are kept."
            )
        if copies := len(self._dataset.pool_rows()) - len(self.row_of):
            notes.append(f"Left out {count(copies, 'target image')}: the same file is there under another name.")
        if leaks := sum(sample.test for sample in self._dataset.samples) - len(self.validation):
            notes.append(f"Left out {count(leaks, 'validation image')}: the same file is trained on, or there twice.")
        return notes

    def _oldest_domains_first(self, folder: RunFolder) -> list[int]:
        """The targets' rows, so that a new folder of copies does not take an old one's pictures."""
        domains = self._dataset.domains
        by_age = dict.fromkeys([*(name for stage in folder.job_results().stages for name in stage.domains), *domains])
        targets = [domains.index(name) for name in by_age if name in domains[SOURCE + 1 :]]
        return [row for target in targets for row in self._dataset.train_rows(target).tolist()]

    def _first_copies(self, rows: Iterable[int], without: set[str]) -> dict[str, int]:
        first: dict[str, int] = {}
        for row in rows:
            if self._hashes[row] not in without:
                first.setdefault(self._hashes[row], row)
        return first


def digest(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()
