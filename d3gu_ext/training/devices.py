"""Where the work runs, in what precision, and with which random numbers."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import InputError, count


def find_device(name: str) -> torch.device:
    """The device called `name`; for "auto", the best there is."""
    if ranks.count() > 1:
        return _device_of_rank(name)
    accelerators = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if torch.backends.mps.is_available():
        accelerators.append("mps")
    available = [*accelerators, "cpu"]
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name != "auto" and name not in available:
        raise InputError(f"device {name!r} is not available; this machine has {', '.join(available)}")
    return torch.device(available[0] if name == "auto" else name)


def _device_of_rank(name: str) -> torch.device:
    if name not in ("auto", "cuda", "cpu"):
        raise InputError(f"under torchrun each rank takes a GPU of its own; device must be cuda or cpu, got {name!r}")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    if ranks.local_rank() >= gpus:
        raise InputError(f"this machine has {count(gpus, 'GPU')}, fewer than its ranks; lower --nproc-per-node")
    torch.cuda.set_device(ranks.local_rank())
    return torch.device("cuda", ranks.local_rank())


def uses_bf16(precision: str, device: torch.device, on_cpu: bool = False) -> bool:
    """Left to itself, it is used where it is computed in: on Ampere and later cards, and `on_cpu` by Zen 4 or AMX."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cpu":
        return on_cpu and torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def mixed_precision(bf16: bool, device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if bf16 else nullcontext()


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Suspends the caller's inference mode and default type, under which training would fail."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        torch.set_default_dtype(dtype)


def derive_seed(*key: int | str) -> int:
    """A seed of 32 bits for one purpose, unrelated to that of any other key."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's generators for the CPU and `device`, and gives the caller's state back afterwards.

    Dropout and weight initialisation take no generator of their own. `torch.manual_seed` would reseed every GPU.
    """
    device = device or torch.device("cpu")
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
