"""What the trainer asks of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from torch import Tensor, nn

from d3gu_ext.training.batches import Part, TrainingSet
from d3gu_ext.training.learner import Learner
from d3gu_ext.training.model import Model
from d3gu_ext.training.settings import Settings


class Drawn(NamedTuple):
    """One part's share of a step, on the model's device."""

    rows: Tensor  # [B]
    labels: Tensor  # [B]; UNKNOWN for a row whose class training may not know
    domains: Tensor  # [B]
    features: Tensor  # [B, bottleneck], of plain views
    strong: Tensor  # [B, bottleneck], of strong views of the same rows; empty unless the part asks for them


Batch = Mapping[str, Drawn]  # by the part's name; a part that has no rows is left out


class Objective(ABC):
    """A loss for one stage. The trainer sums several, which share the parts that they call by the same name."""

    def __init__(self, data: TrainingSet, settings: Settings, stage: int) -> None:
        self.data, self.settings, self.stage = data, settings, stage
        self.state: dict[str, Tensor] = {}  # all that `refresh` leaves; checkpoints hold it

    @abstractmethod
    def parts(self) -> dict[str, Part]:
        """What each batch holds. Asked again after every refresh."""

    @abstractmethod
    def loss(self, model: Model, batch: Batch, progress: float) -> Tensor:
        """`progress` reaches 1 at the stage's last step. Reading a tensor's value here would stall a GPU."""

    def fixed(self, model: Model) -> Iterable[nn.Parameter]:
        """The parameters that must not train."""
        return ()

    def refresh_steps(self, steps: int) -> Collection[int]:
        """The steps, of the stage's `range(steps)`, before which to call `refresh`."""
        return ()

    def refresh(self, learner: Learner) -> dict[str, Tensor]:
        """The new `state`, typically from a pass over the targets."""
        return self.state
