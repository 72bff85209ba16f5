# Commit plain_classes.py as tools/plain_classes.py, then:
# reviewgraph migrate unittest-to-pytest.yml
task: Convert the tests from unittest to pytest
instructions: |
  No TestCase base classes, plain assert statements, and pytest.raises.
notes: |
  unittest.mock may stay. pytest collects a plain class only if its name starts with Test.
paths: ["tests/**/*.py"]
codemods:
  - ruff check --isolated --select PT009,PT027 --fix --unsafe-fixes {paths}
  - python tools/plain_classes.py {paths}
done: >-
  ! grep -nE 'TestCase|self\.assert[A-Z]|^import unittest$' {paths}
