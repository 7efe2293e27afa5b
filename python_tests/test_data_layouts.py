"""Finding images and labels in folder trees and list files."""

import unicodedata

import pytest
from image_folders import write_domains, write_image

from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError


def labels_of(dataset, rows=None):
    samples = dataset.samples if rows is None else [dataset.samples[row] for row in rows]
    return {sample.name: dataset.classes[sample.label] for sample in samples}


def write(root, images=(), **lists):
    for name in images:
        write_image(root, name)
    for name, text in lists.items():
        (root / f"{name}.txt").write_bytes(text.encode())


def test_classes_that_differ_share_one_map_and_new_ones_are_reported(tmp_path):
    write(tmp_path, ["s/a/1.png", "s/b/1.png", "s/c/1.png", "t/a/1.png", "t/c/1.png", "u/a/1.png", "u/d/1.png"])
    dataset = find_dataset(tmp_path, "s")
    assert dataset.classes == ["a", "b", "c", "d"]
    assert [sample.label for sample in dataset.samples] == [0, 1, 2, 0, 2, 0, 3]
    assert dataset.describe() == [
        "Source s: 3 images, 3 of 4 classes",
        "Target t: 2 images, 2 of 4 classes",
        "Target u: 2 images, 2 of 4 classes",
        "Classes: a, b, c, d",
        "u has classes that the source lacks, to be learnt from picks alone: d",
    ]


def test_folders_as_cameras_archivers_and_notebooks_leave_them(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    wanted = {
        "s/images/café/IMG_1.JPG": "café",
        "s/images/mug/2019/day 1/a.jpeg": "mug",
        f"t/t/{decomposed}/1.Png": "café",
        "t/t/mug/1.webp": "mug",
    }
    clutter = ["__MACOSX/s/mug/1.png", "s/images/mug/._a.jpg", "t/t/.ipynb_checkpoints/1.png", ".git/x/1.png"]
    write(tmp_path, [*wanted, *clutter, "s/images/cover.png"], README="Photographs of 2019\nSee cover.png\n")
    (tmp_path / "t/t/mug/Thumbs.db").touch()
    (tmp_path / "t/t/mug/2.CR2").touch()
    (tmp_path / "t/t/mug/back").symlink_to(tmp_path / "t")
    dataset = find_dataset(tmp_path, "s")
    assert dataset.domains == ["s", "t"]
    assert labels_of(dataset) == wanted
    assert dataset.notes == [
        "Left out 1 image in no class folder: s/images/cover.png",
        "Left out 1 file of no known image type (1 .cr2): t/t/mug/2.CR2",
    ]


def test_train_and_test_folders_are_not_classes(tmp_path):
    write(tmp_path, ["s/a/1.png", "s/b/1.png", "t/train/a/1.png", "t/test/b/2.png", "t/val/a/3.png"])
    dataset = find_dataset(tmp_path, "s")
    assert labels_of(dataset, dataset.pool_rows()) == {"t/train/a/1.png": "a"}
    assert labels_of(dataset, dataset.test_rows(1)) == {"t/test/b/2.png": "b"}


def test_targets_keep_the_order_in_which_they_are_named(tmp_path):
    write_domains(tmp_path, a=3, b=3, c=3, d=3)
    assert find_dataset(tmp_path, "b").domains == ["b", "a", "c", "d"]
    assert find_dataset(tmp_path, "b", ["d", "a"]).domains == ["b", "d", "a"]


@pytest.mark.parametrize(
    "text",
    [
        "Real World/Desk Lamp/a (1).jpg 7\nReal World/Pen/b 2.jpg 10\n",
        "\ufeffReal World\\Desk Lamp\\a (1).jpg 7\r\nReal World\\Pen\\b 2.jpg\t10 \r\n\r\n",
        'My images;;\n"path";"label";\n;;\n"Real World/Desk Lamp/a (1).jpg";"7";\nReal World/Pen/b 2.jpg;10.0;\n',
        "# by hand\n./Real World/Desk Lamp/a (1).jpg  7\n\n./Real World/Pen/b 2.jpg 10",
        '"Real World/Desk Lamp/a (1).jpg",7\n"Real World/Pen/b 2.jpg",10\n',
        "data/home/Real World/Desk Lamp/a (1).jpg 7\ndata/home/Real World/Pen/b 2.jpg 10\n",
        "/home/someone/Real World/Desk Lamp/a (1).jpg 7\n/home/someone/Real World/Pen/b 2.jpg 10\n",
        "D:\\data\\Real World\\Desk Lamp\\a (1).jpg 7\nD:\\data\\Real World\\Pen\\b 2.jpg 10\n",
    ],
)
def test_list_files_are_read_as_meant(tmp_path, text):
    wanted = {"Art/Pen/1.jpg": "10", "Real World/Desk Lamp/a (1).jpg": "7", "Real World/Pen/b 2.jpg": "10"}
    write(tmp_path, wanted, art="Art/Pen/1.jpg 10\n", real=text)
    dataset = find_dataset(tmp_path, "art")
    assert (dataset.domains, dataset.classes) == (["art", "real"], ["7", "10"])
    assert labels_of(dataset) == wanted


def test_lists_may_omit_the_images_folder_and_name_their_classes(tmp_path):
    wanted = {"s/images/x/1.jpg": "pen", "t/images/x/1.jpg": "desk lamp"}
    write(tmp_path, wanted, s="s/x/1.jpg 0\n", t="t/x/1.jpg 2\n", classes="pen\r\nmug\r\ndesk lamp\r\n")
    dataset = find_dataset(tmp_path, "s")
    assert dataset.classes == ["pen", "mug", "desk lamp"]
    assert labels_of(dataset) == wanted


def test_text_files_that_are_not_used_are_reported(tmp_path):
    write(tmp_path, ["0.png", "1.png"], s="0.png 0\n", t_train="1.png 1\n", t_val="1.png 1\n", notes="from 2019\n")
    assert find_dataset(tmp_path, "s").notes == [
        "Left out 1 text file without lines of an image's path and then a label: notes.txt",
        "Left out 1 list neither trained on nor scored: t_val.txt",
    ]


def test_classes_come_from_all_lists_and_test_images_stay_out_of_the_pool(tmp_path):
    images = [f"{number}.png" for number in range(6)]
    write(tmp_path, images, s="0.png 0\n1.png 2\n", t_train="2.png 0\n3.png 2\n", t_test="4.png 0\n5.png 1\n")
    dataset = find_dataset(tmp_path, "s")
    assert dataset.classes == ["0", "1", "2"]
    assert labels_of(dataset, dataset.pool_rows()) == {"2.png": "0", "3.png": "2"}
    assert labels_of(dataset, dataset.test_rows(1)) == {"4.png": "0", "5.png": "1"}


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"t": "2.png 0\n\n3.png\n"}, r"t\.txt, line 3: expected an image's path and a label"),
        ({"t": "2.png 0\n3.png -1\n"}, r"t\.txt, line 2"),
        ({"t": "2.png 0\n2.png 1\n"}, r"t\.txt, line 2: 2\.png was listed before with another label"),
        ({"t": "2.png 0\n./2.png 1\n"}, r"t\.txt lists 2\.png twice"),
        ({"t": "2.png 2\n", "classes": "a\nb\n"}, r"t\.txt, line 1: label 2 is not in classes\.txt"),
        ({"t": "2.png 0\n", "classes": "a\n\nb\n"}, r"classes\.txt, line 2"),
        ({"t": "2.png 0\n", "classes": "a\nb\na\n"}, "more than once: a"),
        ({"t": "1.png 1\n"}, r"1\.png is listed in two domains, s and t"),
        ({"t": "far/9.png 0\n"}, r"t\.txt lists images that are not in .* far/9\.png"),
        ({"t": "0 2.png\n"}, r"no target domain.*\n.*path and then a label: t\.txt"),
        ({"t": "2.png 0\n", "u": ""}, "domain u has no images"),
        ({"t_test": "2.png 0\n"}, "domain t has no training list"),
        ({"t_train": "2.png 0\n", "t_test": "2.png 1\n"}, "another in its test list"),
    ],
)
def test_bad_lists_are_refused_with_the_place(tmp_path, lists, message):
    write(tmp_path, [f"{number}.png" for number in range(4)], s="0.png 0\n1.png 1\n", **lists)
    with pytest.raises(InputError, match=message):
        find_dataset(tmp_path, "s")


@pytest.mark.parametrize(
    ("source", "targets", "message"),
    [
        ("dslr", None, "unknown domain 'dslr'; the folders in .* give a, b, empty, loose"),
        ("a", ["b", "z"], "unknown domain 'z'"),
        ("a", ["b", "a"], "domain a is named twice"),
        ("a", [], "no target domain"),
        ("a", ["b", "empty"], "domain empty has no images"),
        ("a", ["loose"], "loose are not in class folders"),
    ],
)
def test_unusable_domains_are_refused_by_name(tmp_path, source, targets, message):
    write_domains(tmp_path, a=3, b=3, empty=0)
    write_image(tmp_path, "loose/1.png")
    with pytest.raises(InputError, match=message):
        find_dataset(tmp_path, source, targets)
