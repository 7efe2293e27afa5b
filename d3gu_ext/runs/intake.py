"""Taking a person's answers into a labelling job. This module loads no torch."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from d3gu_ext.data.errors import InputError, count, some
from d3gu_ext.data.unlabelled import Folders
from d3gu_ext.labelling.answers import Source, check, read_entries
from d3gu_ext.labelling.ledger import Ledger, Receipt
from d3gu_ext.labelling.names import ClassNames
from d3gu_ext.labelling.pictures import Pictures
from d3gu_ext.labelling.records import Question
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.manifest import Job
from d3gu_ext.training.settings import Settings


def folders_of(job: Job, settings: Settings) -> Folders:
    root = Path(job.data)
    validation = root / job.validation if job.validation else None
    return Folders(root, settings.source, settings.targets, validation, source_free=settings.from_run is not None)


def without_classes(classes: Sequence[str], dropped: Sequence[str], folders: Folders, ledger: Ledger) -> list[str]:
    """`classes` but for the `dropped` ones, which no folder of the source and no label may use any more."""
    names = set(map(ClassNames(classes).find_class, dropped))
    kept = [name for name in classes if name not in names]
    if in_source := folders.classes(kept)[len(kept) :]:
        raise InputError(f"the source has images of {some(in_source)}; rename or remove its folder to drop the class")
    if users := [f"{label.path} ({label.label})" for label in ledger.labels.values() if label.label in names]:
        raise InputError(
            f"a class that is dropped is still the label of {count(len(users), 'image')}: {some(users)}. "
            "Give their right labels with --labels in the same command"
        )
    if len(kept) < 2:
        raise InputError("a model needs at least two classes")
    return kept


def take_in(
    folder: RunFolder,
    folders: Folders,
    classes: Sequence[str],
    sources: Iterable[Source],
    open_round: Sequence[Question] = (),
) -> tuple[Ledger, Receipt]:
    """The ledger with the answers in it, not yet saved."""
    ledger = folder.ledger()
    pictures = Pictures(
        folders.root,
        list_targets=lambda: [name for names in folders.target_images(notes=[]).values() for name in names],
        asked=folder.all_questions(),
        answered=[answer for batch in ledger.history for answer in batch],
    )
    open_round = [question for question in open_round if not pictures.is_replaced(question.path, question.sha256)]
    entries = (entry for source in sources for entry in read_entries(source, open_round))
    answers = check(entries, ClassNames(classes), pictures)
    receipt = ledger.enter(answers)
    receipt.replaced = sorted({answer.path for answer in answers if pictures.is_replaced(answer.path, answer.sha256)})
    return ledger, receipt
