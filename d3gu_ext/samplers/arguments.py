"""Checks on the tensors that `select` takes beside the pool's features."""

from torch import Tensor

from d3gu_ext.ops.arguments import check_same_device, checked_rows
from d3gu_ext.samplers.contract import Labelled


def checked_labelled(name: str, rows: Labelled, features: Tensor, backbone_features: Tensor | None) -> Labelled:
    if not isinstance(rows, tuple) or len(rows) not in (2, 3):
        raise TypeError(f"{name} must be a Labelled(features, labels), got {type(rows).__name__}")
    own, labels, own_backbone = Labelled(*rows)
    own = checked_rows(name, own, beside=("features", features)).to(features.dtype)
    if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.shape != (len(own),):
        raise ValueError(f"the labels of {name} must be an integer tensor of shape [{len(own)}], got {kind_of(labels)}")
    check_same_device(f"the labels of {name}", labels, "features", features)
    if (labels < 0).any():
        raise ValueError(f"the labels of {name} must not be negative, got {int(labels.min())}")
    if own_backbone is not None:
        if backbone_features is None:
            raise ValueError(f"{name} has backbone features, so the pool needs backbone_features too")
        own_backbone = checked_backbone_features(
            f"the backbone features of {name}", own_backbone, own, beside=("backbone_features", backbone_features)
        )
    return Labelled(own, labels.long(), own_backbone)


def checked_backbone_features(
    name: str, rows: Tensor, features: Tensor, beside: tuple[str, Tensor] | None = None
) -> Tensor:
    rows = checked_rows(name, rows, beside=beside)
    check_same_device(name, rows, "features", features)
    if len(rows) != len(features):
        raise ValueError(f"{name} must have {len(features)} rows like the features, got {len(rows)}")
    return rows


def kind_of(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
