"""Starting from another run's model, with no source image."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from d3gu_ext.data.errors import InputError
from d3gu_ext.data.progress import Progress
from d3gu_ext.runs.folder import RunFolder
from d3gu_ext.runs.manifest import Manifest
from d3gu_ext.training.settings import Settings

_OF_THE_MODEL = ("source", "recipe", "image_size", "bottleneck", "cosine_head")
_DEFAULTS = ("backbone", "min_crop_area", "flip", "backbone_lr_scale")


class Inheritance(NamedTuple):
    weights: dict[str, Tensor]
    taught: set[str]  # the hashes of the target images whose labels went into them


@dataclass(frozen=True)
class Origin:
    """The run that `from_run` names. Once a run has copied its model as stage 0, it is its own origin."""

    folder: RunFolder
    manifest: Manifest

    def settings(self, given: Settings) -> Settings:
        """`given`, with what the model was trained with in place of the defaults."""
        theirs, chosen = self.manifest.settings, {name for name in given.model_fields_set if getattr(given, name) != ""}
        for name in _OF_THE_MODEL:
            if name in chosen and getattr(given, name) != getattr(theirs, name):
                raise InputError(
                    f"the model of {self.folder.path} has {name} {getattr(theirs, name)}, not {getattr(given, name)}"
                )
        if given.loss != "none" or given.load_from:
            raise InputError("a run --from another has no source images, and so takes no domain loss and no load_from")
        if (given.objective == "mme") != (theirs.objective == "mme") and not theirs.cosine_head:
            raise InputError("mme has a classifier of its own; give --objective mme to both runs, or to neither")
        return given.model_copy(update=theirs.model_dump(include={*_OF_THE_MODEL, *_DEFAULTS} - chosen))

    def inheritance(
        self, settings: Settings, backbone_hash: str, images: Collection[bytes], progress: Progress
    ) -> Inheritance:
        """Its last stage; or its first, if it has labels for any of these `images`, which would go uncounted."""
        folder, manifest = self.folder, self.manifest
        replaced = settings.recipe != "frozen" and settings.backbone == manifest.settings.backbone  # by these weights
        if backbone_hash != manifest.backbone_hash and not replaced:
            raise InputError(f"the backbone is not the one that {folder.path} has: its name or its weights differ")
        stages = folder.any_results().stages
        if manifest.job:
            taught = set(folder.ledger().labels)
        else:
            taught = {label.sha256 for number in range(1, len(stages)) for label in folder.labels(number) or []}
        inherited, ours = folder.inherited(), {image.hex() for image in images}
        if inherited & ours:
            raise InputError(
                f"{folder.path} started from {manifest.settings.from_run}, whose model had learnt labels of some of "
                "these images; start from that run"
            )
        if not taught & ours:
            progress.say(f"Stage 0 is stage {len(stages) - 1} of {folder.path}.")
            return Inheritance(folder.weights(len(stages) - 1), inherited | taught)
        if stages[0].labels:
            raise InputError(f"{folder.path} had labels for some of these images from its start; continue that run")
        progress.say(f"Stage 0 is stage 0 of {folder.path}, as its later ones have labels for some of these images.")
        return Inheritance(folder.weights(0), inherited)


def find_origin(settings: Settings, own: RunFolder) -> Origin | None:
    if settings.from_run is None:
        return None
    if (manifest := own.begun()) and own.has_model():
        return Origin(own, manifest)
    folder = RunFolder(settings.from_run)
    manifest = folder.manifest()
    if not folder.has_model():
        raise InputError(f"{folder.path} has no model yet; run the command that started it again")
    return Origin(folder, manifest)
