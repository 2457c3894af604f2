"""Finds the documentation pages and extracts their examples."""

import re

from tests.support.deployment import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def get_shell_lines(*prefixes):
    """Return the distinct shell lines that start with one of `prefixes` (by default all), without their comments."""
    lines = (line for page in PAGES for block in get_code_blocks(page, "sh") for line in block.splitlines())
    return list(dict.fromkeys(line.partition(" #")[0].strip() for line in lines if line.startswith(prefixes or "")))
