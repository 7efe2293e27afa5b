"""Every answer that was ever given, and the label that they leave each picture with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from d3gu_ext.data.errors import count, listing
from d3gu_ext.labelling.records import CALLER, DISPUTED, SKIP, UNUSABLE, Answer, Label

Words = dict[tuple[str, int, str], set[str]]  # labels by voice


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
            "Not changed by a skip or an answer read before; edit the file that gave the label": self.outdated,
            "Another picture has taken the name, and the label stays with the earlier one": self.replaced,
        }
        details = [f"{title}:{listing(lines)}" for title, lines in lists.items() if lines]
        return "\n".join([f"Answers: {', '.join(summary)}.", *details])


class Ledger(BaseModel):
    revision: int = 0  # rises with every change to `labels`
    labels: dict[str, Label] = {}  # by the picture's SHA-256
    history: list[list[Answer]] = []  # what was new each time that answers came in
    audited: list[str] = []  # pictures that an audit has asked for, which are never trained on
    in_source: list[str] = []  # pictures that the source has ever held, which are never scored

    def enter(self, answers: Sequence[Answer]) -> Receipt:
        """Takes answers that are given together. Those that are news replace a picture's earlier label."""
        past = _by_picture(answer for batch in self.history for answer in batch)
        said_before = {voice: words for batch in self.history for voice, words in _words(batch).items()}
        receipt, batch = Receipt(), []
        for sha256, given in _by_picture(answers).items():
            old = self.labels[sha256].label if sha256 in self.labels else None
            said_now = _words(given)
            news = [answer for answer in given if _is_news(answer, said_now, said_before, past[sha256], old)]
            batch += news
            opinions = [answer for answer in given if answer.round in {each.round for each in news}]
            labels = {answer.label for answer in opinions} - {SKIP}
            # Only who gave a label can withdraw it by a skip.
            may_skip = old in (None, SKIP, DISPUTED) or any(
                each.voice in said_before or each.by == CALLER for each in news
            )
            if labels or (news and may_skip):
                self._settle(opinions, old, _verdict(labels), receipt)
                continue
            receipt.known += 1
            latest = max(answer.round for answer in given)
            if unheeded := {answer.label for answer in given if answer.round == latest} - {old}:
                receipt.outdated.append(f"{given[0].path} stays {old}, not {' or '.join(sorted(unheeded))}")
        if batch:
            self.history.append(batch)
        return receipt

    def _settle(self, opinions: Sequence[Answer], old: str | None, label: str, receipt: Receipt) -> None:
        path, sha256 = opinions[0].path, opinions[0].sha256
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


def _is_news(answer: Answer, said_now: Words, said_before: Words, past: Sequence[Answer], label: str | None) -> bool:
    """Files and exports grow, move and are saved again, and their old rows must not undo a correction."""
    if answer.by == CALLER:
        return answer.label != label
    if answer.voice in said_before:
        return said_now[answer.voice] != said_before[answer.voice]
    return all((old.round, old.label) != (answer.round, answer.label) for old in past)


def _verdict(labels: set[str]) -> str:
    """From the labels, other than skips, that are given for one picture at once."""
    return DISPUTED if len(labels) > 1 else min(labels, default=SKIP)


def _by_picture(answers: Iterable[Answer]) -> dict[str, list[Answer]]:
    grouped = defaultdict(list)
    for answer in answers:
        grouped[answer.sha256].append(answer)
    return grouped


def _words(answers: Sequence[Answer]) -> Words:
    """The labels that each voice gives: several if a file contradicts itself."""
    words = defaultdict(set)
    for answer in answers:
        words[answer.voice].add(answer.label)
    return words
