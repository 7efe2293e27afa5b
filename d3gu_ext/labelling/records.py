"""What a round asks, and what comes back."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel

# Labels that are no class.
SKIP, UNUSABLE, DISPUTED = "(skip)", "(unusable)", "(disputed)"
NO_CLASS = (SKIP, UNUSABLE, DISPUTED)

CALLER = "Python"  # who gave an answer that came in a call and not in a file

Purpose = Literal["pick", "audit", "dispute"]

_ID_DIGITS = 16
_SAMPLE_ID = re.compile(rf"r(\d{{1,9}})-([0-9a-f]{{{_ID_DIGITS}}})")


class Guess(BaseModel):
    label: str
    confidence: float


class Question(BaseModel):
    """An image that a round asks the class of."""

    path: str
    sha256: str
    domain: str
    round: int
    purpose: Purpose
    guesses: list[Guess]  # the best first; none in an audit, where they would sway the answer

    @property
    def sample_id(self) -> str:
        """Travels with the answer, and ties it to this picture whatever becomes of the file."""
        return f"r{self.round}-{self.sha256[:_ID_DIGITS]}"


class Entry(NamedTuple):
    """An answer as its file has it, not yet checked."""

    path: str
    label: str
    sample_id: str
    by: str  # who gave it, as far as the file tells
    place: str  # where to find it, for messages
    uploaded: bool = False  # whether `path` is only the name that Label Studio gave an uploaded file

    def origin(self) -> tuple[int, str]:
        """The round that asked and the start of the picture's hash; 0 and "" without a `sample_id` of ours."""
        match = _SAMPLE_ID.fullmatch(self.sample_id.lower())
        return (int(match[1]), match[2]) if match else (0, "")


class Label(BaseModel):
    path: str
    sha256: str  # of the image that the label was given for
    label: str


class Answer(Label):
    by: str
    round: int  # 0 if it does not tell which round it answers

    @property
    def voice(self) -> tuple[str, int, str]:
        """Answers with the same voice are one labeller's on one question, so the later replaces the earlier."""
        return self.by, self.round, self.sha256


def pick_error(questions: Iterable[Question], classes: Mapping[str, str]) -> float | None:
    """The percentage of picks whose best guess was wrong, among those whose picture's hash is in `classes`."""
    picks = [each for each in questions if each.purpose == "pick" and each.sha256 in classes]
    return 100 * sum(each.guesses[0].label != classes[each.sha256] for each in picks) / len(picks) if picks else None
