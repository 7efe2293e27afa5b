"""DiaNA's published settings, which the `paper` recipe takes under its objective."""

from d3gu_ext.data.dataset import SOURCE, Dataset

_SHARED = {"bottleneck": 0, "backbone_lr_scale": 1.0, "weight_decay": 1e-5, "min_crop_area": 0.77}


def domain_net(dataset: Dataset) -> dict[str, object]:
    """From the authors' supplement and released configurations."""
    schedule = _schedule(dataset, "adam", rate=1e-5, batch=64, pretraining_epochs=50)
    rounds = {"budget": 500, "stages": 10, "labelled_epochs": 20}
    return _SHARED | schedule | rounds | {"backbone": "resnet34.tv_in1k", "precision": "auto"}


def office_home(dataset: Dataset) -> dict[str, object]:
    """From the supplement, which gives no schedule. This one is usual there: 1% after epochs 10, 12, 14, 16 and 18."""
    schedule = _schedule(dataset, "adadelta", rate=0.1, batch=32, pretraining_epochs=10)
    rounds = {"budget": max(1, round(len(dataset.pool_rows()) / 100)), "stages": 5}
    return _SHARED | schedule | rounds | {"stage_steps": 2 * _epoch(dataset, batch=32)}


def _schedule(dataset: Dataset, optimiser: str, rate: float, batch: int, pretraining_epochs: int) -> dict[str, object]:
    return {
        "optimiser": optimiser,
        "pretrain_steps": pretraining_epochs * _epoch(dataset, batch),
        **dict.fromkeys(("pretrain_lr", "stage_lr"), rate),
        **dict.fromkeys(("source_batch", "target_batch", "labelled_batch"), batch),
    }


def _epoch(dataset: Dataset, batch: int) -> int:
    return max(1, len(dataset.train_rows(SOURCE)) // batch)
