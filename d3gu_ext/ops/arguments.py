"""Checks on what callers pass. Each names the argument, what was expected and what came."""

import math
import operator

import torch
from torch import Tensor

# The kernels count in 32 bits, though their offsets have 64.
MAX_ROWS = 2**30
MAX_FEATURES = 2**20


def is_recording(tensor: Tensor) -> bool:
    """Whether work goes into a compiled or a CUDA graph, so that the host cannot read its values now."""
    return torch.compiler.is_compiling() or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def holds(condition: Tensor, message: str) -> bool:
    """Its value. In a graph that is taken to be true, and asserted with `message` whenever the graph runs."""
    if not is_recording(condition):
        return bool(condition)
    torch._assert_async(condition, message)
    return True


def checked_rows(name: str, rows: Tensor, *, beside: tuple[str, Tensor] | None = None) -> Tensor:
    """Finite `rows` [N, D], as the primitives take them, on the device and with the D of the rows `beside` them."""
    return as_supported(checked_pool(name, rows, beside=beside))


def as_supported(rows: Tensor) -> Tensor:
    rows = rows.contiguous()
    return rows if rows.dtype in (torch.float16, torch.float32, torch.float64) else rows.float()


def checked_pool(name: str, rows: Tensor, *, beside: tuple[str, Tensor] | None = None) -> Tensor:
    """The same checks, for rows that may be too large to copy."""
    _check_tensor(name, rows)
    if not rows.is_floating_point():
        raise TypeError(f"{name} must hold floating-point numbers, got {rows.dtype}")
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise ValueError(f"{name} must have shape [rows, features], got {list(rows.shape)}")
    if len(rows) > MAX_ROWS or rows.shape[1] > MAX_FEATURES:
        raise ValueError(f"{name} may have at most 2^30 rows and 2^20 features, got {list(rows.shape)}")
    if beside is not None:
        other_name, other = beside
        check_same_device(name, rows, other_name, other)
        if rows.shape[1] != other.shape[1]:
            raise ValueError(f"{name} must have {other.shape[1]} features like {other_name}, got {list(rows.shape)}")

    rows = rows.detach()
    if rows.element_size() == 1:  # torch can hardly compute with 8-bit floats
        rows = rows.half()
    if len(rows) and not holds(extremes(rows).isfinite().all(), f"{name} must be finite"):
        first = int(torch.stack([rows.amin(1), rows.amax(1)]).isfinite().all(0).logical_not().nonzero()[0])
        raise ValueError(f"{name} must be finite, but row {first} holds NaN or infinity")
    return rows


def extremes(rows: Tensor) -> Tensor:
    """The least and the greatest value [2]. `aminmax` would first copy rows that are not contiguous."""
    return torch.stack(rows.aminmax() if rows.is_contiguous() else (rows.amin(), rows.amax()))


def checked_weights(weights: Tensor | None, x: Tensor) -> Tensor:
    """Finite, non-negative `weights` [N] for the rows of `x`; ones if none are given."""
    if weights is None:
        return torch.ones(len(x), device=x.device)
    _check_per_row("weights", weights, x)
    weights = weights.detach()
    good = weights.isfinite() & (weights >= 0)
    if not holds(good.all(), "weights must be finite and not negative"):
        first = int(good.logical_not().nonzero()[0])
        raise ValueError(f"weights must be finite and not negative, but weight {first} is {weights[first].item():g}")
    return weights


def checked_labels(labels: Tensor, x: Tensor, k: int) -> Tensor:
    _check_per_row("labels", labels, x)
    if labels.is_floating_point():
        raise TypeError(f"labels must be integers, got {labels.dtype}")
    labels = labels.long()
    if not holds(((labels >= 0) & (labels < k)).all(), "labels must lie in 0..k-1"):
        raise ValueError(f"labels must lie in 0..{k - 1} for k={k}, got {int(labels.min())}..{int(labels.max())}")
    return labels


def checked_count(name: str, count: int, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"{name} must be an integer, got {count!r}")
    if count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}")
    if count > most:
        raise ValueError(f"{name} must be at most {most}, got {count}")
    return operator.index(count)


def check_not_negative(name: str, number: float) -> None:
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {number}")


def check_classes(classes: int) -> None:
    if classes < 2:
        raise ValueError(f"the classifier must have a logit for each of at least 2 classes, got {classes}")


def check_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(f"{name} must be on the same device as {other_name} ({other.device}), got {tensor.device}")


def _check_per_row(name: str, vector: Tensor, x: Tensor) -> None:
    _check_tensor(name, vector)
    check_same_device(name, vector, "x", x)
    if vector.shape != (len(x),):
        raise ValueError(f"{name} must have shape [N={len(x)}], got {list(vector.shape)}")


def _check_tensor(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}; torch.as_tensor converts it")
