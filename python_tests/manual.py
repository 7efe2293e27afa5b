"""The pages of the manual, and the examples on them."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text("utf-8")


def blocks(page, language):
    return [*map(dedent, re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S))]
