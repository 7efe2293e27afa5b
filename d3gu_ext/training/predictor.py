"""The part of a trained model that classifies: from decoded pixels to probabilities, with no discriminator."""

import numpy as np
from torch import Tensor, nn

from d3gu_ext.training.backbones import Backbone
from d3gu_ext.training.model import Model, Standardise
from d3gu_ext.training.settings import Settings


class Predictor(nn.Module):
    def __init__(self, backbone: Backbone, weights: dict[str, Tensor], settings: Settings) -> None:
        super().__init__()
        self.views, self.frozen = backbone.views, settings.recipe == "frozen"
        # A frozen backbone is no part of the checkpoint, which starts from its features.
        self.encoder = backbone.module if self.frozen else nn.Identity()
        trunk = Standardise(np.zeros((1, backbone.dim))) if self.frozen else backbone.module
        classes = len(weights["classifier.weight"])
        self.model = Model(trunk, backbone.dim, classes, 0, settings.model_copy(update={"loss": "none"}))
        self.model.load_state_dict({name: weights[name] for name in self.model.state_dict()})
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        """The probabilities [B, C] for bytes [B, S, S, 3], as `decode` gives them."""
        return self.from_encoded(self.encoder(self.views.centre(images)))

    def from_encoded(self, inputs: Tensor) -> Tensor:
        return self.model.classifier(self.model(inputs)).softmax(dim=1)
