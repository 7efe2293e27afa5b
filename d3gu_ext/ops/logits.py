"""A head's outputs for a whole pool, a chunk at a time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from d3gu_ext.ops.heads import Layer, widest
from d3gu_ext.ops.kernels import Kernels
from d3gu_ext.ops.layers import ALWAYS_PRECISE, Chain
from d3gu_ext.ops.numerics import chunks, full_precision, typical_row, working_dtype


def logits(features: Tensor, layers: Sequence[Layer], kernels: Kernels | None) -> Iterator[Tensor]:
    """The outputs [rows, C] of `layers`, with a ReLU between each two, for one run of rows after another."""
    dtype = working_dtype(features)
    layers = [Layer(weight.to(dtype), bias.to(dtype)) for weight, bias in layers]
    if kernels:
        centre = typical_row(features)
        centred = [layers[0].for_rows_less(centre), *layers[1:]]
        # Always for a classifier, since the rows worth picking are those whose top logits nearly tie.
        chain = Chain(kernels, centred, centre, precise=len(layers) == 1 or len(features) <= ALWAYS_PRECISE)
        for rows in chain.chunks(len(features), widest(layers)):
            yield chain.forward(chain.pack(features[rows]))[0][:, : len(layers[-1].bias)]
        return

    for rows in chunks(len(features), widest(layers), features.device):
        with full_precision(features.device):
            outputs = torch.addmm(layers[0].bias, features[rows].to(dtype), layers[0].weight.T)
            for weight, bias in layers[1:]:
                outputs = torch.addmm(bias, outputs.relu_(), weight.T)
        yield outputs
