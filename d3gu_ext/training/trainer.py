"""Training one stage, a step at a time."""

import itertools

import torch
from torch import Tensor

from d3gu_ext.nn import reversal_strength
from d3gu_ext.training.batches import TrainingSet, batches
from d3gu_ext.training.devices import derive_seed, mixed_precision, seeded
from d3gu_ext.training.learner import Learner, require_finite
from d3gu_ext.training.objective import adversarial_loss
from d3gu_ext.training.settings import Settings

_STEPS_BETWEEN_CHECKS = 50  # looking at the loss makes the CPU wait for the GPU


class Trainer:
    """One stage of SGD. Stage 0 is the pretraining, and every stage starts a new optimiser and schedule.

    A step's images, crops and dropout follow from the seed, the stage and the step alone. So the weights, the
    momentum and the step's number are all that a checkpoint needs.
    """

    def __init__(self, learner: Learner, data: TrainingSet, settings: Settings, stage: int) -> None:
        self.step = 0
        self.steps = settings.stage_steps if stage else settings.pretrain_steps
        self._learner, self._model, self._settings, self._stage = learner, learner.model, settings, stage
        self._batches = batches(data, settings, derive_seed(settings.seed, "batches", stage))
        heads = [weight for name, weight in self._model.named_parameters() if not name.startswith("backbone.")]
        self._optimiser = torch.optim.SGD(
            [
                {"params": heads, "lr_scale": 1.0},
                {"params": self._model.backbone.parameters(), "lr_scale": settings.backbone_lr_scale},
            ],
            momentum=0.9,
            weight_decay=0.0005,
            nesterov=stage > 0 or settings.recipe != "paper",
        )

    def learning_rate(self) -> float:
        """The heads' rate at this step: lr₀ (1 + q t / T)^−0.75."""
        start, decay = (self._settings.stage_lr, 1) if self._stage else (self._settings.pretrain_lr, 10)
        return start * (1 + decay * self.step / self.steps) ** -0.75

    @torch.enable_grad()
    def take_step(self) -> None:
        learner, batch = self._learner, next(self._batches)
        reversal = 1.0 if self._stage else reversal_strength((self.step + 1) / self.steps)
        self._model.train()
        self._optimiser.zero_grad()
        with seeded(derive_seed(self._settings.seed, "step", self._stage, self.step), learner.device):
            inputs = learner.inputs.for_training(batch.rows)
            with mixed_precision(learner.bf16, learner.device):
                # All parts go through together, so that they share BatchNorm's statistics.
                loss = adversarial_loss(self._model, self._model(inputs), batch, self._settings, reversal)
        loss.backward()
        for group in self._optimiser.param_groups:
            group["lr"] = group["lr_scale"] * self.learning_rate()
        self._optimiser.step()
        self.step += 1
        if self.step % _STEPS_BETWEEN_CHECKS == 0:
            require_finite([loss], "the loss")

    def state(self) -> dict[str, Tensor]:
        """What `restore` needs to go on from this step."""
        state = {f"model.{name}": tensor for name, tensor in self._learner.weights().items()}
        for name, weight in self._model.named_parameters():
            if weight in self._optimiser.state:
                state[f"momentum.{name}"] = self._optimiser.state[weight]["momentum_buffer"]
        return state | {"step": torch.tensor(self.step)}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Takes a new trainer to the step at which `state` was saved."""
        self._model.load_state_dict({name: state[f"model.{name}"] for name in self._model.state_dict()})
        for name, weight in self._model.named_parameters():
            if f"momentum.{name}" in state:
                self._optimiser.state[weight]["momentum_buffer"] = state[f"momentum.{name}"].to(weight, copy=True)
        self.step = int(state["step"])
        self._batches = itertools.islice(self._batches, self.step, None)
