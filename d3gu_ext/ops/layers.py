"""The CUDA form of a head: a chain of products, each with its layer's work as the epilogue.

csrc/layers.cuh explains how rows and weights are kept within fp16.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from d3gu_ext.ops.heads import Layer
from d3gu_ext.ops.kernels import STRIP, TILE_ROWS, Kernels, Product, Values, per_column, round_up

ALWAYS_PRECISE = 2**16  # rows; below this, plain fp16 would save too little time to matter
_SCRATCH_BYTES = 2**28


class Rows(NamedTuple):
    operand: Tensor  # [N, padded width] fp16
    ranges: Tensor  # [N, 2]

    @classmethod
    def empty(cls, kernels: Kernels, count: int, width: int) -> "Rows":
        return cls(kernels.empty(count, width, dtype=torch.float16), kernels.empty(count, 2))


class Matrix(NamedTuple):
    operand: Tensor  # [padded outputs, padded inputs] fp16, with its rows interleaved
    norm: Tensor  # followed by scratch

    @classmethod
    def of(cls, kernels: Kernels, weight: Tensor, parts: int = 1, *, transposed: bool = False) -> "Matrix":
        outputs, inputs = (round_up(size, STRIP) for size in weight.shape[:: -1 if transposed else 1])
        matrix = cls(kernels.empty(outputs, parts * inputs, dtype=torch.float16), kernels.empty(1 + outputs))
        kernels.launch("pack_matrix", Values(weight.contiguous()), transposed, parts, *matrix)
        return matrix

    def times(self, rows: Rows) -> Product:
        return Product.unsplit(rows.operand, self.operand)


class Chain:
    """`layers`, with a ReLU between each two, for rows from which `centre` is subtracted.

    If `precise`, the forward products take three times the work and are almost as exact as fp32.
    """

    def __init__(self, kernels: Kernels, layers: Sequence[Layer], centre: Tensor, *, precise: bool) -> None:
        self._kernels, self._layers, self._centre, self._parts = kernels, layers, centre, 3 if precise else 1
        self.forwards = [Matrix.of(kernels, weight, self._parts) for weight, _ in layers]
        self._biases = [per_column(bias) for _, bias in layers]
        self._largest_biases = [bias.max() for _, bias in layers[:-1]]

    @cached_property
    def backwards(self) -> list[Matrix]:
        return [Matrix.of(self._kernels, weight, transposed=True) for weight, _ in self._layers]

    def chunks(self, rows: int, width: int) -> Iterator[slice]:
        """Runs of rows with bounded scratch, in whole waves of tiles if one fits, so that no launch ends half idle."""
        row_bytes = 7 * self._parts * round_up(width, STRIP)  # about three layers are alive at once
        wave = TILE_ROWS * self._kernels.multiprocessors
        fits = max(TILE_ROWS, _SCRATCH_BYTES // row_bytes)
        size = fits // wave * wave or fits
        return (slice(start, start + size) for start in range(0, rows, size))

    def pack(self, features: Tensor) -> Rows:
        depth = round_up(features.shape[1], STRIP)
        rows = Rows.empty(self._kernels, len(features), self._parts * depth)
        self._kernels.launch("pack_ranged", Values(features), self._centre, depth, self._parts, *rows)
        return rows

    def forward(self, rows: Rows) -> tuple[Tensor, list[Tensor]]:
        """The logits [N, padded outputs], and for each hidden layer which ReLUs were open."""
        gates = []
        for matrix, bias, largest_bias in zip(self.forwards, self._biases, self._largest_biases, strict=False):
            count, width = len(rows.operand), len(matrix.operand)
            inputs = matrix.times(rows), rows.ranges, matrix.norm, bias, largest_bias
            rows = Rows.empty(self._kernels, count, self._parts * width)
            gates.append(self._kernels.empty(count, width // 16, dtype=torch.int16))
            self._kernels.launch("linear_relu", *inputs, self._parts, *rows, gates[-1])
        return self._linear(rows, self.forwards[-1], self._biases[-1]), gates

    def backward(self, residual: Rows, gates: Sequence[Tensor]) -> Rows:
        """The gradient by the first layer's outputs."""
        for matrix, opened in zip(reversed(self.backwards[1:]), reversed(gates), strict=True):
            residual = self._linear_gated(residual, matrix, opened)
        return residual

    def to_features(self, gradient: Rows) -> Tensor:
        """The last step back, in fp32."""
        no_bias = per_column(torch.zeros_like(self._centre))
        return self._linear(gradient, self.backwards[0], no_bias)[:, : len(self._centre)]

    def to_packed_features(self, gradient: Rows) -> Rows:
        return self._linear_gated(gradient, self.backwards[0], None)

    def _linear(self, rows: Rows, matrix: Matrix, bias: Tensor) -> Tensor:
        out = self._kernels.empty(len(rows.operand), len(matrix.operand))
        self._kernels.launch("linear", matrix.times(rows), rows.ranges, matrix.norm, bias, out)
        return out

    def _linear_gated(self, rows: Rows, matrix: Matrix, gates: Tensor | None) -> Rows:
        out = Rows.empty(self._kernels, len(rows.operand), len(matrix.operand))
        self._kernels.launch("linear_gated", matrix.times(rows), rows.ranges, matrix.norm, gates, *out)
        return out
