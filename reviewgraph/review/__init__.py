"""Review a change. Start at `pipeline.py`, which shows the whole graph.

**A finding's outcome (reproduced, traced, refuted and so on) is decided in
`evidence/evaluation.py`.**

The stages, in order:

1. `change`, `lens`, `request`: select the commits, lenses and guidelines.
2. `plan`, `shards`: split the diff into shards, and assign lenses to them.
3. `finder`, `analyzers/`: report candidates. `anchor` resolves their paths and line numbers.
4. `verifier`: ask a model for a verdict on each candidate. `evidence/` checks that verdict.
5. `deduplication`, `similarity`, `ranking`: merge duplicates, and sort the findings.
6. `partial_review`: build the `Review`.

`records` has the stored types, and `answers` has the schemas that models see.
"""
