"""Keeps docs/troubleshooting.md searchable: each message that it quotes must stand in the product's source."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ["common", "config", "rpc", "server", "tools/ps_ctl", "tools/ps_train", "worker"]


def string_literals(path):
    """Adjacent literals come as one string, as the compiler joins them."""
    if path.suffix == ".py":
        nodes = ast.walk(ast.parse(path.read_text()))
        return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if path.suffix in (".cc", ".h"):
        return re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*"', "", path.read_text()))
    return []


def quoted_fragments():
    """The code spans that begin the rows of each table whose first column is "Message"."""
    page = (ROOT / "docs/troubleshooting.md").read_text()
    tables = re.findall(r"\| Message \|.*\n.*\n((?: *\|.*\n)+)", page)
    cells = [row.split("|")[1].strip() for table in tables for row in table.splitlines()]
    assert cells
    for cell in cells:
        spans = re.match(r"`[^`]+`(, `[^`]+`)*", cell)
        assert spans, f"this row quotes no message: {cell}"
        yield from re.findall(r"`([^`]+)`", spans[0])


def test_every_quoted_message_is_in_the_source():
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
    source = "\n".join(literal for path in paths for literal in string_literals(path))
    assert [fragment for fragment in quoted_fragments() if fragment not in source] == []
