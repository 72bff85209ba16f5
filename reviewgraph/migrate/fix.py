"""Build the request for `fix`: a migration whose modules are a review's findings, or one goal."""

from collections.abc import Sequence

from reviewgraph.engine.records import Run
from reviewgraph.errors import UsageError
from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import add_files, apply_edits
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import (
    filter_checkout_runs,
    is_review_of_checkout,
    read_checkout_state,
)
from reviewgraph.migrate.request import (
    AgentGrants,
    MigrationRequest,
    Module,
    build_request,
    require_editor,
)
from reviewgraph.migrate.selection import select_files
from reviewgraph.migrate.spec import Spec, read_spec
from reviewgraph.patches.records import Patch
from reviewgraph.paths import is_runner_setting, is_test
from reviewgraph.records import Commit
from reviewgraph.review.records import Finding, Review
from reviewgraph.settings import Settings
from reviewgraph.text.formatting import format_one_line
from reviewgraph.text.templates import render_prompt

DEFAULT_GOAL_ROUNDS = 5


def build_goal_request(
    repository: Repository,
    settings: Settings,
    goal: str,
    flags: dict[str, object],
    grants: AgentGrants,
) -> MigrationRequest:
    """Build a request with one module, which is edited until the checks in `flags` pass.

    Without `--paths`, the editor may change any file except tests and runner settings.
    """
    spec = read_spec(goal, None, flags, rounds=DEFAULT_GOAL_ROUNDS)
    base, notes = repository.create_snapshot_with_notes()
    request = _build_fix_request(repository, settings, spec, base, grants)
    require_editor(request, "--agent")
    paths = tuple(select_files(repository, base, request.spec).paths) if spec.paths else ()
    module = Module(
        name="the goal",
        paths=paths,
        writable=() if paths else None,
        hint="\n".join(spec.hints.values()),
        # The empty patch is checked first: the editor receives its failure, or does not run.
        initial_patch=Patch(base=base, head=base),
    )
    return request.model_copy(update={"modules": (module,), "notes": (*request.notes, *notes)})


def build_findings_request(
    repository: Repository,
    settings: Settings,
    run: Run,
    fingerprint_prefixes: Sequence[str],
    flags: dict[str, object],
    grants: AgentGrants,
) -> MigrationRequest:
    """Build a request with one module for each finding of the review `run`.

    If `fingerprint_prefixes` is not empty, only the matching findings are included.
    """
    if run.result is None:
        raise UsageError(format_incomplete_review_notice(run))
    review = Review.model_validate(run.result)
    spec = read_spec("Fix what the review found", None, flags, reviewers=2)
    base = _resolve_reviewed_commit(repository, review.change.head)
    request = _build_fix_request(repository, settings, spec, base, grants)
    findings = _filter_findings(review.findings, fingerprint_prefixes)
    # Deleting a secret would hide the finding, but the secret would stay valid and in the history.
    secrets = [finding for finding in findings if finding.evidence.kind == "secret"]
    notes = [
        f"The secret at {secret.location} is not fixed. Revoke it manually." for secret in secrets
    ]
    notes += filter(None, (format_incomplete_review_notice(run), *review.change.notes))
    head = repository.resolve_commit("HEAD")
    if head not in (base, request.snapshot_parent):
        notes.append(
            f"Review {run.id} is of commit {base[:12]}, and HEAD is {head[:12]}. Fixes start "
            "from the reviewed commit. Run `reviewgraph review` to check HEAD."
        )
    if review.unverified:
        notes.append(f"Unverified findings are not fixed, and there are {len(review.unverified)}.")
    fixable = [finding for finding in findings if finding not in secrets]
    modules = _build_modules(repository, request, fixable, review.change.base)
    return request.model_copy(update={"modules": modules, "notes": (*request.notes, *notes)})


def select_review(repository: Repository, runs: Sequence[Run]) -> Run:
    """Return this checkout's latest review among `runs`, which are sorted newest first.

    A review of the checked-out code that has findings takes precedence over later reviews of other
    code, such as a pull request. If the checkout has no review, return the latest review in `runs`.
    """
    reviews = [run for run in runs if run.kind == "review"]
    if not reviews:
        raise UsageError(
            "There is no review to fix. Run `reviewgraph review` first, or use --goal and --check."
        )
    checkout = read_checkout_state(repository)
    current = next(
        (run for run in reviews if is_review_of_checkout(run, checkout, repository)), None
    )
    if current and isinstance(current.result, dict) and current.result.get("findings"):
        return current
    return next(filter_checkout_runs(reviews, repository), reviews[0])


def format_incomplete_review_notice(run: Run) -> str:
    """Return a notice if the review `run` did not finish, or else an empty string."""
    if isinstance(run.result, dict) and run.result.get("status") == "complete":
        return ""
    return (
        f"Review {run.id} is incomplete, so the change may have bugs that it did not report. "
        f"Run `reviewgraph resume {run.id}`, then `reviewgraph fix`."
    )


def inherit_review_settings(review: Run, settings: Settings) -> Settings:
    """Return `settings` with the `test` and `setup` commands of `review` as defaults.

    `setup_commit` is always inherited, so that setup trusts no more code than the review did.
    """
    unset = [name for name in ("test", "setup") if getattr(settings, name) is None]
    return settings.model_copy(
        update={name: getattr(review.settings, name) for name in (*unset, "setup_commit")}
    )


def _build_fix_request(
    repository: Repository, settings: Settings, spec: Spec, base: Commit, grants: AgentGrants
) -> MigrationRequest:
    request = build_request(repository, settings, spec, base, grants)
    note = "The result starts from your uncommitted work, which is the branch's first commit."
    notes = (note,) if request.snapshot_parent else ()
    return request.model_copy(update={"approval": None, "notes": notes})


def _resolve_reviewed_commit(repository: Repository, reviewed: Commit) -> Commit:
    """Return `reviewed`, or HEAD if it has the same tree, as when a snapshot was committed."""
    if not repository.has_commit(reviewed):
        raise UsageError(
            f"The reviewed commit {reviewed[:12]} no longer exists. Run `reviewgraph review` again."
        )
    head = repository.resolve_commit("HEAD")
    return head if repository.get_tree_id(head) == repository.get_tree_id(reviewed) else reviewed


def _filter_findings(findings: Sequence[Finding], prefixes: Sequence[str]) -> list[Finding]:
    """Return the `findings` that match a fingerprint prefix, or all if `prefixes` is empty."""
    for prefix in prefixes:
        if not any(finding.fingerprint.startswith(prefix) for finding in findings):
            raise UsageError(f"No finding has the fingerprint {prefix!r}. See `reviewgraph show`.")
    if not prefixes:
        return list(findings)
    return [finding for finding in findings if finding.fingerprint.startswith(tuple(prefixes))]


def _build_modules(
    repository: Repository,
    request: MigrationRequest,
    findings: Sequence[Finding],
    good_commit: Commit,
) -> tuple[Module, ...]:
    modules: dict[str, Module] = {}
    last_module_by_path: dict[str, str] = {}
    for finding in findings:
        name = f"{format_one_line(finding.title, 70)} ({finding.location})"
        if name in modules:
            name += f" {finding.fingerprint[:8]}"
        evidence = finding.evidence.model_copy(update={"trials": ()})
        needs: tuple[str, ...] = ()
        if evidence.kind == "test-gap":
            test_files = evidence.repro.files if evidence.repro else ()
            paths = tuple(file.path for file in test_files if not is_runner_setting(file.path))
        else:
            paths = (finding.path,)
            # Findings in the same file are fixed sequentially, so that the fixes do not conflict.
            if finding.path in last_module_by_path:
                needs = (last_module_by_path[finding.path],)
            if not is_test(finding.path):
                last_module_by_path[finding.path] = name
        hints = request.spec.collect_hints([finding.path])
        modules[name] = Module(
            name=name,
            paths=paths,
            writable=None,
            needs=needs,
            hint=render_prompt("migrate/finding", finding=finding, hints=hints),
            evidence=evidence,
            good_commit=good_commit,
            initial_patch=_build_suggested_patch(repository, request.base, finding),
        )
    return tuple(modules.values())


def _build_suggested_patch(repository: Repository, base: Commit, finding: Finding) -> Patch | None:
    """Return the fix or the missing test that the review suggested, if it applies to `base`."""
    evidence = finding.evidence
    try:
        if evidence.kind == "test-gap" and evidence.repro:
            return Patch(base=base, head=add_files(repository, base, evidence.repro.files))
        if finding.fix:
            return Patch(base=base, head=apply_edits(repository, base, finding.fix.edits))
    except EditError:
        pass
    return None
