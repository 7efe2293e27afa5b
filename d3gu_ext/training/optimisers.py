"""The optimiser of one stage, with its schedule."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from d3gu_ext.training.settings import Settings


class Optimiser:
    """SGD follows D³GU's schedule, lr₀ (1 + q t / T)^−0.75. Adam and AdaDelta keep their rate, as in DiaNA."""

    def __init__(self, weights: Mapping[str, nn.Parameter], settings: Settings, stage: int) -> None:
        self._weights = weights
        self._start, self._decay = (settings.stage_lr, 1) if stage else (settings.pretrain_lr, 10)
        backbone = [weight for name, weight in weights.items() if name.startswith("backbone.")]
        heads = [weight for name, weight in weights.items() if not name.startswith("backbone.")]
        groups = [{"params": heads, "lr_scale": 1.0}, {"params": backbone, "lr_scale": settings.backbone_lr_scale}]
        self._torch: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            nesterov = stage > 0 or settings.recipe != "paper"
            self._torch = torch.optim.SGD(
                groups, momentum=0.9, weight_decay=settings.weight_decay, nesterov=nesterov, fused=True
            )
            for weight in weights.values():  # the fused step wants all or none, though not all may have a gradient
                self._torch.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        elif settings.optimiser == "adam":
            self._torch, self._decay = torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True), 0
        else:
            self._torch, self._decay = torch.optim.Adadelta(groups, weight_decay=settings.weight_decay), 0

    def step(self, progress: float) -> None:
        """`progress` is t / T."""
        for group in self._torch.param_groups:
            group["lr"] = group["lr_scale"] * self._start * (1 + self._decay * progress) ** -0.75
        self._torch.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{kind.removesuffix('_buffer')}.{name}": tensor
            for name, weight in self._weights.items()
            for kind, tensor in self._torch.state[weight].items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            kind, _, name = key.partition(".")
            if (weight := self._weights.get(name)) is not None and kind != "model":
                # A fused step needs the state to be laid out in memory as its weight is.
                own = torch.empty_like(weight) if kind != "step" else torch.empty_like(tensor, device=weight.device)
                self._torch.state[weight]["momentum_buffer" if kind == "momentum" else kind] = own.copy_(tensor)
