"""Whatever a file holds, its reader gives a result or an `InputError`. The inputs are good files with a few edits."""

import json
import re
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from image_folders import CLASSES, write_domains
from manual import blocks
from safetensors.torch import save_file

from d3gu_ext.data.arrays import map_array
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling.answers import check, read_entries
from d3gu_ext.labelling.names import ClassNames
from d3gu_ext.labelling.pictures import Pictures
from d3gu_ext.training.settings import parse_settings
from d3gu_ext.training.stored_heads import read_heads

IMAGES = ["t/blue/00.png", "t/green/01.png"]
CHOICE = {"type": "choices", "value": {"choices": ["blue"]}}
GOOD = {
    "t.txt": 't/blue/00.png 0\n# a note\n"t\\green\\01.png", 1\n',
    "classes.txt": "blue\ngreen\nred\n",
    "picks.csv": 'path,label,sample_id\nt/blue/00.png,blue,\n"01.png",green,r1-0123456789abcdef\n',
    "export.csv": 'annotation_id,image,label\n1,/data/upload/1/00.png,"{""choices"": [""blue""]}"\n',
    "export.json": json.dumps([{"id": 1, "data": {"path": IMAGES[0]}, "annotations": [{"result": [CHOICE]}]}]),
    "min.json": json.dumps([{"image": "/data/local-files/?d=00.png", "label": "blue", "annotator": 1}]),
    "settings.yaml": "source: s\ntargets: [t]\nbudget: 3\nbeta: 0.5\nentropy-sets: uc\nlists: here\nbackbone: a\n",
    "official.yaml": blocks("official-code", "yaml")[0],
}
PIECES = [
    *"\0\n\r\t \"',;:#-./\\~?&*![]{}é²\ufeff\u2028\udcff",
    *("", "..", "~nobody-here", "%00", '"\\u0000"', '"\\ud800"', '"\\Uffffffff"', "label", "path", "x" * 300),
    *("0", "-1", "1e999", ".inf", ".nan", "9" * 400, "9" * 5000, "0x" + "f" * 5000, "2026-13-01", "null", "true"),
    *("[]", "{}", "[1]", '{"a": 1}', "[" * 50, "&a [*a]", "<<", "=", "!!set {a}", "!!binary /w==", "!!bool x"),
    *("!!int ''", "!!timestamp x", "!!python/name:os.getcwd ''"),
]


def tokens_of(name):
    return re.findall(r'"[^"\n]*"|[\w.]+|.', GOOD[name], re.S)


def edited(name, edits):
    """Each edit puts a piece before a token, or in its place."""
    tokens = tokens_of(name)
    for place, piece, keeps in edits:
        tokens[place] = piece + tokens[place] * keeps
    return "".join(tokens).encode(errors="surrogateescape")


def read(root, name, content):
    file = root / name
    file.write_bytes(content)
    if file.suffix == ".txt":
        return find_dataset(root, "s")
    if file.suffix == ".yaml":
        return parse_settings({}, file).model_dump_json()
    answers = check(read_entries(file, []), ClassNames(CLASSES), Pictures(root, lambda: IMAGES, [], []))
    assert all(answer.path in IMAGES and answer.label in CLASSES for answer in answers)
    return [json.dumps(answer.model_dump()) for answer in answers]


def write_data(root):
    write_domains(root, s=3, t=2)
    (root / "s.txt").write_text("s/blue/00.png 0\ns/green/01.png 1\ns/red/02.png 2\n")
    (root / "t.txt").write_text(GOOD["t.txt"])
    return root


@pytest.fixture
def root(tmp_path):
    return write_data(tmp_path / "data")


@pytest.mark.parametrize("name", GOOD)
@settings(max_examples=40)
@given(data=st.data())
def test_an_edited_file_gives_a_result_or_our_own_error(root, name, data):
    places, pieces = st.integers(0, len(tokens_of(name)) - 1), st.sampled_from(PIECES) | st.text(max_size=3)
    edits = data.draw(st.lists(st.tuples(places, pieces, st.booleans()), min_size=1, max_size=3))
    with suppress(InputError):
        read(root, name, edited(name, edits))


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors", "heads.safetensors", "heads.pth"])
def test_a_damaged_file_of_numbers_gives_a_result_or_our_own_error(tmp_path, name):
    file, weight = tmp_path / name, torch.ones(3, 4)
    {
        ".npy": lambda: np.save(file, weight.numpy()),
        ".safetensors": lambda: save_file({"classifier.weight": weight}, file),
        ".pth": lambda: torch.save({"net": {"head.fcs.0.weight": weight}, "discriminator": {}}, file),
    }[file.suffix]()
    read = partial(read_heads, with_discriminator=True) if name.startswith("heads") else partial(map_array, name="x")
    read(file)
    whole = file.read_bytes()
    for place in range(0, min(len(whole), 300), 2):
        file.write_bytes(whole[:place] + b"\xe9(" + whole[place + 2 :])
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            read(file)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.txt", f"{'x' * 300}.png 0", "lists images that are not in"),
        ("t.txt", f"t/blue/00.png 0\n{'a/' * 10**5}.png 0", "line 2: longer than 4,096"),
        ("picks.csv", "path,label\n~nobody-here/a.png,red\na\0.png,red", "2 answers cannot be used"),
        ("picks.csv", f"path,label,sample_id\nb.png,red,r{'9' * 5000}-0123456789abcdef", "no target image"),
        ("picks.csv", "path,label\n" + "".join(f"00.png,{n}\n" for n in range(999)), "at least 200 answers"),
        ("export.csv", 'annotation_id,image,label\n1,00.png,"{""choices"": 5}"', "unknown class '5'"),
        ("min.json", json.dumps([{"image": f"data:image/jpeg;base64,{'A' * 10**6}", "label": "red"}]), "no target"),
        ("min.json", '[{"path": [1], "label": "red"}]', "no target image"),
        ("min.json", "[" * 10**5, "is not Label Studio's"),
        ("min.json", f"[{'9' * 5000}]", "is not Label Studio's"),
        ("settings.yaml", LAUGHS + "source: *a11", "more than 10,000 values"),
        ("settings.yaml", "source: &a [*a]", "nested more than 20 deep"),
        ("settings.yaml", "source: " + "[" * 600, "nested more than 20 deep"),
        ("settings.yaml", "source: s\nseed: -0x" + "f" * 5000, "line 2.*at most 3,000 characters"),
        ("settings.yaml", '"\\ud800": 1', "must be text"),
        ("settings.yaml", "flip: !!bool maybe", "flip should be a valid boolean"),
        ("official.yaml", "MODEL:\n  LOAD_FROM: ~nobody-here/" + "x" * 300, "--source is required"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_files_that_once_crashed_or_hung_their_reader(root, name, text, message):
    with pytest.raises(InputError, match=message):
        read(root, name, text.encode())


def test_a_settings_files_names_stay_as_they_are_typed(root):
    (root / "a.yaml").write_text("source: 007\ntargets: [2019_01, 2026-03-01, no, 1.10]\nseed: 010\nflip: no\nlists:")
    settings = parse_settings({}, root / "a.yaml")
    assert (settings.source, settings.targets) == ("007", ["2019_01", "2026-03-01", "no", "1.10"])
    assert (settings.seed, settings.flip, settings.lists) == (10, False, None)


def test_a_settings_file_cannot_name_code_to_run(root):
    with pytest.raises(InputError, match="source should be a valid string"):
        read(root, "settings.yaml", f"source: !!python/object/apply:os.mkdir [{root / 'proof'}]".encode())
    assert not (root / "proof").exists()
    with pytest.raises(InputError, match="give it with --sampler"):
        read(root, "settings.yaml", b"source: s\nsampler: mine:pick")
    assert parse_settings({"sampler": "mine:pick"}, root / "settings.yaml").sampler == "mine:pick"
