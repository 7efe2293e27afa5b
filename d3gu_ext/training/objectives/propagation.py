"""Label propagation, which is not in the paper: the model also learns the classes that spread along a graph."""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d3gu_ext.data.dataset import UNKNOWN
from d3gu_ext.ops.numerics import chunks, joined, joined_columns
from d3gu_ext.training.batches import Part, join, unlabelled_part
from d3gu_ext.training.beliefs import columns_for, spread
from d3gu_ext.training.devices import derive_seed, seeded
from d3gu_ext.training.graph import Graph, link_rows
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model
from d3gu_ext.training.objectives.contract import Batch, Objective

NEIGHBOURS = 5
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
        """The state holds, by row of the data set, the class to learn and its weight."""
        rows = join(self.data.domains)
        places, labels, domains = (
            torch.from_numpy(values).to(learner.device)
            for values in (rows, self.data.row_labels[rows], self.data.row_domains[rows])
        )
        graph, features = self._graph_and_features(learner, rows)
        predicted, belief, classes = propagate(graph, learner.model.classifier, features, labels)
        mutual = graph.mutual()
        trusts = torch.stack([trust(mutual, predicted, domains == each) for each in range(len(self.data.domains))])
        by_place = {"classes": classes, "emphasis": trusts[domains] * (belief > _SURE)}
        size = len(self.data.row_labels)
        return {name: values.new_zeros(size).index_copy(0, places, values) for name, values in by_place.items()}

    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        part = batch["unlabelled"]
        if not self.state:
            return part.features.new_zeros((), dtype=torch.float32)
        losses = F.cross_entropy(model.classifier(part.features), self.state["classes"][part.rows], reduction="none")
        return (self.state["emphasis"][part.rows] * losses).mean()

    def _graph_and_features(self, learner: Learner, rows: np.ndarray) -> tuple[Graph, Tensor]:
        if not learner.frozen:
            pooled = learner.backbone_features(rows)
            parts = (learner.features_from(pooled[part]) for part in chunks(len(rows), pooled.shape[1], pooled.device))
            features = joined(parts, len(rows)).clone()  # without a bottleneck, they would be `pooled` itself
            return link_rows(pooled, NEIGHBOURS), features
        if (key := rows.tobytes()) not in learner.graphs:
            with seeded(derive_seed(self.settings.seed, "graph"), learner.device):  # the same in whichever stage
                learner.graphs[key] = link_rows(learner.backbone_features(rows), NEIGHBOURS)
        return learner.graphs[key], learner.features(rows)


def propagate(graph: Graph, classifier: nn.Module, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row: the class predicted, and after spreading its highest belief and that belief's class."""
    classes, known = classifier(features[:1]).shape[1], labels != UNKNOWN
    columns = columns_for(len(features), classes)

    def predict(part: slice) -> tuple[Tensor, Tensor]:
        own = classifier(features[part]).softmax(1)
        predicted, held = own.argmax(1), known[part]
        own[held] = 0
        own[held, labels[part][held]] = 1
        return predicted, columns.fold(own)

    predicted, own = joined_columns(map(predict, chunks(len(features), classes, features.device)), len(features))
    return predicted, *columns.best(spread(graph, own, known))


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
