"""Pictures and folders as phones, editors, systems and archivers leave them, and files that must not be trusted."""

import io
import json
import os
import re
import struct
import unicodedata

import numpy as np
import pytest
import released
import torch
from image_folders import CLASSES, QUICK, write_domains, write_image
from jobs import start, true_labels, write_job_data
from PIL import Image, ImageCms, PngImagePlugin

import d3gu_ext as d3
from d3gu_ext.data.decode import content_hash, decode, fault, is_unended_jpeg
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError
from d3gu_ext.data.layout import Known
from d3gu_ext.data.unlabelled import Folders
from d3gu_ext.runs.files import write_atomically

RED, BLUE = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CAFE = unicodedata.normalize("NFD", "café")


def linear_profile(space):
    """sRGB's primaries with no tone curve, so that the value 128 is half the light: 188 in sRGB."""
    profile = bytearray(SRGB)
    curve = profile.index(b"para\0\0\0\0")
    profile[curve + 8 : curve + 16] = struct.pack(">HHI", 0, 0, 1 << 16)
    profile[16:20] = space
    return bytes(profile.replace(b"rTRC", b"kTRC") if space == b"GRAY" else profile)


def long_history():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "edited " * 300_000, zip=True)
    return text


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("linear.jpg", Image.new("RGB", (8, 8), (128,) * 3), {"icc_profile": linear_profile(b"RGB ")}, 188),
        ("linear.png", Image.new("L", (8, 8), 128), {"icc_profile": linear_profile(b"GRAY")}, 188),
        ("clear.png", Image.new("RGBA", (8, 8)), {"icc_profile": linear_profile(b"RGB ")}, 255),
        ("clear-16-bit.png", Image.new("I;16", (8, 8)), {"transparency": 0}, 255),
        ("srgb.png", Image.new("RGB", (8, 8), (9, 99, 199)), {"icc_profile": SRGB}, (9, 99, 199)),
        ("damaged-profile.jpg", RED, {"icc_profile": SRGB[:60]}, (255, 0, 0)),
        ("wrong-profile.jpg", RED.convert("CMYK"), {"icc_profile": SRGB}, (255, 0, 0)),
        ("lab.tif", RED.convert("LAB"), {}, (255, 0, 0)),
        ("history.png", RED, {"pnginfo": long_history()}, (255, 0, 0)),
        ("really-webp.jpg", RED, {"format": "WEBP", "lossless": True}, (255, 0, 0)),
        ("really-heic.jpg", RED, {"format": "HEIF"}, (255, 0, 0)),
        ("with-depth.jpg", RED, {"format": "MPO", "save_all": True, "append_images": [BLUE.copy()]}, (255, 0, 0)),
        *[
            (f"frames.{suffix}", RED, {"save_all": True, "append_images": [BLUE.copy()]}, (255, 0, 0))
            for suffix in ("gif", "png", "webp", "tif")
        ],
    ],
)
def test_pictures_have_the_colours_that_a_viewer_shows(tmp_path, name, image, options, colour):
    image.copy().save(tmp_path / name, **options)
    assert fault(tmp_path / name) is None
    np.testing.assert_allclose(decode(tmp_path / name, 4), np.full((4, 4, 3), colour), atol=8)


def left_half_white():
    return Image.fromarray(np.repeat([[255] * 16 + [0] * 16], 32, axis=0).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize("suffix", ["png", "webp", "tif", "avif", "heic"])
def test_every_format_is_turned_upright_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    left_half_white().save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    pixels = decode(tmp_path / f"a.{suffix}", 32)
    assert pixels[:14].min() > 240 and pixels[18:].max() < 15


def test_a_cameras_malformed_tag_does_not_matter(tmp_path):
    orientation, resolution_as_text = struct.pack("<HHII", 0x112, 3, 1, 6), struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    left_half_white().save(tmp_path / "a.jpg", exif=exif)
    assert decode(tmp_path / "a.jpg", 32)[:14].min() > 240


def test_postscript_and_pipes_are_no_images(tmp_path):
    RED.save(tmp_path / "a.jpg", "EPS")
    assert fault(tmp_path / "a.jpg") == "not an image"
    os.mkfifo(tmp_path / "b.jpg")
    assert (content_hash(tmp_path / "b.jpg"), fault(tmp_path / "b.jpg")) == (None, "not a file")


def touch(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def classes_by_domain(dataset):
    return [
        " ".join(dataset.classes[dataset.samples[row].label] for row in dataset.train_rows(domain))
        for domain in range(len(dataset.domains))
    ]


@pytest.mark.parametrize(
    ("files", "target"),
    [
        ("t/mug/1.HEIC t/mug/1.MOV t/mug/1.AAE t/pen/1.hif", "mug pen"),
        ("t/Mug/1.jpg t/PEN/1.jpg", "mug pen"),
        ("t/Mug/1.jpg t/mug/1.jpg", "Mug mug"),
        ("t/export-2019/mug/1.jpg t/export-2019/pen/1.jpg", "mug pen"),
        ("t/a/b/mug/1.jpg t/__MACOSX/a/b/mug/._1.jpg", "mug"),
        ("t/mug/2019/1.jpg t/mug/2020/1.jpg", "mug mug"),
        ("t/cup/2019/1.jpg", "cup"),
        ("t/images/mug/1.jpg t/images/pen/1.jpg t/annotations/mug/1.xml", "mug pen"),
        ("t/Training/mug/1.jpg t/Testing/pen/1.jpg", "mug"),
        ("t/train/mug/1.jpg t/test/pen/1.jpg t/unsorted/1.jpg", "mug"),
        ("t/train/train/mug/1.jpg t/test/test/pen/1.jpg", "mug"),
        ("t/v2/train/mug/1.jpg t/v2/test/pen/1.jpg", "mug"),
        ("t/mug/1.jpg t/train/1.jpg", "mug train"),
        ("t/val/mug/1.jpg t/test/pen/1.jpg", "mug"),
        ("t/seg_train/seg_train/mug/1.jpg t/seg_test/seg_test/pen/1.jpg t/seg_pred/seg_pred/1.jpg", "mug"),
        ("t/training_set/mug/1.jpg t/test_set/pen/1.jpg", "mug"),
        ("t/mug/1.jpg t/bullet_train/2019/1.jpg t/test_tube/2019/1.jpg", "bullet_train mug test_tube"),
        ("t/train/mug/1.jpg t/test/1.jpg t/sample_submission.csv", "mug"),
        ("t/monday/mug/1.jpg t/tuesday/mug/1.jpg t/tuesday/pen/1.jpg", "mug mug pen"),
        ("t/images/mug/1.jpg t/images/pen/1.jpg t/masks/mug/1.png", "mug pen"),
        ("t/mug/1.jpg t/pen/1.jpg t/t/mug/1.jpg t/t/pen/1.jpg", "mug pen"),
        ("t/0/1/1.jpg t/0/2/1.jpg t/1/1/1.jpg t/2/2/1.jpg", "0 0 1 2"),
        ("t/mug/1.jpg data/s/mug/1.jpg data/t/mug/1.jpg", "mug"),
        ("t/mug/1.jpg t/_unlabeled/1.jpg", "mug"),
        ("t/labeled/mug/1.jpg t/unlabeled/1.jpg", "mug"),
        ("t/mug/1.jpg t/mug/mug/1.jpg", "mug mug"),
        ("t/train/mug/1.jpg t/test_set/pen/1.jpg", "mug"),
        ("t/train/mug/1.jpg t/test/pen/1.jpg t/aug_train/pen/1.jpg t/aug_test/pen/1.jpg t/aug_val/pen/1.jpg", "mug"),
        ("t/x_train/mug/1.jpg t/x_test/pen/1.jpg t/boxes_train/mug/1.xml t/boxes_test/pen/1.xml", "mug"),
        ("t/mug_/1.jpg t/mug_/PaxHeader/1.jpg @Recently-Snapshot/t/mug/1.jpg", "mug"),
        ("t/mug/1.jpg notebooks/a.ipynb t.txt t.zip", "mug"),
        ("t/mug/1.jpg $RECYCLE.BIN/S-1/$R1.jpg lost+found/1 t/#recycle/1.jpg t/@eaDir/1.jpg", "mug"),
    ],
)
def test_folders_are_read_as_meant(tmp_path, files, target):
    touch(tmp_path, f"s/mug/1.jpg s/pen/1.jpg {files}")
    assert classes_by_domain(find_dataset(tmp_path, "s")) == ["mug pen", target]


def write_unlike(root, names):
    touch(root, names)
    for name in names.split():
        (root / name).write_text(name)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("mug/2019 pen/2020", "mug/2019 mug/2020"),
        ("mug/2019 pen/2020", "cup/2019"),
        ("images tables", "images/a tables/a"),
        ("test_station train_station", "test_station/a train_station/a"),
        ("A_ a", "A_ a"),
        *[
            (folders, folders)
            for folders in [
                "cat dog toy/cat toy/dog",
                "no_label ok torn",
                "labeled unlabeled",
                "0 00 1",
                "images/2019 images/2020 tables/2019",
                "hall/a testing_room/a training_room/a training_room/b",
                "invalid/a test/a valid/a valid/b",
                "test_tube/a train_station/a train_station/b",
            ]
        ],
    ],
)
def test_classes_may_have_the_names_and_subfolders_of_other_layouts(tmp_path, source, target):
    for domain, folders in {"s": source, "t": target}.items():
        write_unlike(tmp_path, " ".join(f"{domain}/{folder}/1.jpg" for folder in folders.split()))
    classes = [re.sub(r"/\S+", "", folders) for folders in (source, target)]
    assert classes_by_domain(find_dataset(tmp_path, "s")) == classes
    assert Folders(tmp_path, "s", None, None).classes() == sorted(set(classes[0].split()))


def test_targets_may_keep_their_classes_under_the_same_days(tmp_path):
    touch(tmp_path, "s/mug/1.jpg s/pen/1.jpg t/mon/mug/1.jpg t/tue/pen/1.jpg u/mon/pen/1.jpg u/tue/pen/1.jpg")
    assert classes_by_domain(find_dataset(tmp_path, "s")) == ["mug pen", "mug pen", "pen pen"]


def test_letter_case_is_set_aside_even_where_underscores_tell_classes_apart(tmp_path):
    touch(tmp_path, "s/a/1.jpg s/A_/1.jpg t/A/1.jpg")
    assert classes_by_domain(find_dataset(tmp_path, "s")) == ["A_ a", "a"]


@pytest.mark.parametrize("added", ["images/a images/b", "b_train/a b_train/b b_test/a", "may/mug may/pen"])
def test_a_jobs_source_keeps_its_classes_whatever_is_added(tmp_path, added):
    write_unlike(tmp_path, "s/mug/1.jpg s/pen/1.jpg t/1.jpg")
    write_unlike(tmp_path / "s", " ".join(f"{folder}/2.jpg" for folder in added.split()))
    dataset = Folders(tmp_path, "s", None, None).dataset(["mug", "pen"])
    assert len(dataset.train_rows(0)) == 2 + len(added.split())
    assert any("named like other classes: s/may" in note for note in dataset.notes) == ("may" in added)


@pytest.mark.parametrize(("source", "validation"), [("s", "s/held"), ("s/train", "s/test"), ("s/train", "s/val")])
def test_a_validation_folder_in_the_source_is_neither_trained_on_nor_left_out(tmp_path, source, validation):
    write_unlike(tmp_path, f"{source}/mug/1.jpg {source}/pen/1.jpg {validation}/mug/1.jpg t/1.jpg")
    dataset = Folders(tmp_path, "s", None, tmp_path / validation).dataset([])
    assert (dataset.classes, len(dataset.train_rows(0)), dataset.notes) == (["mug", "pen"], 2, ["Validation: 1 image"])


def test_a_run_keeps_a_target_that_is_a_copy_of_the_domains(tmp_path):
    touch(tmp_path, "s/mug/1.jpg s/pen/1.jpg t/mug/1.jpg again/s/mug/1.jpg again/t/mug/1.jpg")
    assert find_dataset(tmp_path, "s", known=Known(targets=["again", "t"])).domains == ["s", "again", "t"]


def test_other_text_files_about_images_are_no_lists(tmp_path):
    touch(tmp_path, "s/1.jp2 s/2.jp2 t/1.jp2")
    texts = {"s": "1.jp2 0\n2.jp2 1", "t": "1.jp2 0", "boxes": "t/1.jpg 1 2 30 40", "scores": "t/1.jpg 0.93"}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text(text)
    assert classes_by_domain(find_dataset(tmp_path, "s")) == ["0 1", "0"]


@pytest.mark.parametrize(
    ("source", "target", "typed"),
    [("s/photos", "t/photos", "s"), ("set/set/s", "set/set/t", "s"), (CAFE, "t", "café"), ("Art", "t", "art")],
)
def test_domains_are_found_however_they_are_wrapped_or_typed(tmp_path, source, target, typed):
    touch(tmp_path, f"{source}/mug/1.jpg {source}/pen/1.jpg {target}/mug/1.jpg {target}/pen/1.jpg __MACOSX/._set")
    assert classes_by_domain(find_dataset(tmp_path, typed)) == ["mug pen", "mug pen"]


def test_all_that_is_left_out_is_said(tmp_path):
    touch(tmp_path, "s/train/mug/1.jpg s/train/pen/1.jpg s/test/mug/2.jpg s/valid/mug/3.jpg scripts/get.sh")
    touch(tmp_path, "t/mug/1.jpg t/mug/.2.jpg.icloud t/Unlabeled/3.jpg")
    (tmp_path / "labels.txt").write_text("t/mug/1.jpg 0")
    (tmp_path / "s.txt").write_text("Photographs of 2019")
    assert find_dataset(tmp_path, "s").notes == [
        "Left out 1 list named for no domain: labels.txt",
        "Left out 1 folder with no images or only copies: scripts",
        "Read the class folders in s/train, s/test, and left out s/valid",
        "Left out 1 file of no known image type (1 .icloud): t/mug/.2.jpg.icloud",
        "Left out 1 image in no class folder: t/Unlabeled/3.jpg",
        "Left out 1 test image of the source, which is not scored: s/test/mug/2.jpg",
    ]
    with pytest.raises(InputError, match=r"domain scripts has no images.*\n.*\(1 \.sh\)"):
        find_dataset(tmp_path, "s", ["t", "scripts"])


@pytest.mark.parametrize("folders", ["val test", "monday tuesday", "images masks", "mug unlabeled"])
def test_a_run_that_began_with_other_folders_as_classes_keeps_them(tmp_path, folders):
    first, second = folders.split()
    touch(tmp_path, f"s/mug/1.jpg s/pen/1.jpg t/{first}/mug/1.jpg t/{second}/pen/1.jpg")
    classes = sorted({"mug", "pen", first, second})
    assert find_dataset(tmp_path, "s", known=Known(classes)).classes == classes


def test_a_list_from_windows_or_macos_finds_its_files(tmp_path):
    touch(tmp_path, f"s/1.jpg s/2.jpg t/{CAFE}/IMG_1.JPG t/a.jpg t/A.jpg")
    (tmp_path / "s.txt").write_text("s/1.jpg 0\ns/2.jpg 1")
    (tmp_path / "t.txt").write_text(
        "C:\\Data\\T\\Café\\img_1.jpg 0\nC:\\Data\\T\\a.jpg 1\nC:\\Data\\t\\A.JPG 1", "utf-8"
    )
    names = [sample.name for sample in find_dataset(tmp_path, "s").samples[2:]]
    assert names == ["t/A.JPG", "t/a.jpg", f"t/{CAFE}/IMG_1.JPG"]  # the first could be either file, and stays missing


def without_end_marker(path):
    content = io.BytesIO()
    Image.open(path).resize((200, 150)).save(content, "JPEG")
    path.write_bytes(content.getvalue()[:-2])
    return content


def test_a_jpeg_needs_all_its_pixels_but_not_its_end_marker(tmp_path):
    whole = without_end_marker(path := write_image(tmp_path, "a.jpg"))
    assert fault(path) is None and is_unended_jpeg(path) and not is_unended_jpeg(whole)
    np.testing.assert_array_equal(decode(path, 32), decode(whole, 32))
    path.write_bytes(path.read_bytes()[:-40])
    assert "truncated" in fault(path)


def test_a_released_experiment_goes_on_without_the_jpegs_that_it_skipped(tmp_path):
    root = released.unpack(tmp_path, "0.2.0")
    without_end_marker(write_image(root, "data/shop/red/unended.jpg"))
    released.experiment(root, "new", stages=0)
    assert len(released.experiment(root, "finished", skip_broken=True).stages) == 2


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "data/s/mug/1.jpg data/s/pen/1.jpg disk/a/1.jpg disk/b/2.jpg data/t/.keep")
    for link, target in {"data/t/mug": "disk/a", "disk/a/to-b": "disk/b", "disk/b/to-a": "disk/a"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert classes_by_domain(find_dataset(tmp_path / "data", "s")) == ["mug pen", "mug mug"]


def test_a_job_on_a_phones_archive_says_what_it_found(tmp_path, out, capsys):
    data = write_job_data(tmp_path / "download/photos", size=3)
    for colour in CLASSES:
        write_image(data, f"phone/{colour}.HEIC", colour)
    write_image(data, "checked/RED/1.png")
    touch(data, "phone/red.MOV phone/red.DNG phone/blue.DNG")
    run = start(data.parent, out, source="Studio", budget=9, validation=data / "checked")
    said = capsys.readouterr().err
    assert "Target phone: 3 images" in said and "3 files of no known image type (2 .dng, 1 .mov)" in said
    assert "Validation: 1 image" in said
    assert run.add_labels(true_labels(data, run.picks)) and "phone/red.HEIC" in {label.path for label in run.labels}


def test_a_class_folder_whose_name_is_no_text_can_be_run(tmp_path, out):
    data = write_domains(tmp_path / "data")
    for domain in data.iterdir():
        (domain / "green").rename(domain / os.fsdecode("grün".encode("cp437")))
    assert len(d3.experiment(data, out=out, **QUICK).stages) == 3


def test_incomplete_lists_are_named_before_training_and_score_without_nan(tmp_path, out):
    data = write_domains(tmp_path / "data", studio=3, t=6)
    (data / "studio.txt").write_text("studio/blue/00.png 0\nstudio/red/02.png 2")
    (data / "t_train.txt").write_text("t/blue/00.png 0\nt/red/02.png 2\nt/red/05.png 2\nt/red/gone.png 2")
    (data / "t_test.txt").write_text("t/blue/03.png 0\nt/green/01.png 1")
    with pytest.raises(InputError, match=r"t/red/gone\.png: No such file"):
        d3.experiment(data, out=out, **QUICK)
    assert not out.exists()
    stages = d3.experiment(data, out=out, **QUICK | {"skip_broken": True, "stages": 1}).stages
    assert d3.Run.open(out).classes == ["0", "1", "2"] and {stage.accuracy for stage in stages} <= {0, 50}
    assert "t/red/gone.png" not in stages[1].picks


def test_a_name_cannot_steer_the_terminal(tmp_path, out, capsys):
    data = write_domains(tmp_path / "data", **{"studio": 3, "[red]a\x1b[2J": 3})
    with pytest.raises(InputError, match=r"give \[red\]a\\x1b\[2J, studio"):
        find_dataset(data, "shop")
    d3.experiment(data, out=out, **QUICK | {"stages": 0})
    assert "Target [red]a\\x1b[2J: 3 images" in capsys.readouterr().err


def test_released_runs_go_on_without_the_heif_images_that_they_left_out(tmp_path, capsys):
    root = released.unpack(tmp_path)
    write_image(root, "data/shop/yellow/1.heic")
    for _ in range(2):  # the second call reads the run as this version writes it
        assert len(released.experiment(root, "finished", stages=2, quiet=False).stages) == 3
        assert "Left out 1 HEIF image" in capsys.readouterr().err
    before = sorted(root.glob("table/*/*"))
    released.compare(root)
    assert sorted(root.glob("table/*/*")) == before


def test_a_run_keeps_the_classes_that_it_began_with(tmp_path):
    touch(tmp_path, "s/mug/1.jpg s/pen/1.jpg t/Mug/1.jpg")
    assert find_dataset(tmp_path, "s", known=Known(["Mug", "mug", "pen"])).classes == ["Mug", "mug", "pen"]


def test_a_comparison_of_domains_that_spell_a_class_differently_can_be_repeated(tmp_path, out):
    data = write_domains(tmp_path / "data", a=3, b=3)
    (data / "b/red").rename(data / "b/Red")
    settings = {name: value for name, value in QUICK.items() if name != "source"} | {"stages": 0}
    assert len({d3.compare(data, out=out, seeds=[0], **settings).as_csv() for _ in range(2)}) == 1


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_in_a_run_folder_is_never_run(tmp_path, out):
    data, proof = write_job_data(tmp_path / "data", size=3), tmp_path / "proof"
    start(data, out)
    torch.save({"weight": MakesAFolder(proof)}, out / "resnet10t.pth")
    manifest = json.loads((out / "run.json").read_text())
    manifest["settings"]["backbone"] = str(out / "resnet10t.pth")
    (out / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="cannot load the backbone"):
        d3.Run.open(out).predict(data)
    (out / "resnet10t.pth").replace(out / "checkpoints/stage-0.safetensors")
    with pytest.raises(InputError, match="missing or damaged"):
        d3.Run.open(out).predict(data)
    assert not proof.exists()


@pytest.mark.parametrize("link", ["report.html", ".report.html.partial"])
def test_a_write_never_goes_through_a_link_to_a_file(tmp_path, out, link):
    (tmp_path / "thesis").write_text("mine")
    out.mkdir()
    (out / link).symlink_to(tmp_path / "thesis")
    write_atomically(out / "report.html", b"new")
    assert ((tmp_path / "thesis").read_text(), (out / "report.html").read_text()) == ("mine", "new")
