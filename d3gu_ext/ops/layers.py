"""The CUDA form of both heads: a chain of products, each with its layer's work as the epilogue.

csrc/layers.cuh explains how rows and weights are kept within fp16.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.ops.heads import Heads, Layer
from d3gu_ext.ops.kernels import STRIP, TILE_ROWS, WIDEST, Kernels, Product, Values, per_column, round_up
from d3gu_ext.ops.residuals import Utility, empty_gradients, empty_utility

_FULL_SCALE = 16384
_SCRATCH_BYTES = 2**28


class _Rows(NamedTuple):
    operand: Tensor  # [N, padded width] fp16
    ranges: Tensor  # [N, 2]


class _Matrix(NamedTuple):
    operand: Tensor  # [padded outputs, padded inputs] fp16, with its rows interleaved
    norm: Tensor

    @classmethod
    def of(cls, weight: Tensor, parts: int = 1) -> "_Matrix":
        norm = torch.linalg.vector_norm(weight, 1, dim=1).max().clamp_min(1e-30)
        padded = F.pad(weight * (_FULL_SCALE / norm), (0, -weight.shape[1] % STRIP, 0, -len(weight) % STRIP))
        if parts > 1:
            padded = torch.cat([padded, padded - padded.half(), padded], 1)
        interleaved = padded.unflatten(0, (-1, 4, 4, 2)).transpose(1, 2)
        return cls(interleaved.to(torch.float16, memory_format=torch.contiguous_format).flatten(0, 3), norm)

    def times(self, rows: _Rows) -> Product:
        return Product(rows.operand, self.operand, round_up(len(self.operand), WIDEST))


class _FusedLayer(NamedTuple):
    forwards: _Matrix
    backwards: _Matrix
    bias: Tensor
    largest_bias: Tensor

    @classmethod
    def of(cls, layer: Layer, parts: int) -> "_FusedLayer":
        weight, bias = layer
        return cls(_Matrix.of(weight, parts), _Matrix.of(weight.T), per_column(bias), bias.max())


class _Backward(NamedTuple):
    """A head's backward pass, but for its last product."""

    rows: _Rows
    last: _Matrix
    magnitude: Tensor  # [N]


class FusedHeads:
    """If `precise`, the forward products take three times the work and are almost as exact as fp32."""

    def __init__(self, kernels: Kernels, heads: Heads, centre: Tensor, *, precise: bool) -> None:
        self._kernels, self._heads, self._centre = kernels, heads, centre
        self._parts = 3 if precise else 1
        centred = heads.centred(centre)
        self._classifier = _FusedLayer.of(centred.classifier, self._parts)
        self._discriminator = [_FusedLayer.of(layer, self._parts) for layer in centred.discriminator]

    def utility(self, features: Tensor) -> Utility:
        result = empty_utility(features)
        for some in self._chunks(len(features)):
            rows = self._pack(features[some])
            to_source = self._towards_source(rows)
            to_class = self._towards_class(rows, features[some], result.pseudo_label[some])
            self._kernels.launch(
                "gradient_utility",
                *(to_source.last.times(to_source.rows), to_source.magnitude),
                *(*self._linear_gated(to_class.rows, to_class.last, None), to_class.magnitude),
                *(result.score[some], result.cls_norm[some], result.cosine[some]),
            )
        return result

    def gradients(self, features: Tensor) -> tuple[Tensor, Tensor]:
        result, dim = empty_gradients(features), features.shape[1]
        labels, no_bias = (
            self._kernels.empty(len(features), dtype=torch.int64),
            per_column(torch.zeros_like(self._centre)),
        )
        for some in self._chunks(len(features)):
            rows = self._pack(features[some])
            passes = self._towards_class(rows, features[some], labels[some]), self._towards_source(rows)
            for gradient, (inputs, last, magnitude) in zip(result, passes, strict=True):
                torch.mul(self._linear(inputs, last, no_bias)[:, :dim], magnitude[:, None], out=gradient[some])
        return result

    def _chunks(self, rows: int) -> Iterator[slice]:
        """Runs of rows with bounded scratch, in whole waves of tiles if one fits, so that no launch ends half idle."""
        row_bytes = 7 * self._parts * round_up(self._heads.width, STRIP)  # about three layers are alive at once
        wave = TILE_ROWS * self._kernels.multiprocessors
        fits = max(TILE_ROWS, _SCRATCH_BYTES // row_bytes)
        size = fits // wave * wave or fits
        return (slice(start, start + size) for start in range(0, rows, size))

    def _towards_class(self, rows: _Rows, features: Tensor, labels: Tensor) -> _Backward:
        layer, given = self._classifier, self._heads.classifier
        logits = self._linear(rows, layer.forwards, layer.bias)
        residual, magnitude = self._empty_rows(*logits.shape), self._kernels.empty(len(logits))
        self._kernels.launch(
            "class_residual",
            *(logits, len(given.bias), logits.shape[1]),
            *(Values(features), rows.ranges, layer.forwards.norm, *given),
            *(*residual, magnitude, labels),
        )
        return _Backward(residual, layer.backwards, magnitude)

    def _towards_source(self, rows: _Rows) -> _Backward:
        layers, gates = self._discriminator, []
        for layer in layers[:-1]:
            rows, opened = self._linear_relu(rows, layer)
            gates.append(opened)
        logits = self._linear(rows, layers[-1].forwards, layers[-1].bias)

        count, alpha = len(self._heads.discriminator[-1].bias), self._heads.alpha
        softmaxes = (count, 0.0) if alpha is None else (2, alpha)
        rows, magnitude = self._empty_rows(*logits.shape), self._kernels.empty(len(logits))
        self._kernels.launch(
            "domain_residual", logits, len(logits), count, logits.shape[1], *softmaxes, *rows, magnitude
        )

        for layer in reversed(layers[1:]):
            rows = self._linear_gated(rows, layer.backwards, gates.pop())
        return _Backward(rows, layers[0].backwards, magnitude)

    def _pack(self, features: Tensor) -> _Rows:
        depth = round_up(features.shape[1], STRIP)
        rows = self._empty_rows(len(features), self._parts * depth)
        self._kernels.launch("pack_ranged", Values(features), self._centre, depth, self._parts, *rows)
        return rows

    def _linear(self, rows: _Rows, matrix: _Matrix, bias: Tensor) -> Tensor:
        out = self._kernels.empty(len(rows.operand), len(matrix.operand))
        self._kernels.launch("linear", matrix.times(rows), rows.ranges, matrix.norm, bias, out)
        return out

    def _linear_relu(self, rows: _Rows, layer: _FusedLayer) -> tuple[_Rows, Tensor]:
        matrix, count, width = layer.forwards, len(rows.operand), len(layer.forwards.operand)
        out = self._empty_rows(count, self._parts * width)
        gates = self._kernels.empty(count, width // 16, dtype=torch.int16)
        inputs = matrix.times(rows), rows.ranges, matrix.norm, layer.bias, layer.largest_bias
        self._kernels.launch("linear_relu", *inputs, self._parts, *out, gates)
        return out, gates

    def _linear_gated(self, rows: _Rows, matrix: _Matrix, gates: Tensor | None) -> _Rows:
        out = self._empty_rows(len(rows.operand), len(matrix.operand))
        self._kernels.launch("linear_gated", matrix.times(rows), rows.ranges, matrix.norm, gates, *out)
        return out

    def _empty_rows(self, count: int, width: int) -> _Rows:
        return _Rows(self._kernels.empty(count, width, dtype=torch.float16), self._kernels.empty(count, 2))
