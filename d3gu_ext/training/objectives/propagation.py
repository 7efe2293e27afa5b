"""Label propagation, which is not in the paper: the model also learns the classes that spread along a graph."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from d3gu_ext.data.dataset import UNKNOWN
from d3gu_ext.ops.numerics import chunks
from d3gu_ext.training.batches import Part, join, unlabelled_part
from d3gu_ext.training.graph import Graph, link_rows
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch, Objective

NEIGHBOURS = 5
_FROM_LINKS = 0.9  # a belief's share; the rest is the row's own prediction
_ITERATIONS = 30
_CLASSES_AT_ONCE = 32
_SURE = 0.6  # the belief above which a row is trained on
_NO_TRUST, _FULL_TRUST = 0.6, 0.8  # values of Cohen's κ


class Propagation(Objective):
    """Cross-entropy for the propagated class of each target image that is sure of it, times its domain's trust."""

    def parts(self) -> dict[str, Part]:
        return {"unlabelled": unlabelled_part(self.data, self.settings)}

    def refresh_steps(self, steps: int) -> Collection[int]:
        """The pretraining first spends half its steps on a model worth believing."""
        return (0, steps // 2) if self.stage else (steps // 2, 3 * steps // 4)

    def refresh(self, learner: Learner) -> dict[str, Tensor]:
        """The state holds the graph and, by row of the data set, the class to learn and its weight."""
        rows = join(self.data.domains)
        features = learner.backbone_features(rows)
        parts = (features[part] for part in chunks(len(rows), learner.model.dim, learner.device))
        predictions = torch.cat([learner.model.classifier(learner.features_from(part)).softmax(1) for part in parts])
        if learner.frozen and self.state:
            graph = Graph(self.state["nearest"], self.state["weights"])
        else:
            graph = link_rows(features, NEIGHBOURS)

        places, labels, domains = (
            torch.from_numpy(values).to(learner.device)
            for values in (rows, self.data.row_labels[rows], self.data.row_domains[rows])
        )
        predicted, mutual = predictions.argmax(1), graph.mutual()
        trusts = torch.stack([trust(mutual, predicted, domains == each) for each in range(len(self.data.domains))])
        belief, classes = propagate(graph, predictions, labels).max(1)
        by_place = {"classes": classes, "emphasis": trusts[domains] * (belief > _SURE)}
        size = len(self.data.row_labels)
        return graph._asdict() | {
            name: values.new_zeros(size).index_copy(0, places, values) for name, values in by_place.items()
        }

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        part = batch["unlabelled"]
        if not self.state:
            return part.features.new_zeros((), dtype=torch.float32)
        losses = F.cross_entropy(model.classifier(part.features), self.state["classes"][part.rows], reduction="none")
        return (self.state["emphasis"][part.rows] * losses).mean()


def propagate(graph: Graph, predictions: Tensor, labels: Tensor) -> Tensor:
    """Overwrites the `predictions` p [N, C] with beliefs q = 0.9 Wq + 0.1 p, holding rows at known `labels` [N]."""
    known = labels != UNKNOWN
    predictions[known] = 0
    predictions[known, labels[known]] = 1
    from_links, average = _FROM_LINKS * ~known[:, None], graph.averager()
    for block in predictions.split(_CLASSES_AT_ONCE, dim=1):  # classes spread independently, which bounds the scratch
        beliefs, own = block.contiguous(), (1 - from_links) * block
        for _ in range(_ITERATIONS):
            beliefs = average(beliefs).mul_(from_links).add_(own)
        block.copy_(beliefs)
    return predictions


def trust(graph: Graph, predicted: Tensor, among: Tensor) -> Tensor:
    """From 0 to 1, as the classes `predicted` [N] for the rows `among` [N] agree beyond chance with their links'.

    Where they do not, the model or the graph is mostly wrong, and training on its own guesses would fix its errors
    in place. Chance is that of these rows' own mix of classes, so a model that calls everything one class earns none.
    """
    own, weights = predicted[among], graph.weights[among]
    agreement = (weights * (predicted[graph.nearest[among]] == own[:, None])).sum() / weights.sum()
    chance = (own.bincount() / len(own)).square().sum()
    kappa = ((agreement - chance) / (1 - chance)).nan_to_num(0)  # no link, or only one class
    return ((kappa - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST)).clamp(0, 1)
