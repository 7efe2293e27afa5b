"""Which domains a data folder has, as list files or as folders, and the data set that some of them make."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from d3gu_ext.data.dataset import SOURCE, Dataset, Sample
from d3gu_ext.data.errors import InputError, listing, some
from d3gu_ext.data.folders import read_folders
from d3gu_ext.data.layout import Known, Reading, Split, left_out
from d3gu_ext.data.lists import find_lists, other_text_files, read_lists
from d3gu_ext.data.spelling import as_found, folded
from d3gu_ext.data.tree import Ignore, copies_in, files_below, folders_with_images, require_folder, subfolders


def find_dataset(
    root: Path,
    source: str,
    targets: Sequence[str] | None = None,
    ignore: Ignore = lambda _: False,
    lists: str | None = None,
    model_classes: Sequence[str] = (),
    known: Known | None = None,
) -> Dataset:
    """The images under `root`: those of its list files if it has any, else those of its folders, but for `ignore`.

    `lists` is the folder of the list files, if that is another. With the `model_classes` of a trained model, the
    source is not read and need not be there.
    """
    source_free, known = bool(model_classes), known or Known()
    known = replace(known, classes=known.classes or model_classes)
    root, folder = _images_and_lists(root if source_free or lists else unpacked(root, ignore, source), lists)
    listed = list(find_lists(folder)) if source_free or lists else _listed(folder, source)
    found = listed or _domain_folders(root, ignore, named=[source, *(targets or known.targets)])
    notes = other_text_files(folder) if listed else _passed_over(root, ignore, found, all_targets=targets is None)
    where = f"the list files in {folder}" if listed else f"the folders in {root}"
    domains = choose_domains(found, source, targets, where, source_free, notes)
    to_read = domains[SOURCE + 1 :] if source_free else domains
    reading = read_lists(root, folder, to_read, known) if listed else read_folders(root, to_read, known)
    if source_free:
        reading = _for_model(reading, source, model_classes)
    notes += reading.notes_with_source(domains[SOURCE])
    return Dataset(root, domains, reading.classes, _samples(reading), notes, source_free=source_free)


def find_domains(root: Path, ignore: Ignore, lists: str | None = None) -> list[str]:
    root, folder = _images_and_lists(root if lists else unpacked(root, ignore), lists)
    return list(find_lists(folder)) if lists else _listed(folder) or _domain_folders(root, ignore)


def unpacked(root: Path, ignore: Ignore, source: str | None = None) -> Path:
    """`root`, or the lone folder in it that holds the domains, as unpacking an archive leaves them."""
    require_folder(root, "data")
    inner = root
    while not find_lists(inner) and len(names := _domain_folders(inner, ignore)) == 1:
        inner /= names[0]
    domains = _listed(inner, source) or _domain_folders(inner, ignore)
    return inner if domains and (source is None or as_found(source, domains) in domains) else root


def choose_domains(
    found: list[str],
    source: str,
    targets: Sequence[str] | None,
    where: str,
    source_free: bool,
    notes: Sequence[str] = (),
) -> list[str]:
    """The source and then the targets, as they are spelt among those `found`."""
    source, named = as_found(source, found), [as_found(name, found) for name in targets or ()]
    chosen = [source, *([name for name in found if name != source] if targets is None else named)]
    for name in chosen:
        if name not in found and not (source_free and name == source):
            raise InputError(f"unknown domain {name!r}; {where} give {some(found, 30) or 'no domains'}{listing(notes)}")
        if chosen.count(name) > 1:
            raise InputError(f"domain {name} is named twice among the source and the targets")
    if len(chosen) < 2:
        raise InputError(f"there is no target domain; {where} give {some(found) or 'no domains'}{listing(notes)}")
    return chosen


def _images_and_lists(root: Path, lists: str | None) -> tuple[Path, Path]:
    """The two folders. The official D³GU code has them as datasets/NAME and data/NAME, and `root` may be either."""
    require_folder(root, "data")
    folder = Path(lists).expanduser() if lists else root
    require_folder(folder, "lists")
    if lists and not find_lists(folder):
        raise InputError(f"{folder} holds no lists of images")
    official = root.resolve().parent.parent / "datasets" / root.resolve().name
    only_lists = not subfolders(root) and find_lists(root)
    return official if only_lists and official.is_dir() else root, folder


def _listed(root: Path, source: str | None = None) -> list[str]:
    """The domains that have list files. A download often has lists of another kind, such as one of all its images."""
    lists, folders = list(find_lists(root)), {folded(folder.name) for folder in subfolders(root)}
    named_like_a_folder = any(folded(name) in folders for name in lists)
    folders_will_do = len(lists) < 2 if source is None else folded(source) in folders
    return [] if folders_will_do and not named_like_a_folder else lists


def _domain_folders(root: Path, ignore: Ignore, named: Sequence[str] = ()) -> list[str]:
    """Unless it is `named`, a folder of scripts, papers or copies is no domain. An empty one is, to be refused."""
    with_own_images, wanted = set(folders_with_images(root)) - set(copies_in(root)), set(map(folded, named))
    return [
        folder.name
        for folder in subfolders(root)
        if not ignore(folder)
        and (folder in with_own_images or folded(folder.name) in wanted or not any(files_below(folder)))
    ]


def _passed_over(root: Path, ignore: Ignore, domains: Sequence[str], all_targets: bool) -> list[str]:
    """Notes on the lists and folders that might have been meant as domains."""
    lists = [path.name for parts in find_lists(root).values() for path in parts.values()]
    folders = [folder.name for folder in subfolders(root) if all_targets and not ignore(folder)]
    others = [name for name in folders if name not in domains]
    return left_out(lists, "list", "named for no domain") + left_out(others, "folder", "with no images or only copies")


def _for_model(targets: Reading, source: str, classes: Sequence[str]) -> Reading:
    """With an empty source, and with the model's classes first."""
    new = list(dict.fromkeys([*classes, *targets.classes]))[len(classes) :]
    if new == targets.classes:
        raise InputError(f"the model knows the classes {some(classes, 3)}, but the targets have {some(new, 3)}")
    notes = [f"The targets have classes that the model lacks, to be learnt from picks alone: {some(new)}"] * bool(new)
    return Reading({source: Split({}), **targets.domains}, [*classes, *new], targets.notes + notes)


def _samples(reading: Reading) -> list[Sample]:
    index_of = {name: index for index, name in enumerate(reading.classes)}
    samples: dict[str, Sample] = {}
    for domain, (domain_name, split) in enumerate(reading.domains.items()):
        test = {} if domain == SOURCE else split.train if split.test is None else split.test
        for name, label in (split.train | test).items():
            if name in samples:
                other = list(reading.domains)[samples[name].domain]
                raise InputError(f"{name} is listed in two domains, {other} and {domain_name}")
            if split.train.get(name, label) != label:
                raise InputError(
                    f"{name} has one label in the training list of {domain_name}, another in its test list"
                )
            samples[name] = Sample(name, domain, index_of[label], name in split.train, name in test)
    return list(samples.values())
