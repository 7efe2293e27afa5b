"""Whole training steps, from image files to updated weights: our trainer beside a plain fp32 loop with a DataLoader.

python benchmarks/training.py office31 --source dslr
python benchmarks/training.py d3gu-demo/data --config d3gu-demo/settings.yaml --workers 2
"""

import argparse
import platform
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from measure import print_header, print_row
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms

from d3gu_ext.data.dataset import SOURCE, Dataset
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.inspection import inspect_images
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.views import Views
from d3gu_ext.nn import domain_loss, reversal_strength, reverse_gradient
from d3gu_ext.training.backbones import backbone_of
from d3gu_ext.training.batches import TrainingSet, batches, join, source_part, unlabelled_part
from d3gu_ext.training.devices import find_device
from d3gu_ext.training.factory import LearnerFactory
from d3gu_ext.training.model import Model
from d3gu_ext.training.recipes import with_recipe
from d3gu_ext.training.settings import Settings, parse_settings
from d3gu_ext.training.trainer import Trainer

Step = Callable[[], None]


class ImageFiles(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, views: Views, settings: Settings) -> None:
        self.dataset = dataset
        self.transform = transforms.Compose(
            [
                transforms.Resize((views.stored_size,) * 2, transforms.InterpolationMode.BICUBIC),
                transforms.RandomResizedCrop(views.size, (settings.min_crop_area, 1)),
                transforms.RandomHorizontalFlip(0.5 * settings.flip),
                transforms.ToTensor(),
                transforms.Normalize(views.mean, views.std),
            ]
        )

    def __getitem__(self, row: int) -> tuple[Tensor, int, int]:
        sample = self.dataset.samples[row]
        with Image.open(self.dataset.root / sample.name) as image:
            return self.transform(image.convert("RGB")), sample.label, sample.domain


def pretraining_set(dataset: Dataset) -> TrainingSet:
    domains = [dataset.train_rows(domain) for domain in range(len(dataset.domains))]
    return TrainingSet(domains, {row: dataset.samples[row].label for row in domains[SOURCE].tolist()})


def plain_loop(dataset: Dataset, settings: Settings, device: torch.device, workers: int) -> Step:
    """The same model, loss and batches, as one would first write them. It never waits for the loss."""
    backbone, data = backbone_of(settings), pretraining_set(dataset)
    model = Model(backbone.module, backbone.dim, len(dataset.classes), len(dataset.targets), settings).to(device)
    optimiser = torch.optim.SGD(model.train().parameters(), settings.pretrain_lr / 10, 0.9, weight_decay=0.0005)
    parts = {"source": source_part(data, settings), "unlabelled": unlabelled_part(data, settings)}
    loader = DataLoader(
        ImageFiles(dataset, backbone.views, settings),
        batch_sampler=(join(rows.plain.values()).tolist() for rows in batches(parts, seed=0)),
        num_workers=workers,
        pin_memory=device.type == "cuda",
    )
    loaded, sources = enumerate(loader), min(settings.source_batch, len(data.source))

    def step() -> None:
        number, batch = next(loaded)
        images, labels, domains = (tensor.to(device, non_blocking=True) for tensor in batch)
        features = model(images)
        logits = model.discriminator(reverse_gradient(features, reversal_strength(number / settings.pretrain_steps)))
        loss = F.cross_entropy(model.classifier(features[:sources]), labels[:sources])
        optimiser.zero_grad()
        (loss + domain_loss(logits, domains, settings.loss, settings.alpha)).backward()
        optimiser.step()

    return step


def our_trainer(dataset: Dataset, settings: Settings, device: torch.device, **changes: object) -> Step:
    settings, quiet = settings.model_copy(update=changes), Progress(messages=False)
    factory = LearnerFactory(backbone_of(settings), settings, device)
    dataset, hashes = inspect_images(dataset, factory.cache.positions(), skip_broken=False, progress=quiet)
    return Trainer(factory.build(dataset, hashes, quiet), pretraining_set(dataset), settings, stage=0).take_step


def seconds(step: Step, times: int, device: torch.device) -> float:
    start = time.perf_counter()
    for _ in range(times):
        step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--source")
    parser.add_argument("--config", type=Path, help="other settings than those of the recipe finetune")
    parser.add_argument("--steps", type=int, default=200, help="to time, after a quarter as many to warm up")
    parser.add_argument("--workers", type=int, default=16, help="of the DataLoader")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=torch.cuda.is_available())
    arguments = parser.parse_args()

    given = {"recipe": "finetune", "propagation": False} | ({"source": arguments.source} if arguments.source else {})
    settings = parse_settings(given, arguments.config)
    dataset, device = find_dataset(arguments.data, settings.source, settings.targets), find_device(settings.device)
    settings = with_recipe(settings, dataset)
    sizes = [settings.source_batch, *[settings.target_batch] * len(dataset.targets)]
    images = sum(min(size, len(dataset.train_rows(domain))) for domain, size in enumerate(sizes))
    loops = {
        f"plain fp32 loop, {arguments.workers} workers": partial(plain_loop, workers=arguments.workers),
        "our trainer": partial(our_trainer, compile=False),
    } | ({"our trainer, compiled": partial(our_trainer, compile=True)} if arguments.compile else {})

    cpu = f"{torch.get_num_threads()} threads on {platform.machine()}"
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else cpu
    print(f"{hardware}, torch {torch.__version__}, {settings.backbone}, {images} images a step\n")
    print_header("loop", "first step, s", "step, ms", "images/s", "speed-up")
    times = []
    for name, build in loops.items():
        step = build(dataset, settings, device)
        first = seconds(step, 1, device)
        seconds(step, arguments.steps // 4, device)
        times.append(seconds(step, arguments.steps, device) / arguments.steps)
        del step  # and its workers, before the next loop is timed
        cells = f"{first:.1f}", f"{1e3 * times[-1]:.1f}", f"{images / times[-1]:,.0f}", f"{times[0] / times[-1]:.2f}"
        print_row(name, *cells)


if __name__ == "__main__":
    main()
