"""A codemod: turn unittest.TestCase classes into plain ones that pytest collects."""

import re
import sys
from pathlib import Path

TEST_CASE_CLASS = re.compile(r"^class (\w+)\(([^)]*\bTestCase\b[^)]*)\):", re.MULTILINE)
PYTEST_METHOD_NAMES = {"setUp": "setup_method", "tearDown": "teardown_method"}


def rewrite_class_header(match: re.Match[str]) -> str:
    """Return the class header without the TestCase base, and with a Test prefix."""
    name = match[1] if match[1].startswith("Test") else f"Test{match[1].removesuffix('Test')}"
    bases = [base for base in re.findall(r"[\w.]+", match[2]) if not base.endswith("TestCase")]
    return f"class {name}({', '.join(bases)}):" if bases else f"class {name}:"


for path in map(Path, sys.argv[1:]):
    text = TEST_CASE_CLASS.sub(rewrite_class_header, path.read_bytes().decode())
    text = re.sub(r"\b(setUp|tearDown)\(", lambda match: f"{PYTEST_METHOD_NAMES[match[1]]}(", text)
    if not re.search(r"\bunittest\.", text):
        text = re.sub(r"(?m)^import unittest\r?\n", "", text).lstrip("\r\n")
    path.write_bytes(text.encode())
