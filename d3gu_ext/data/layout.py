"""What the two layouts of a data folder, class folders and list files, have in common."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from d3gu_ext.data.errors import count, some

READER = 3  # rises with each release that finds other images in the same folder

Labels = dict[str, str]  # an image's name, which is its path from the data folder, to the name of its class


@dataclass(frozen=True)
class Split:
    """One domain's images. With no `test` set of its own, it is tested on `train`."""

    train: Labels
    test: Labels | None = None


@dataclass(frozen=True)
class Known:
    """What a run has settled already about how its folders are read."""

    classes: Sequence[str] = ()
    targets: Sequence[str] = ()
    reader: int = READER  # that of the release which began the run

    @property
    def takes_heif(self) -> bool:
        return self.reader >= 2

    @property
    def unwraps_sets(self) -> bool:
        """Whether `train/train/` is looked into."""
        return self.reader >= 2

    @property
    def takes_unended_jpegs(self) -> bool:
        return self.reader >= 3

    @property
    def respells_paths(self) -> bool:
        """Whether a list's paths may differ from the disk in case or accents."""
        return self.reader >= 3


@dataclass
class Reading:
    """The domains that were asked for, as one layout gives them."""

    domains: dict[str, Split] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)  # in the order of their indices
    notes: list[str] = field(default_factory=list)  # what was left out, for the user

    def sets(self) -> list[Labels]:
        return [labels for split in self.domains.values() for labels in (split.train, split.test or {})]

    def labels_in_use(self) -> set[str]:
        return {label for labels in self.sets() for label in labels.values()}

    def notes_with_source(self, source: str) -> list[str]:
        unused = self.domains[source].test or {}
        return self.notes + left_out(unused, "test image", "of the source, which is not scored")


def left_out(names: Collection[str], noun: str, reason: str) -> list[str]:
    """A note, or none if there are no `names`."""
    return [f"Left out {count(len(names), noun)} {reason}: {some(list(names), 3)}"] if names else []
