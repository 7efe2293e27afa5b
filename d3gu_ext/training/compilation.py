"""`torch.compile` for the backbone's training steps, where it repays its start-up."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from d3gu_ext.data.progress import Progress
from d3gu_ext.training.settings import Settings

_STEPS_TO_REPAY = 8_000  # ResNet-50 gains about 10 ms a step on an H100, and we allow 80 s for compiling


def wants_compiling(settings: Settings, device: torch.device, bf16: bool) -> bool:
    if settings.compile is not None:
        return settings.compile
    steps = settings.stages * settings.stage_steps + (0 if settings.comes_pretrained else settings.pretrain_steps)
    return device.type == "cuda" and bf16 and steps >= _STEPS_TO_REPAY


def compiled(backbone: nn.Module, progress: Progress) -> Callable[[Tensor], Tensor]:
    """Compiling needs Triton and a C compiler, which a run that worked without them must not come to depend on."""
    network: Callable[[Tensor], Tensor] = torch.compile(backbone)

    def call(images: Tensor) -> Tensor:
        nonlocal network
        torch._dynamo.maybe_mark_dynamic(images, 0)  # one compilation for all stages, whose batches vary in size
        try:
            return network(images)
        except torch._dynamo.exc.TorchDynamoException as error:
            progress.say(f"Training goes on more slowly, as torch.compile failed: {str(error).splitlines()[0]}")
            network = backbone
            return network(images)

    progress.say("The first step compiles the backbone, which can take a minute or two.")
    return call
