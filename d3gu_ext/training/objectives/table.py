"""From the settings to the terms of a stage's loss."""

from d3gu_ext.training.batches import TrainingSet
from d3gu_ext.training.objectives.contract import Objective
from d3gu_ext.training.objectives.d3gu import Alignment, Supervised
from d3gu_ext.training.objectives.diana import Diana
from d3gu_ext.training.objectives.mme import MinimaxEntropy
from d3gu_ext.training.objectives.propagation import Propagation
from d3gu_ext.training.objectives.shot import InformationMaximisation
from d3gu_ext.training.settings import Settings

OBJECTIVES: dict[str, type[Objective]] = {
    "d3gu": Supervised,
    "diana": Diana,
    "mme": MinimaxEntropy,
    "shot": InformationMaximisation,
}


def terms_of(data: TrainingSet, settings: Settings, stage: int) -> list[Objective]:
    """Every objective starts from the same pretraining, and takes any domain loss."""
    kinds: list[type[Objective]] = [] if settings.loss == "none" else [Alignment]
    kinds.append(OBJECTIVES[settings.objective] if stage else Supervised)
    if settings.propagation:
        kinds.append(Propagation)
    return [kind(data, settings, stage) for kind in kinds]
