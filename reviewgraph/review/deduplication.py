"""The last step of a review: merge duplicate findings, rank them, and assign fingerprints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.role import AgentLimits, Role
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.node import Node
from reviewgraph.errors import ReviewgraphError
from reviewgraph.records import SEVERITIES, Record, compute_digest
from reviewgraph.review.answers import Groups
from reviewgraph.review.context import ChangeContext, load_change_context
from reviewgraph.review.evidence.case import VerificationTarget
from reviewgraph.review.evidence.recheck import recheck_evidence
from reviewgraph.review.ranking import rank_findings, sort_by_evidence
from reviewgraph.review.records import Change, Finding, is_test_gap
from reviewgraph.review.similarity import (
    has_conflicting_evidence,
    has_overlap,
    is_certain_duplicate,
)
from reviewgraph.source.file import remove_whitespace
from reviewgraph.text.templates import render_prompt
from reviewgraph.workspace.workspace import Workspace, open_workspace

MAX_COMPARED_FINDINGS = 60


class FindingSet(Record):
    """All findings and notes of a review: the input and the result of `deduplicate_findings`."""

    change: Change
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]


async def deduplicate_findings(node: Node, finding_set: FindingSet) -> FindingSet:
    """Merge the findings that have one cause, and return them ranked and fingerprinted.

    Merging has three passes: certain duplicates, failing tests that another finding's fix repairs,
    and the groups that a model proposes.
    """
    workspace = await node.context.get_resource(open_workspace)
    context = await load_change_context(node.context, finding_set.change)
    retained = merge_duplicates(f for f in finding_set.findings if not f.is_dropped)
    dropped = merge_duplicates(f for f in finding_set.findings if f.is_dropped)
    retained = await _merge_failing_tests_by_fix(workspace, context, rank_findings(retained))
    if node.settings.has_model:
        retained = await _merge_model_groups(node, workspace, context, retained)
    notes = list(dict.fromkeys(finding_set.notes))
    if (error := await workspace.get_unavailable_reason()) and not any(
        error in note for note in notes
    ):
        notes.insert(0, error)
    findings = _assign_fingerprints(context, [*rank_findings(retained), *rank_findings(dropped)])
    node.set_note(f"{len(retained)} retained, {len(dropped)} dropped")
    return FindingSet(change=finding_set.change, findings=findings, notes=tuple(notes))


def merge_duplicates(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the `findings` that are certain duplicates."""
    groups_by_path: dict[str, list[list[Finding]]] = defaultdict(list)
    for finding in sort_by_evidence(findings):
        groups = groups_by_path[finding.path]
        for group in groups:
            if is_certain_duplicate(group[0], finding):
                group.append(finding)
                break
        else:
            groups.append([finding])
    return [_merge_group(group) for groups in groups_by_path.values() for group in groups]


def _merge_group(group: Sequence[Finding]) -> Finding:
    """Return the finding with the strongest evidence, with the others' lenses and titles added."""
    best, *others = sort_by_evidence(group)
    # A traced finding retains its severity when a less severe duplicate has stronger evidence.
    severities = [
        finding.severity
        for finding in group
        if finding.is_confirmed or finding.evidence.level == best.evidence.level
    ]
    titles = [f"{other.location}: {other.title}" for other in others if other.title != best.title]
    titles += [title for finding in group for title in finding.also]
    return best.model_copy(
        update={
            "lenses": tuple(sorted({lens for finding in group for lens in finding.lenses})),
            "severity": min(severities, key=SEVERITIES.index),
            "also": tuple(dict.fromkeys(titles)),
        }
    )


async def _merge_failing_tests_by_fix(
    workspace: Workspace, context: ChangeContext, findings: list[Finding]
) -> list[Finding]:
    """Merge each failing project test into the finding whose tested fix makes it pass."""
    symptoms = [
        finding
        for finding in findings
        if finding.evidence.repro and not finding.evidence.repro.files and not finding.fix
    ]
    for symptom in symptoms:
        target = VerificationTarget(workspace, context, symptom)
        for index, cause in enumerate(findings):
            may_fix = cause.has_tested_fix and not is_test_gap(cause) and cause.path == symptom.path
            if may_fix and await _is_fixed_by(target, cause):
                findings[index] = _merge_group([cause, symptom])
                findings.remove(symptom)
                break
    return findings


async def _merge_model_groups(
    node: Node, workspace: Workspace, context: ChangeContext, findings: list[Finding]
) -> list[Finding]:
    """Ask a model which findings have one cause, and merge the groups that evidence supports.

    This makes one model call, only if findings share a file. If the call fails, nothing is merged.
    """
    compared = _select_findings_to_compare(findings)
    if not any(finding.is_confirmed for finding in compared):
        return findings
    task = AgentTask(
        role=Role(
            name="fan-in",
            model=node.settings.effective_verifier_model,
            tools=(),
            limits=AgentLimits(turns=1),
        ),
        instructions=render_prompt("review/merge"),
        task=render_prompt("review/findings", findings=compared),
        commit=context.change.head,
    )
    answer = Groups(groups=())
    with suppress(ReviewgraphError):
        async with open_conversation(node, task, Groups) as conversation:
            answer = await conversation.request_answer()
    ungrouped = dict(enumerate(compared, 1))
    merged: list[Finding] = []
    for numbers in answer.groups:
        group = [ungrouped.pop(number) for number in numbers if number in ungrouped]
        merged += map(_merge_group, await _split_group(workspace, context, group))
    not_compared = [finding for finding in findings if finding not in compared]
    return [*not_compared, *ungrouped.values(), *merged]


def _select_findings_to_compare(findings: list[Finding]) -> list[Finding]:
    """Return the findings, other than test gaps, that share a file with another one."""
    bugs = [finding for finding in findings if not is_test_gap(finding)]
    path_counts = Counter(path for bug in bugs for path in _get_affected_paths(bug))
    related = [
        bug for bug in bugs if any(path_counts[path] > 1 for path in _get_affected_paths(bug))
    ]
    return related[:MAX_COMPARED_FINDINGS]


def _get_affected_paths(finding: Finding) -> set[str]:
    edits = finding.fix.edits if finding.fix else ()
    return {finding.path, *(edit.path for edit in edits)}


async def _split_group(
    workspace: Workspace, context: ChangeContext, group: list[Finding]
) -> list[list[Finding]]:
    """Split a `group` that the model proposed into the subgroups that the evidence supports."""
    subgroups: list[list[Finding]] = []
    for finding in group:
        for subgroup in subgroups:
            if await _has_same_cause(workspace, context, subgroup[0], finding):
                subgroup.append(finding)
                break
        else:
            subgroups.append([finding])
    return subgroups


async def _has_same_cause(
    workspace: Workspace, context: ChangeContext, a: Finding, b: Finding
) -> bool:
    """Return whether each finding's tested fix makes the other's repro pass.

    If there is no such pair to run, the findings must overlap and have no conflicting evidence.
    """
    pairs = [
        (symptom, cause)
        for symptom, cause in ((a, b), (b, a))
        if symptom.evidence.level == "reproduced" and symptom.evidence.repro
        if cause.has_tested_fix
    ]
    if not pairs:
        return has_overlap(a, b) and not has_conflicting_evidence(a, b)
    for symptom, cause in pairs:
        if not await _is_fixed_by(VerificationTarget(workspace, context, symptom), cause):
            return False
    return True


async def _is_fixed_by(symptom: VerificationTarget, cause: Finding) -> bool:
    """Return whether the repro and the tests of `symptom` pass with the fix of `cause`."""
    assert cause.fix
    workspace, evidence = symptom.workspace, symptom.finding.evidence
    fixed = await symptom.apply_edits(cause.fix.edits)
    if await recheck_evidence(workspace, fixed, evidence) != "passes":
        return False
    failing_tests = (await workspace.run_tests(fixed)).failing if evidence.tests else ()
    return set(evidence.tests).isdisjoint(map(str, failing_tests))


def _assign_fingerprints(context: ChangeContext, findings: list[Finding]) -> tuple[Finding, ...]:
    """Return `findings` with fingerprints that do not depend on wording or line numbers.

    A fingerprint is a digest of the path, the enclosing definition, and the text of the finding's
    first changed line. A counter distinguishes findings for which those are equal.
    """
    key_counts: Counter[str] = Counter()
    result = []
    for finding in findings:
        source = context.get_source(finding.path, finding.side)
        changed_numbers = (
            number
            for number in finding.line_numbers
            if number in source.changed_lines and source.get_text(number, number).strip()
        )
        number = next(changed_numbers, finding.start_line)
        code = remove_whitespace(source.get_text(number, number))
        key = compute_digest(finding.path, is_test_gap(finding), source.find_scope(number), code)
        key_counts[key] += 1
        result.append(
            finding.model_copy(update={"fingerprint": compute_digest(key, key_counts[key])[:16]})
        )
    return tuple(result)
