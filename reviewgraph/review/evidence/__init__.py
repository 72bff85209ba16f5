"""Check a verifier's evidence. **`evaluation.py` decides each finding's outcome**; start there.

`evaluation` calls one module for each kind of evidence:

- `repro`: a repro of a bug, or the missing test of a test gap.
- `slowdown`: a workload, measured on base and head.
- `quotes`: quoted code, and the author's stated intent.
- `dismissal`: the evidence for `refuted`, `intended` and `pre-existing`.
- `fixes`: the proposed fix.

They share `case` (the input and result types), `execution`, `determinism` and `coverage`.
`recheck` reruns a finding's evidence on another commit.
"""
