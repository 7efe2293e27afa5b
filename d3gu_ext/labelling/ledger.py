"""Every answer that was ever given, and the label that they leave each picture with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from d3gu_ext.data.errors import count, listing
from d3gu_ext.labelling.records import DISPUTED, SKIP, UNUSABLE, Answer, Label


@dataclass
class Receipt:
    """What some answers changed. Each list has a line per image."""

    labelled: int = 0
    skipped: int = 0
    unusable: int = 0
    known: int = 0
    corrected: list[str] = field(default_factory=list)
    disputed: list[str] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {"skipped": self.skipped, "unusable": self.unusable, "known already": self.known}
        summary = [count(self.labelled, "new label"), *(f"{n:,} {what}" for what, n in counts.items() if n)]
        lists = {
            "Corrected": self.corrected,
            "Left without a label and asked for again, as the answers differ": self.disputed,
            "Not changed back by an answer that was read before": self.outdated,
            "Another picture has taken the name, and the label stays with the earlier one": self.replaced,
        }
        details = [f"{title}:{listing(lines)}" for title, lines in lists.items() if lines]
        return "\n".join([f"Answers: {', '.join(summary)}.", *details])


class Ledger(BaseModel):
    revision: int = 0  # rises with every change to `labels`
    labels: dict[str, Label] = {}  # by the picture's SHA-256
    history: list[list[Answer]] = []  # what was new each time that answers came in

    def enter(self, answers: Sequence[Answer]) -> Receipt:
        """Takes answers that are given together.

        They replace earlier labels, except where a labeller only repeats themselves: files and exports grow from
        round to round, and their old rows must not undo a correction.
        """
        said_before = {voice: words for batch in self.history for voice, words in _words(batch).items()}
        by_picture: dict[str, list[Answer]] = defaultdict(list)
        for answer in answers:
            by_picture[answer.sha256].append(answer)
        receipt, batch = Receipt(), []
        for sha256, given in by_picture.items():
            said_now = _words(given)
            news = [answer for answer in given if said_now[answer.voice] != said_before.get(answer.voice)]
            if not news:
                self._note_repeat(given, receipt)
                continue
            batch += news
            rounds = {answer.round for answer in news}
            opinions = [answer for answer in given if answer.round in rounds]
            labels = {answer.label for answer in opinions} - {SKIP}
            if not labels and sha256 in self.labels and not any(answer.voice in said_before for answer in news):
                labels = {self.labels[sha256].label} - {DISPUTED}  # one labeller's skip does not erase another's label
            self._settle(opinions, DISPUTED if len(labels) > 1 else labels.pop() if labels else SKIP, receipt)
        if batch:
            self.history.append(batch)
        return receipt

    def _note_repeat(self, given: Sequence[Answer], receipt: Receipt) -> None:
        receipt.known += 1
        label = self.labels[given[0].sha256].label
        if label not in (DISPUTED, *(answer.label for answer in given)) and given[0].label != SKIP:
            receipt.outdated.append(f"{given[0].path} stays {label}, not {given[0].label}")

    def _settle(self, opinions: Sequence[Answer], label: str, receipt: Receipt) -> None:
        path, sha256 = opinions[0].path, opinions[0].sha256
        old = self.labels[sha256].label if sha256 in self.labels else None
        if label != old:
            self.labels[sha256] = Label(path=path, sha256=sha256, label=label)
            self.revision += 1
        if label == DISPUTED:
            receipt.disputed.append(f"{path}: {', '.join(f'{each.label} ({each.by})' for each in opinions)}")
        elif label == old:
            receipt.known += 1
        elif old not in (None, SKIP, DISPUTED):
            receipt.corrected.append(f"{path}: {old} to {label}")
        elif label == SKIP:
            receipt.skipped += 1
        elif label == UNUSABLE:
            receipt.unusable += 1
        else:
            receipt.labelled += 1


def _words(answers: Sequence[Answer]) -> dict[tuple[str, int, str], set[str]]:
    """The labels that each voice gives: several if a file contradicts itself."""
    words = defaultdict(set)
    for answer in answers:
        words[answer.voice].add(answer.label)
    return words
