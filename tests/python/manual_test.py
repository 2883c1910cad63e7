"""Keeps the manual true: its links lead somewhere, and the Python of each guide runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from emberps._programs import program

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = ["api", "checkpoints", "pytorch", "serving", "training"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("guide", GUIDES)
def test_the_python_of_a_guide_runs_as_one_program(guide, tmp_path):
    """A block that needs more than these tests have stands after a comment, such as `<!-- needs Lightning -->`."""
    page = (ROOT / f"docs/{guide}.md").read_text()
    blocks = re.findall(r"(<!-- needs [^>]*-->\s*)?```python\n(.*?)```", page, re.DOTALL)
    code = "\n".join(block for needs, block in blocks if not needs)
    assert "emberps" in code
    (tmp_path / "guide.py").write_text(code)
    launch = [program("ps_ctl"), "launch", "--num_servers", "2", "--num_workers", "1", "--data_dir", "data"]
    result = subprocess.run(
        [*launch, "--", sys.executable, "guide.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
