"""The `secrets` analyzer: report credentials on the lines that a change adds."""

import asyncio
import re
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

from reviewgraph.engine.node import Node
from reviewgraph.git.diff import DiffLine, FileDiff, compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_test, matches_patterns
from reviewgraph.review.analyzers.job import AnalyzerJob, report_findings
from reviewgraph.review.records import Analysis, Evidence, Finding
from reviewgraph.source.file import SourceFile
from reviewgraph.text import secrets
from reviewgraph.text.formatting import format_count
from reviewgraph.text.masking import make_excerpt
from reviewgraph.text.secrets import Secret
from reviewgraph.text.token_patterns import JWT
from reviewgraph.workspace.workspace import open_workspace

_MAX_FINDINGS = 50
_EXAMPLE_PATHS = (
    "doc/", "docs/", "example*", "*.example", "*.sample", "*.md", "*.rst", "fixtures/",
)  # fmt: skip
_KINDS_COMMON_IN_EXAMPLES = (
    secrets.PRIVATE_KEY_KIND,
    secrets.URL_PASSWORD_KIND,
    secrets.NAMED_SECRET_KIND,
    JWT,
)
_ALLOWLIST_PRAGMA = re.compile(r"pragma: ?(?:allow|white)list[ -]secret|gitleaks:allow")


async def find_secrets(node: Node, job: AnalyzerJob) -> Analysis:
    """Report the secrets that `job.change` adds. Moving an existing secret is not reported."""
    workspace = await node.context.get_resource(open_workspace)
    findings = await asyncio.to_thread(lambda: list(_scan_change(workspace.repository, job)))
    notes = []
    if omitted := findings[_MAX_FINDINGS:]:
        notes.append(
            f"{format_count(len(omitted), 'more line')} of the change seem to contain secrets."
        )
    return report_findings(node, findings[:_MAX_FINDINGS], notes)


def _scan_change(repository: Repository, job: AnalyzerJob) -> Iterator[Finding]:
    files = compute_diff(repository, job.change.base, job.change.head)
    removed_values = {secret.value for file in files for _, secret in _scan_lines(file, "-")}
    paths = set(job.paths)
    for file in files:
        if file.path not in paths:
            continue
        secret_by_line: dict[int, Secret] = {}
        for line, secret in _scan_lines(file, "+"):
            if secret.value not in removed_values and not _is_example_secret(secret, file.path):
                secret_by_line.setdefault(line.new or 0, secret)
        if not secret_by_line:
            continue
        source = SourceFile.from_commit(repository, job.change.head, file.path)
        for line_number, secret in secret_by_line.items():
            if not _is_allowlisted(source, line_number):
                yield _build_finding(job, source, line_number, secret)


def _scan_lines(file: FileDiff, kind: str) -> Iterator[tuple[DiffLine, Secret]]:
    """Yield the secrets on the diff lines of `kind` ("+" or "-"), with their lines.

    A private key is located at its header line.
    """
    lines = [line for hunk in file.hunks for line in hunk.lines if line.kind == kind]
    text = "\n".join(line.text for line in lines)
    end_offsets = list(accumulate(len(line.text) + 1 for line in lines))
    for secret in secrets.scan_for_secrets(text):
        is_private_key = secret.kind == secrets.PRIVATE_KEY_KIND
        offset = text.rfind("-----BEGIN", 0, secret.start) if is_private_key else secret.start
        yield lines[bisect(end_offsets, offset)], secret


def _is_example_secret(secret: Secret, path: str) -> bool:
    """Return whether `secret` is probably a placeholder or test data."""
    if secret.kind in _KINDS_COMMON_IN_EXAMPLES:
        return is_test(path) or matches_patterns(_EXAMPLE_PATHS, path)
    return len(set(secret.value)) <= 8 or bool(secrets.PLACEHOLDER.search(secret.value))


def _is_allowlisted(source: SourceFile, line_number: int) -> bool:
    if _ALLOWLIST_PRAGMA.search(source.get_line(line_number)):
        return True
    return "allowlist nextline secret" in source.get_line(line_number - 1)


def _build_finding(
    job: AnalyzerJob, source: SourceFile, line_number: int, secret: Secret
) -> Finding:
    return Finding(
        lenses=(job.lens,),
        path=make_excerpt(source.path),
        start_line=line_number,
        end_line=line_number,
        severity="medium" if secret.kind == secrets.NAMED_SECRET_KIND else "high",
        title=f"A secret is committed: {secret.kind}",
        claim="Anyone who can read the repository or its history can use it. Revoke it, and read "
        "the new one from the environment or a secret store.",
        quote=make_excerpt(source.get_line(line_number), 300),
        evidence=Evidence(
            level="traced",
            kind="secret",
            reason=f"An added line matches the detector for: {secret.kind}. It was not tried.",
        ),
    )
