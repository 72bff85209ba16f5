"""Detect test runners, parse their results and compare test runs.

To add a test runner, add an entry to `RUNNERS` in `runners.py`. That module's docstring has the
steps.

- `runners`: the supported runners, and the commands that run a suite or one test.
- `detection`, `projects`: which runner a project uses, and which projects a change affects.
- `parsers`, `tracebacks`: results and error locations from a runner's output.
- `identity`, `results`, `diagnosis`: test ids, and the report of one run.
- `comparison`: the differences between two reports.
- `regressions`: the tests that a change broke, for reviews.
- `baseline`: the tests that must keep passing, for migrations.
- `selection`: the tests that a change can affect.
"""
