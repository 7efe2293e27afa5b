"""Rows made ready for products: centred and scaled once, then used many times."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from d3gu_ext.ops.kernels import STRIP, Kernels, Values, round_up
from d3gu_ext.ops.numerics import chunks, typical_row, working_dtype


@dataclass(frozen=True)
class Frame:
    """The coordinates (x − centre) × scale, in which nothing overflows fp16. The primitives' distances are in them."""

    centre: Tensor  # [D]
    scale: Tensor  # a power of two, so that it adds no rounding
    kernels: Kernels | None  # None for the torch forms

    @classmethod
    def around(cls, rows: Tensor, *others: Tensor, kernels: Kernels | None) -> Self:
        """A frame centred among `rows` that holds them, `others`, and any mean of them."""
        dtype = working_dtype(rows)
        extremes = torch.stack(
            [extreme.to(dtype) for values in (rows, *others) if len(values) for extreme in values.aminmax()]
        )
        extent = (extremes.max() - extremes.min()).clamp(torch.finfo(dtype).tiny * 2**20, torch.finfo(dtype).max)
        return cls(typical_row(rows), 2 ** (14 - extent.log2().ceil()), kernels)

    def pack(self, values: Tensor) -> "Points":
        if self.kernels is None:
            operand = (values - self.centre).mul_(self.scale)
            parts = (operand[rows] for rows in chunks(len(values), values.shape[1], values.device))
            return Points(values, operand, torch.cat([part.square().sum(1) for part in parts]), self)
        depth = round_up(values.shape[1], STRIP)
        operand, norms = self.kernels.empty(len(values), depth, dtype=torch.float16), self.kernels.empty(len(values))
        self.kernels.launch("pack", Values(values), self.centre, self.scale, depth, operand, norms)
        return Points(values, operand, norms, self)

    def unscaled(self, squared: Tensor) -> Tensor:
        """Squared distances in the caller's units."""
        return squared / self.scale / self.scale


@dataclass(frozen=True)
class Points:
    values: Tensor  # [N, D], as the caller gave them
    operand: Tensor  # in the frame; for the kernels, fp16 and padded with zeros
    norms: Tensor  # [N], squared, of the operand
    frame: Frame

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        def take(tensor: Tensor) -> Tensor:
            return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)  # faster than indexing

        return Points(take(self.values), take(self.operand), take(self.norms), self.frame)

    def without(self, rows: Tensor) -> "Points":
        """The same points, numbered as before, except that `nearest` never chooses `rows` as a centre."""
        return replace(self, norms=self.norms.index_fill(0, rows, torch.inf))

    def variance(self) -> Tensor:
        """The mean over the features of their variance, in the frame."""
        mean = self.operand.mean(0, dtype=self.norms.dtype)
        return (self.norms.mean() - mean.square().sum()).clamp_min(0) / self.values.shape[1]
