import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_samplers_examples_run():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/sampler.md").read_text("utf-8"), re.S)), names)
    assert len(names["selection"].indices.unique()) == 30
    assert names["loss"].isfinite()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
