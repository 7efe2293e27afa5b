"""The CUDA form of the feature gradients and the utility: both heads forwards, their residuals, and both back."""

import torch
from torch import Tensor

from d3gu_ext.ops.heads import Heads
from d3gu_ext.ops.kernels import Kernels, Values
from d3gu_ext.ops.layers import Chain, Rows
from d3gu_ext.ops.residuals import Utility, empty_gradients, empty_utility


class FusedHeads:
    def __init__(self, kernels: Kernels, heads: Heads, centre: Tensor, *, precise: bool) -> None:
        self._kernels, self._heads, self.precise = kernels, heads, precise
        centred = heads.centred(centre)
        self._classifier = Chain(kernels, [centred.classifier], centre, precise=precise)
        self._discriminator = Chain(kernels, centred.discriminator, centre, precise=precise)

    def utility(self, features: Tensor) -> Utility:
        result = empty_utility(features)
        for some in self._classifier.chunks(len(features), self._heads.width):
            rows = self._classifier.pack(features[some])
            to_source, source_magnitude = self._towards_source(rows)
            to_class, class_magnitude = self._towards_class(rows, features[some], result.pseudo_label[some])
            product = self._discriminator.backwards[0].times(to_source)
            g_cls = self._classifier.to_packed_features(to_class)
            outputs = result.score[some], result.cls_norm[some], result.cosine[some]
            self._kernels.launch("gradient_utility", product, source_magnitude, *g_cls, class_magnitude, *outputs)
        return result

    def gradients(self, features: Tensor) -> tuple[Tensor, Tensor]:
        g_cls, g_da = empty_gradients(features)
        labels = self._kernels.empty(len(features), dtype=torch.int64)
        for some in self._classifier.chunks(len(features), self._heads.width):
            rows = self._classifier.pack(features[some])
            to_class, magnitude = self._towards_class(rows, features[some], labels[some])
            torch.mul(self._classifier.to_features(to_class), magnitude[:, None], out=g_cls[some])
            to_source, magnitude = self._towards_source(rows)
            torch.mul(self._discriminator.to_features(to_source), magnitude[:, None], out=g_da[some])
        return g_cls, g_da

    def _towards_class(self, rows: Rows, features: Tensor, labels: Tensor) -> tuple[Rows, Tensor]:
        """The direction and magnitude of the gradient by the classifier's outputs. It also writes `labels`."""
        logits, _ = self._classifier.forward(rows)
        count, width = logits.shape
        residual, magnitude = Rows.empty(self._kernels, count, width), self._kernels.empty(count)
        weight, bias = self._heads.classifier
        for_ties = Values(features), rows.ranges, self._classifier.forwards[0].norm, weight, bias
        self._kernels.launch("class_residual", logits, len(bias), width, *for_ties, *residual, magnitude, labels)
        return residual, magnitude

    def _towards_source(self, rows: Rows) -> tuple[Rows, Tensor]:
        """The same by the outputs of the discriminator's first layer."""
        logits, gates = self._discriminator.forward(rows)
        count, width = logits.shape
        residual, magnitude = Rows.empty(self._kernels, count, width), self._kernels.empty(count)
        outputs, alpha = len(self._heads.discriminator[-1].bias), self._heads.alpha
        softmaxes = (outputs, 0.0) if alpha is None else (2, alpha)
        self._kernels.launch("domain_residual", logits, count, outputs, width, *softmaxes, *residual, magnitude)
        return self._discriminator.backward(residual, gates), magnitude
