"""Launching the compiled kernels, which see only addresses and sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# These three are explained in csrc/launchers.h.
TILE_ROWS = 128
STRIP = 64
WIDEST = 256

MainLoop = Literal["hopper", "portable"]


class Values(NamedTuple):
    """The caller's own rows [N, D], in fp16 or fp32."""

    rows: Tensor


class Product(NamedTuple):
    """`a` [rows, depth] times the transpose of `b` [cols, depth], both fp16. A block takes `span` columns."""

    a: Tensor
    b: Tensor
    span: int
    live_rows: Tensor | None = None  # an int32 on the device, if only that many rows are wanted
    live_cols: Tensor | None = None

    @classmethod
    def unsplit(cls, a: Tensor, b: Tensor) -> "Product":
        return cls(a, b, round_up(len(b), WIDEST))

    @property
    def splits(self) -> int:
        return ceil_div(len(self.b), self.span)


class Record(NamedTuple):
    """A struct of csrc/launchers.h."""

    name: str
    fields: Sequence[Any]


class Launch(NamedTuple):
    """A launcher with its arguments, which can be queued again and again at little cost."""

    launcher: Callable[..., Any]
    lowered: list[Any]
    arguments: Sequence[Any]  # keeps the memory behind the addresses alive


@dataclass(frozen=True)
class Kernels:
    """The compiled module, bound to one device and one main loop."""

    module: ModuleType
    device: torch.device
    main_loop: MainLoop
    multiprocessors: int

    def launch(self, name: str, *arguments: Any) -> Any:
        return self.run(self.bind(name, *arguments))[0]

    def bind(self, name: str, *arguments: Any) -> Launch:
        """`name` is that of a launcher in csrc/launchers.h."""
        return Launch(getattr(self.module, name), [*map(self._lower, arguments)], arguments)

    def run(self, *launches: Launch) -> list[Any]:
        """Queue them on the device's current stream."""
        with torch.cuda.device(self.device):
            return self.run_on(torch.cuda.current_stream(self.device).cuda_stream, launches)

    def run_on(self, stream: int, launches: Sequence[Launch]) -> list[Any]:
        queue = self.module.Queue(self.device.index or 0, stream, self.multiprocessors, self.main_loop == "hopper")
        return [launch.launcher(queue, *launch.lowered) for launch in launches]

    def spread(self, a: Tensor, b: Tensor) -> Product:
        """The product, with its columns split if its rows alone would not give every multiprocessor a few tasks."""
        splits = ceil_div(4 * self.multiprocessors, ceil_div(len(a), TILE_ROWS))
        return Product(a, b, round_up(ceil_div(len(b), splits), WIDEST))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _lower(self, argument: Any) -> Any:
        match argument:
            case Tensor():
                if argument.device != self.device or not argument.is_contiguous():
                    raise ValueError(f"the kernels take contiguous tensors on {self.device}")
                return argument.data_ptr()
            case Values(rows):
                return self.module.Values(self._lower(rows), rows.dtype == torch.float16, *rows.shape)
            case Product(a, b, span, live_rows, live_cols):
                return self._lower(Record("Product", (a, b, len(a), *b.shape, span, live_rows, live_cols)))
            case Record(name, fields):
                return getattr(self.module, name)(*map(self._lower, fields))
            case None:
                return 0
            case _:
                return argument


def per_column(vector: Tensor, fill: float = 0.0) -> Tensor:
    """`vector`, aligned and long enough for an overhanging tile to read."""
    if len(vector) % WIDEST == 0 and vector.is_contiguous() and vector.data_ptr() % 16 == 0:
        return vector
    return F.pad(vector, (0, -len(vector) % WIDEST), value=fill)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size
