"""The examples of the Python guide."""

import contextlib
import io
import re


def python_blocks(path):
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    assert blocks
    return blocks


def test_the_guide(root):
    for block in python_blocks(root / "docs/python.md"):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block, {})
        assert output.getvalue().splitlines() == re.findall(r"print\(.*\)  # (.*)", block)
