"""DiaNA's published settings, which the `paper` recipe takes under its objective."""

from d3gu_ext.data.dataset import Dataset
from d3gu_ext.training.settings import Settings

_SHARED = {"bottleneck": 0, "backbone_lr_scale": 1.0, "weight_decay": 1e-5, "min_crop_area": 0.77}


def domain_net(given: Settings) -> dict[str, object]:
    """From the authors' supplement and released configurations."""
    schedule = _schedule("adam", rate=1e-5, batch=64, pretraining_epochs=50)
    has_length = "stage_steps" in given.model_fields_set or given.stage_epochs
    rounds = {"budget": 500, "stages": 10, "labelled_epochs": None if has_length else 20}
    return _SHARED | schedule | rounds | {"backbone": "resnet34.tv_in1k", "precision": "auto"}


def office_home(dataset: Dataset) -> dict[str, object]:
    """From the supplement, which gives no schedule. This one is usual there: 1% after epochs 10, 12, 14, 16 and 18."""
    rounds = {"budget": max(1, round(len(dataset.pool_rows()) / 100)), "stages": 5, "stage_epochs": 2}
    return _SHARED | _schedule("adadelta", rate=0.1, batch=32, pretraining_epochs=10) | rounds


def _schedule(optimiser: str, rate: float, batch: int, pretraining_epochs: int) -> dict[str, object]:
    return {
        "optimiser": optimiser,
        "pretrain_epochs": pretraining_epochs,
        **dict.fromkeys(("pretrain_lr", "stage_lr"), rate),
        **dict.fromkeys(("source_batch", "target_batch", "labelled_batch"), batch),
    }
