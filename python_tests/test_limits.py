"""The limits of docs/data.md, in a process whose memory is capped."""

import io
import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from image_folders import write_domains, write_lists
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts all memory against the cap")

READERS = """
import json, resource, sys
from pathlib import Path
from d3gu_ext.data import decode
from d3gu_ext.data.domains import find_dataset
from d3gu_ext.data.errors import InputError
from d3gu_ext.labelling.answers import read_entries
from d3gu_ext.training.settings import parse_settings

def read(file):
    try:
        if file.suffix == ".png":
            return decode.fault(file)
        if file.suffix == ".txt":
            return len(find_dataset(file.parent, "s").classes)
        return len(parse_settings({}, file).targets if file.suffix == ".yaml" else [*read_entries(file, [])])
    except InputError as error:
        return str(error)

resource.setrlimit(resource.RLIMIT_DATA, (400_000_000,) * 2)
files = [*map(Path, sys.argv[1:])]
"""


def capped(code, files):
    done = subprocess.run(
        [sys.executable, "-c", READERS + code, *files], capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def png_header(width, height):
    content = io.BytesIO()
    Image.new("1", (8, 8)).save(content, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content.getvalue()[24:29]
    return content.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + content.getvalue()[33:43]


def numbers(count, separator="\n"):
    return separator.join(map(str, range(count))).encode()


def test_input_beyond_a_limit_is_refused_and_input_within_it_is_read(tmp_path):
    line, header, picture = b"t/blue/00.png 0\n", b"annotation_id,image,path,label\n", b"data:" + b"A" * 200_000
    task = b'{"image": "%s", "label": "red"}' % picture
    cases = [  # a name, the content, the size that a hole brings it to, and the result
        ("a.png", png_header(20_000, 15_001), None, "more than 300,000,000 pixels"),
        ("a.png", png_header(10**5, 10**5), None, "more than 300,000,000 pixels"),
        ("a.png", png_header(16_320, 12_240), None, "truncated"),  # a phone's 200 megapixels pass the limit
        ("a.png", b"", 10**10, "not an image"),
        ("t.txt", line, 10**9 + 1, "larger than 1,000 MB"),
        ("t.txt", line, 10**9, "line 2: longer than 4,096"),
        ("classes.txt", b"a", 20 * 10**6 + 1, "larger than 20 MB"),
        ("classes.txt", numbers(100_001), None, "100,001 classes (0, 1, 2 and 99,998 more), and the limit is 100,000"),
        ("classes.txt", numbers(100_000), None, "100000"),
        ("a.json", b"[", 2 * 10**9 + 1, "larger than 2,000 MB"),
        ("a.json", b"[%s]" % b",".join([task] * 500), None, "500"),
        ("a.csv", header, 2 * 10**9 + 1, "larger than 2,000 MB"),
        ("a.csv", header, 2 * 10**9, "line 2: longer than 50,000,000"),
        ("a.csv", b"a,b\n" * 1000, 2 * 10**9, "needs a header"),
        ("a.csv", header + b"1,%s,a.png,red\n" % picture * 500, None, "500"),
        ("a.yaml", b"source: s", 10**6 + 1, "larger than 1 MB"),
        ("a.yaml", b"source: s\ntargets: [%s]" % numbers(9_997, ","), None, "more than 10,000 values"),
        ("a.yaml", b"source: s\ntargets: [%s]\n#%s" % (numbers(9_996, ","), b"-" * 950_000), None, "9996"),
    ]
    files = []
    for number, (name, content, size, _) in enumerate(cases):
        write_lists(root := write_domains(tmp_path / str(number), s=3, t=1))
        with (root / name).open("wb") as file:
            file.write(content)
            file.truncate(size)
        files.append(root / name)
    results = capped("print(json.dumps([str(read(file)) for file in files]))", files)
    assert [(case[3], result) for case, result in zip(cases, results, strict=True) if case[3] not in result] == []


def test_threads_take_turns_with_pictures_near_the_limit(tmp_path):
    """With a twentieth of the real limit. Each of these needs 120 MB."""
    Image.new("RGBA", (5000, 2999), (0, 0, 0, 0)).save(tmp_path / "a.png", compress_level=1)
    code = """
decode.MOST_PIXELS //= 20
decode._budget = decode._PixelBudget()
[batch] = decode.in_batches(lambda file: decode.decode(file, 1).tolist(), files * 5, 5)
print(batch)
"""
    assert capped(code, [tmp_path / "a.png"]) == [[[[255, 255, 255]]]] * 5
