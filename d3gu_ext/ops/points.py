"""Rows made ready for products: centred and scaled once, then used many times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import torch
from torch import Tensor

from d3gu_ext.ops.arguments import extremes
from d3gu_ext.ops.kernels import STRIP, Kernels, Record, Values, round_up
from d3gu_ext.ops.numerics import chunks, joined, typical_row, working_dtype
from d3gu_ext.ops.streaming import blocks, fetch, fetched_blocks


@dataclass(frozen=True)
class Frame:
    """The coordinates (x − centre) × scale, in which nothing overflows fp16. The primitives' distances are in them."""

    centre: Tensor  # [D]
    scale: Tensor  # a power of two, so that it adds no rounding
    kernels: Kernels | None  # None for the torch forms

    @classmethod
    def around(cls, rows: Tensor, *others: Tensor, kernels: Kernels | None, device: torch.device | None = None) -> Self:
        """A frame centred among `rows` that holds them, `others`, and any mean of them."""
        dtype = working_dtype(rows)
        ends = [extremes(values).to(device, dtype) for values in (rows, *others) if len(values)]
        lowest, highest = torch.cat(ends).aminmax()
        rounding = 64 * torch.finfo(dtype).eps * highest.abs()  # a mean of equal rows can miss them by a little
        extent = (highest - lowest).maximum(rounding).clamp(torch.finfo(dtype).tiny * 2**20, torch.finfo(dtype).max)
        return cls(typical_row(rows).to(device), 2 ** (14 - extent.log2().ceil()), kernels)

    @property
    def depth(self) -> int:
        """The width of an operand for the kernels."""
        return round_up(len(self.centre), STRIP)

    @property
    def record(self) -> Record:
        return Record("Frame", (self.centre, self.scale, self.depth))

    def pack(self, values: Tensor, norms: Tensor | None = None) -> "Points":
        """`norms` are those from an earlier packing of the same values."""
        if self.kernels is None:
            operand = (values - self.centre).mul_(self.scale)
            if norms is None:
                runs = chunks(len(values), values.shape[1], values.device)
                norms = joined((operand[rows].square().sum(1) for rows in runs), len(values))
            return Points(values, None, operand, norms, self)
        operand, own = self.kernels.empty(len(values), self.depth, dtype=torch.float16), self.kernels.empty(len(values))
        self.kernels.launch("pack", Values(values), self.record, operand, own)
        return Points(values, None, operand, own if norms is None else norms, self)

    def stream(self, values: Tensor) -> "StreamedPoints":
        norms = (self.pack(block).norms for block in blocks(values, self.centre.device))
        return StreamedPoints(values, joined(norms, len(values)), self)

    def unscaled(self, squared: Tensor) -> Tensor:
        """Squared distances in the caller's units."""
        return squared / self.scale / self.scale


@dataclass(frozen=True)
class Points:
    source: Tensor  # rows as the caller gave them
    chosen: Tensor | None  # which of them these are; None for all
    operand: Tensor  # in the frame; for the kernels, fp16 and padded with zeros
    norms: Tensor  # [N], squared, of the operand
    frame: Frame

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        def take(tensor: Tensor) -> Tensor:
            return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)  # faster than indexing

        if self.chosen is not None:
            return Points(self.source, take(self.chosen), take(self.operand), take(self.norms), self.frame)
        source, chosen = (self.source[rows], None) if isinstance(rows, slice) else (self.source, rows)
        return Points(source, chosen, take(self.operand), take(self.norms), self.frame)

    @cached_property
    def values(self) -> Tensor:
        """[N, D], as the caller gave them. Products do without, so they are gathered only on demand."""
        return self.source if self.chosen is None else self.source.index_select(0, self.chosen)

    def blocks(self, rows: Tensor | None = None) -> Iterator["Points"]:
        """These points, or those `rows` of them, in parts of bounded size unless they need no copy."""
        if rows is None:
            return iter([self])
        return (self[rows[some]] for some in chunks(len(rows), len(self.frame.centre), rows.device))


@dataclass(frozen=True)
class StreamedPoints:
    """Points that are fetched and packed again whenever they are used. Only their norms stay on the device."""

    values: Tensor
    norms: Tensor
    frame: Frame

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: Tensor | slice) -> Points:
        return self.frame.pack(fetch(self.values, rows, self.norms.device), self.norms[rows])

    def blocks(self, rows: Tensor | None = None) -> Iterator[Points]:
        norms = self.norms if rows is None else self.norms[rows]
        for some, values in fetched_blocks(self.values, rows, norms.device):
            yield self.frame.pack(values, norms[some])


AnyPoints = Points | StreamedPoints


def without(points: AnyPoints, rows: Tensor) -> AnyPoints:
    """The same points, numbered as before, except that `nearest` never chooses `rows` as a centre."""
    return replace(points, norms=points.norms.index_fill(0, rows, torch.inf))


def variance(points: AnyPoints) -> Tensor:
    """The mean over the features of their variance, in the frame."""
    total = reduce(Tensor.add_, (block.operand.sum(0, dtype=points.norms.dtype) for block in points.blocks()))
    return (points.norms.mean() - (total / len(points)).square().sum()).clamp_min(0) / len(points.frame.centre)
