"""Parse SARIF logs, and find the results that a change introduced."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from reviewgraph.git.diff import FileDiff
from reviewgraph.source.file import remove_whitespace

type _HunkId = tuple[str, int]
"""A file's path on head, and the index of a hunk in its diff."""


class SarifResult(NamedTuple):
    path: str
    start_line: int
    end_line: int
    rule: str
    level: str
    message: str


class _MatchKeys(NamedTuple):
    """A result on base matches one on head if either key is equal."""

    by_code: object
    by_hunk: object
    """None if the result's line is unchanged."""


def parse_results(log: Any, root: str) -> list[SarifResult]:
    """Return the unsuppressed results in `log` that have a location, with paths relative to `root`.

    Raises ValueError if `log` is not SARIF, or if it records a failed run with no results.
    """
    try:
        return [result for run in log["runs"] for result in _parse_run(run, root)]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("the log is not SARIF") from error


def _parse_run(run: Any, root: str) -> Iterator[SarifResult]:
    invocations = run.get("invocations", ())
    has_failed = any(invocation.get("executionSuccessful") is False for invocation in invocations)
    if has_failed and not run.get("results"):
        raise ValueError("executionSuccessful is false and there are no results")
    rules = {rule["id"]: rule for rule in run.get("tool", {}).get("driver", {}).get("rules") or ()}
    for result in run.get("results") or ():
        suppressions = result.get("suppressions") or ()
        is_suppressed = any(suppression.get("status") != "rejected" for suppression in suppressions)
        if is_suppressed or result.get("kind", "fail") != "fail" or not result.get("locations"):
            continue
        location = result["locations"][0].get("physicalLocation", {})
        region = location.get("region", {})
        start_line = max(int(region.get("startLine", 1)), 1)
        rule_id = str(result.get("ruleId") or result.get("rule", {}).get("id", ""))
        rule = rules.get(rule_id, {})
        yield SarifResult(
            path=_resolve_artifact_path(run, location.get("artifactLocation", {}), root),
            start_line=start_line,
            end_line=max(int(region.get("endLine", start_line)), start_line),
            rule=rule_id,
            level=str(result.get("level") or rule.get("defaultConfiguration", {}).get("level", "")),
            message=str(result["message"].get("text") or rule_id).replace(f"{root}/", ""),
        )


def _resolve_artifact_path(run: Any, artifact: Any, root: str) -> str:
    """Return the path of the `artifactLocation` object `artifact`, relative to `root`."""
    if "uri" not in artifact and "index" in artifact:
        artifact = run["artifacts"][artifact["index"]]["location"]
    base_uri = run.get("originalUriBaseIds", {}).get(artifact.get("uriBaseId"), {}).get("uri", "")
    path = unquote(urlsplit(urljoin(base_uri, artifact.get("uri", ""))).path)
    return posixpath.relpath(posixpath.join(root, path), root)


def find_new_results(
    base_results: Iterable[SarifResult],
    head_results: Iterable[SarifResult],
    files: Sequence[FileDiff],
    get_base_line: Callable[[SarifResult], str],
    get_head_line: Callable[[SarifResult], str],
) -> list[SarifResult]:
    """Return the `head_results` that match none of `base_results`. Matches are one-to-one.

    A base result matches if its line is unchanged, was moved, or was edited within the same hunk.
    """
    head_paths = {file.old_path: file.path for file in files}
    removing_hunks, adding_hunks = _index_hunks(files)
    base_keys = [
        _build_match_keys(
            result,
            head_paths.get(result.path, result.path),
            get_base_line(result),
            removing_hunks.get((result.path, result.start_line)),
        )
        for result in base_results
    ]
    unmatched = []
    for result in head_results:
        hunk = adding_hunks.get((result.path, result.start_line))
        unmatched.append(
            (result, _build_match_keys(result, result.path, get_head_line(result), hunk))
        )
    # Match by code first, and the remainder by hunk.
    for index in range(len(_MatchKeys._fields)):
        base_counts = Counter(keys[index] for keys in base_keys if keys[index])
        match_counts: Counter[object] = Counter()
        remaining_head = []
        for result, keys in unmatched:
            if match_counts[keys[index]] < base_counts[keys[index]]:
                match_counts[keys[index]] += 1
            else:
                remaining_head.append((result, keys))
        remaining_base = []
        for keys in base_keys:
            match_counts[keys[index]] -= 1
            if match_counts[keys[index]] < 0:
                remaining_base.append(keys)
        unmatched, base_keys = remaining_head, remaining_base
    return [result for result, _ in unmatched]


def _index_hunks(
    files: Sequence[FileDiff],
) -> tuple[dict[tuple[str, int], _HunkId], dict[tuple[str, int], _HunkId]]:
    """Return the hunk of every removed line and of every added line, by path and line number."""
    removing_hunks, adding_hunks = {}, {}
    for file in files:
        for index, hunk in enumerate(file.hunks):
            for line in hunk.lines:
                if line.kind == "-":
                    removing_hunks[file.old_path, line.old or 0] = (file.path, index)
                elif line.kind == "+":
                    adding_hunks[file.path, line.new or 0] = (file.path, index)
    return removing_hunks, adding_hunks


def _build_match_keys(
    result: SarifResult, head_path: str, line: str, hunk: _HunkId | None
) -> _MatchKeys:
    # Numbers are ignored, because messages such as "first defined on line 4" change as lines move.
    diagnostic = (result.rule, re.sub(r"\b\d+\b", "", result.message))
    code = remove_whitespace(line)
    if hunk:
        return _MatchKeys(by_code=(diagnostic, code), by_hunk=(diagnostic, hunk))
    return _MatchKeys(by_code=(diagnostic, code, head_path), by_hunk=None)
