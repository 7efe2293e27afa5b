"""Training one stage, a step at a time."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import DivergenceError
from d3gu_ext.data.transfer import to_device
from d3gu_ext.training.batches import Rows, TrainingSet, batches, join, labelled_part
from d3gu_ext.training.devices import derive_seed, mixed_precision, seeded
from d3gu_ext.training.inputs import Wanted
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.objectives.contract import Drawn
from d3gu_ext.training.objectives.table import terms_of
from d3gu_ext.training.optimisers import Optimiser
from d3gu_ext.training.parallel import as_on_first_rank, average_across_ranks, own_places
from d3gu_ext.training.settings import Settings

_STEPS_BETWEEN_CHECKS = 50  # looking at the loss makes the CPU wait for the GPU
_DIVERGED = 1e5  # a sound loss is near the logarithm of the number of classes, and one that explodes may stay finite


class Trainer:
    """One stage of training. Stage 0 is the pretraining, and every stage starts a new optimiser and schedule.

    A step's images, crops and dropout follow from the seed, the stage, the step and the objectives' states alone.
    So those states, the weights, the optimiser's state and the step's number are all that a checkpoint needs.
    """

    def __init__(self, learner: Learner, data: TrainingSet, settings: Settings, stage: int) -> None:
        self.step = 0
        self.steps = _steps(data, settings, stage)
        self._learner, self._model, self._settings, self._stage = learner, learner.model, settings, stage
        self._terms = terms_of(data, settings, stage)
        self._refreshes = {term: set(term.refresh_steps(self.steps)) for term in self._terms}
        self._facts = np.stack([np.arange(len(data.row_labels)), data.row_labels, data.row_domains])
        self._batches: Iterator[tuple[Rows, Tensor]] | None = None
        fixed = {weight for term in self._terms for weight in term.fixed(self._model)}
        trained = {name: weight for name, weight in self._model.named_parameters() if weight not in fixed}
        self._optimiser = Optimiser(trained, settings, stage)
        self._highest_loss = torch.zeros((), device=learner.device)

    @torch.enable_grad()
    def take_step(self) -> None:
        self._refresh()
        self._batches = self._batches or self._start_batches()
        self._model.zero_grad()
        seed = derive_seed(self._settings.seed, "step", self._stage, self.step) + ranks.rank()
        with seeded(seed, self._learner.device):
            loss = self._loss(*next(self._batches))
        loss.backward()
        average_across_ranks(self._model)
        self._optimiser.step(self.step / self.steps)
        self.step += 1
        self._highest_loss = torch.maximum(self._highest_loss, loss.detach())
        if self.step % _STEPS_BETWEEN_CHECKS == 0 or self.step == self.steps:
            self._check_loss()

    def state(self) -> dict[str, Tensor]:
        """What `restore` needs to go on from this step."""
        self._check_loss()
        state = {f"model.{name}": tensor for name, tensor in self._learner.weights().items()}
        for number, term in enumerate(self._terms):
            state |= {f"term-{number}.{name}": tensor for name, tensor in term.state.items()}
        return state | self._optimiser.state | {"step": torch.tensor(self.step)}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Takes a new trainer to the step at which `state` was saved."""
        self._model.load_state_dict(_below("model.", state))
        self._optimiser.restore(state)
        for number, term in enumerate(self._terms):
            saved = _below(f"term-{number}.", state)
            term.state = {name: tensor.to(self._learner.device, copy=True) for name, tensor in saved.items()}
        self.step = int(state["step"])

    def _check_loss(self) -> None:
        if not (highest := float(self._highest_loss)) < _DIVERGED:
            raise DivergenceError(f"the loss reached {highest:.2g}")

    @torch.no_grad()
    def _refresh(self) -> None:
        for term, steps in self._refreshes.items():
            if self.step in steps:
                with seeded(derive_seed(self._settings.seed, "refresh", self._stage, self.step), self._learner.device):
                    term.state, self._batches = as_on_first_rank(term.refresh(self._learner)), None

    def _start_batches(self) -> Iterator[tuple[Rows, Tensor]]:
        """Each step's rows and inputs, from this step to the next refresh, which may change the parts."""
        self._model.train()
        since = max((step for steps in self._refreshes.values() for step in steps if step <= self.step), default=0)
        parts = {name: part for term in self._terms for name, part in term.parts().items()}
        seed = derive_seed(self._settings.seed, "batches", self._stage) + since
        rows, ahead = itertools.tee(itertools.islice(batches(parts, seed), self.step - since, None))
        strong_rows = np.unique(join(group for part in parts.values() if part.strong for group in part.groups))
        return zip(rows, self._learner.inputs.for_training(map(_own_share, ahead), strong_rows), strict=True)

    def _loss(self, rows: Rows, inputs: Tensor) -> Tensor:
        learner, plain, strong = self._learner, [*map(len, rows.plain.values())], [*map(len, rows.strong.values())]
        facts = to_device(self._facts[:, join(rows.plain.values())], learner.device).split(plain, dim=1)
        with mixed_precision(learner.bf16, learner.device):
            # All parts go through together, so that they share BatchNorm's statistics.
            features = learner.training_features(inputs, sum(plain + strong)).split(plain + strong)
            batch = {
                name: Drawn._make([*facts[at], features[at], features[len(plain) + at]])
                for at, name in enumerate(rows.plain)
            }
            progress = (self.step + 1) / self.steps
            return torch.stack([term.loss(self._model, batch, progress) for term in self._terms]).sum()


def _own_share(step: Rows) -> Wanted:
    plain, strong = join(step.plain.values()), join(step.strong.values())
    places = own_places(len(plain) + len(strong))
    return Wanted(plain[places[places < len(plain)]], strong[places[places >= len(plain)] - len(plain)])


def _steps(data: TrainingSet, settings: Settings, stage: int) -> int:
    if not (stage and settings.labelled_epochs):
        return settings.stage_steps if stage else settings.pretrain_steps
    most = max(map(len, labelled_part(data, settings).groups))
    return settings.labelled_epochs * max(1, math.ceil(most / settings.labelled_batch))


def _below(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
