"""Decoding, the check for broken files, the cache and the views."""

import shutil

import numpy as np
import pytest
import torch
from image_folders import write_domains, write_image, write_lists
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import v2

from d3gu_ext.data.cache import RowCache
from d3gu_ext.data.decode import content_hash, decode
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.inspection import inspect_images
from d3gu_ext.data.progress import Progress
from d3gu_ext.data.views import Views, random_boxes, resized_crops
from d3gu_ext.training.devices import seeded

QUIET = Progress(quiet=True)


def transparent_palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([255, 0, 0, 0, 0, 0])
    image.info["transparency"] = 1
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("sixteen.png", Image.fromarray(np.full((8, 8), 32768, np.uint16)), (128, 128, 128)),
        ("sixteen.tif", Image.fromarray(np.full((8, 8), 32768, np.uint16)), (128, 128, 128)),
        ("palette.png", transparent_palette(), (255, 255, 255)),
        ("half.png", Image.new("RGBA", (8, 8), (0, 0, 255, 128)), (127, 127, 255)),
        ("grey.png", Image.new("L", (8, 8), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
    ],
)
def test_colour_modes_look_as_they_do_to_a_person(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    np.testing.assert_allclose(decode(tmp_path / name, 4), np.full((4, 4, 3), colour), atol=2)


def test_a_photograph_is_turned_upright(tmp_path):
    left_half_white = Image.fromarray(np.repeat([[255] * 16 + [0] * 16], 32, axis=0).astype(np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise, which takes the left to the top
    left_half_white.save(tmp_path / "a.jpg", exif=exif)
    pixels = decode(tmp_path / "a.jpg", 32)
    assert pixels[:14].min() > 245 and pixels[18:].max() < 10


def test_all_broken_and_missing_images_are_named_at_once_or_skipped(tmp_path):
    write_lists(write_domains(tmp_path, s=3, t=6))
    cut, empty, missing = "t/blue/00.png", "t/green/01.png", "t/red/02.png"
    Image.open(tmp_path / cut).resize((300, 300)).save(tmp_path / cut, format="JPEG")
    whole = (tmp_path / cut).read_bytes()
    (tmp_path / cut).write_bytes(whole[: len(whole) // 2])
    (tmp_path / empty).write_bytes(b"")
    (tmp_path / missing).unlink()
    dataset = find_dataset(tmp_path, "s")
    with pytest.raises(
        InputError, match=rf"3 images.*\n  {cut}: .*truncated.*\n  {empty}: empty.*\n  {missing}: No such"
    ):
        inspect_images(dataset, (), skip_broken=False, progress=QUIET)
    usable, hashes = inspect_images(dataset, (), skip_broken=True, progress=QUIET)
    assert {sample.name for sample in dataset.samples} - {sample.name for sample in usable.samples} == {
        cut,
        empty,
        missing,
    }
    assert hashes == [content_hash(path) for path in usable.paths()]


class MeanColours:
    """A cache of each image's mean colour that counts its work, and can be made to fail part of the way."""

    def __init__(self, fail_after=None):
        self.converted, self.fail_after = 0, fail_after
        self.cache = RowCache("means", 4, (3,), np.float32, self.convert)

    def convert(self, pixels):
        if self.converted == self.fail_after:
            raise KeyboardInterrupt
        self.converted += len(pixels)
        return pixels.mean(axis=(1, 2))

    def check(self, paths):
        positions = self.cache.fill(paths, [content_hash(path) for path in paths], QUIET, "Averaging")
        np.testing.assert_array_equal(self.cache.read(positions), [decode(path, 4).mean(axis=(0, 1)) for path in paths])
        return self.converted


def test_the_cache_goes_by_content_and_computes_only_what_is_new(tmp_path):
    paths = [write_image(tmp_path, f"{number}.png") for number in range(5)]
    assert MeanColours().check(paths) == 5
    copy = shutil.copyfile(paths[0], tmp_path / "copy.png")
    assert MeanColours().check([*reversed(paths), copy]) == 0
    write_image(tmp_path, "2.png", "blue")
    assert MeanColours().check([*paths, write_image(tmp_path, "new.png")]) == 2


def test_the_cache_keeps_its_work_when_killed_in_the_middle_of_a_write(tmp_path):
    paths = [write_image(tmp_path, f"{number}.png") for number in range(70)]
    killed = MeanColours(fail_after=32)
    with pytest.raises(KeyboardInterrupt):
        killed.check(paths)
    for name, debris in (("rows.bin", 29), ("hashes.bin", 7)):
        with (killed.cache.folder / name).open("ab") as file:
            file.write(b"x" * debris)
    assert MeanColours().check(paths) == 70 - 32


def test_a_cache_too_large_for_its_disk_is_refused_before_it_is_made():
    petabyte_rows = RowCache("huge", 4, (10**15,), np.uint8, lambda pixels: pixels)
    with pytest.raises(InputError, match=r"needs 2,000,000\.00 GB more.*D3GU_CACHE"):
        petabyte_rows.check_space([b"a", b"b", b"a"])
    assert not petabyte_rows.folder.exists()


def test_the_test_transform_is_torchvisions(tmp_path):
    path, mean, std = write_image(tmp_path, "a.png"), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    resize = v2.Resize((256, 256), v2.InterpolationMode.BICUBIC)
    steps = [resize, v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)]
    views = Views(224, mean, std)
    ours = views.centre(torch.tensor(decode(path, views.stored_size))[None])
    torch.testing.assert_close(ours[0], v2.Compose(steps)(Image.open(path)).data)


def test_batched_crops_equal_torchvisions_one_by_one():
    with seeded(0):
        images, boxes = torch.rand(40, 3, 32, 32), random_boxes(40, 32, min_area=0.08)
    expected = [
        v2.functional.resized_crop(x, *box, [20, 20]) for x, box in zip(images, boxes.int().tolist(), strict=True)
    ]
    torch.testing.assert_close(resized_crops(images, boxes, 20), torch.stack(expected))


def test_boxes_are_distributed_as_torchvisions():
    image = torch.empty(3, 256, 256)
    with seeded(0):
        ours = random_boxes(4000, 256, min_area=0.08)
        theirs = [v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= 256).all()
    assert ks_2samp(ours.numpy(), np.array(theirs)).pvalue.min() > 0.001


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0.0)])
def test_half_of_the_views_are_mirrored(flip, share):
    brighter_to_the_right = torch.arange(16, dtype=torch.uint8)[:, None].expand(1000, 16, 16, 3)
    with seeded(0):
        views = Views(14, (0, 0, 0), (1, 1, 1)).random(brighter_to_the_right, 0.5, flip)
    assert (views[:, 0, 0, 0] > views[:, 0, 0, -1]).float().mean().item() == pytest.approx(share, abs=0.05)
