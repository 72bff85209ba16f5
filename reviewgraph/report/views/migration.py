"""The report of a migration: its branch, blocked modules by cause, and every module's patch."""

from collections import Counter

from reviewgraph.engine.records import Run
from reviewgraph.migrate.result import BlockedModuleGroup, Migration, ModuleResult
from reviewgraph.patches.records import CheckFailure
from reviewgraph.report import blocks as b
from reviewgraph.report.model import Report
from reviewgraph.report.units import format_tokens_and_cost
from reviewgraph.report.views.base import RunView
from reviewgraph.report.views.review import build_review_blocks, has_finding_with_min_severity
from reviewgraph.text.formatting import format_count, format_list

_STATUS_TONES: frozendict[str, b.Tone] = frozendict(
    {
        "migrated": "good",
        "unchanged": "faint",
        "blocked": "bad",
        "not started": "faint",
    }
)
MAX_DETAIL_LINES = 12
MAX_ROWS = 30


def _summarize_migration(migration: Migration) -> str:
    status_counts = Counter(_get_display_status(module) for module in migration.modules)
    modules = format_count(len(migration.modules), "module")
    if _is_plan(migration):
        return f"{modules} in the plan"
    return f"{modules}: " + ", ".join(
        f"{status_counts[name]:,} {name}" for name in _STATUS_TONES if status_counts[name]
    )


def build_migration_blocks(migration: Migration, report: Report) -> list[b.Block]:
    """Return the blocks for `migration`, which may be a plan or a step of a flow."""
    is_plan = _is_plan(migration)
    is_complete = migration.status == "complete" and not is_plan
    tone: b.Tone = "bad" if migration.is_blocked else "good" if is_complete else "plain"
    summary: list[b.InlineText] = [b.Strong(f"{_summarize_migration(migration)}.", tone)]
    if migration.skipped:
        summary.append(f" {format_count(len(migration.skipped), 'selected file')} skipped.")
    if migration.branch:
        summary += [" The result is on the branch ", b.Code(migration.branch), "."]
    if is_plan and migration.estimate:
        summary.append(
            f" Estimated cost: {format_tokens_and_cost(migration.estimate) or 'nothing'}."
        )
    blocks: list[b.Block] = [b.Paragraph(summary), *b.build_bullets(migration.notes)]
    if migration.failure:
        blocks.append(
            b.Notice([b.Strong("The combined result fails:"), " ", migration.failure.cause], "bad")
        )
        blocks += _build_failure_blocks(migration.failure, report.full)
    blocks += b.build_section(
        "Blocked",
        [
            _build_cause_card(cause, migration, report)
            for cause in _group_blocked_modules(migration)
        ],
    )
    blocks += b.build_section("Next", b.parse_prose(migration.next_step))
    blocks += _build_plan_table(migration) if is_plan else _build_modules_section(migration, report)
    blocks += b.build_section("Skipped files", _build_skipped_file_list(migration, report))
    if migration.review:
        review = build_review_blocks(migration.review, full=report.full)
        blocks += b.build_section("Review of the result", review)
    return blocks


def _build_skipped_file_list(migration: Migration, report: Report) -> list[b.Block]:
    return b.build_bullets(
        [
            f"{reason}: {format_list(paths, len(paths) if report.full else MAX_ROWS)}"
            for reason, paths in migration.skipped_by_reason.items()
        ]
    )


def _is_plan(migration: Migration) -> bool:
    has_started = any(module.rounds or module.status == "blocked" for module in migration.modules)
    return migration.head is None and not has_started


def _get_display_status(module: ModuleResult) -> str:
    return module.status if module.started or module.status == "blocked" else "not started"


def _build_plan_table(migration: Migration) -> list[b.Block]:
    rows = [
        (
            str(number),
            b.Code(module.name),
            str(len(module.paths)),
            b.join_inline(list(map(b.Code, module.needs))),
            _format_notes(module),
        )
        for number, module in enumerate(migration.modules, 1)
    ]
    return b.build_table(("Order", "Module", "Files", "Starts after", "Notes"), rows)


def _group_blocked_modules(migration: Migration) -> list[BlockedModuleGroup]:
    """Return `migration.causes`, plus one cause for every blocked module that is in none."""
    grouped = {name for cause in migration.causes for name in cause.modules}
    ungrouped = [
        module
        for module in migration.modules
        if module.status == "blocked" and module.name not in grouped
    ]
    return [
        *migration.causes,
        *(BlockedModuleGroup(cause=module.reason, modules=(module.name,)) for module in ungrouped),
    ]


def _build_cause_card(cause: BlockedModuleGroup, migration: Migration, report: Report) -> b.Card:
    names = set(cause.modules)
    blocks: list[b.Block] = [b.Paragraph(b.join_inline([b.Code(name) for name in cause.modules]))]
    example = next(
        (module for module in migration.modules if module.name in names and module.failure), None
    )
    if example and example.failure:
        if len(names) > 1:
            blocks.append(b.Paragraph(["For example, in ", b.Code(example.name), ":"], "faint"))
        blocks += _build_failure_blocks(example.failure, full=False)
        if example.base and example.head and example.base != example.head:
            command = b.Code(f"reviewgraph diff {example.base[:12]} {example.head[:12]}")
            blocks.append(b.Paragraph(["Best patch: ", command], "faint"))
    title: b.InlineText = [
        b.apply_bold(cause.cause),
        " ",
        b.Span(f"({format_count(len(names), 'module')})", tone="bad"),
    ]
    return b.Card(title, blocks, "bad")


def _build_failure_blocks(failure: CheckFailure, full: bool) -> list[b.Block]:
    rows = failure.detail.strip("\n").splitlines()
    if len(rows) > MAX_DETAIL_LINES and not full:
        rows[MAX_DETAIL_LINES // 2 : -MAX_DETAIL_LINES // 2] = ["..."]
    text = "\n".join([f"$ {failure.command}", *rows] if failure.command else rows)
    return [b.Listing(text)] if text else []


def _build_modules_section(migration: Migration, report: Report) -> list[b.Block]:
    if report.full:
        return b.build_section("Modules", _build_module_folds(migration, report))
    title = "Modules"
    modules = [module for module in migration.modules if module.status != "blocked"]
    if len(modules) > MAX_ROWS:
        title = "Modules that no test ran"
        modules = [module for module in modules if module.is_unexercised]
    rows = [
        (
            b.Code(module.name),
            _build_status_badge(module),
            str(module.rounds),
            _format_notes(module),
        )
        for module in modules
    ]
    return b.build_section(title, b.build_table(("Module", "Status", "Rounds", "Notes"), rows))


def _build_module_folds(migration: Migration, report: Report) -> list[b.Block]:
    """Return one fold per module. A long list is grouped by status, problem modules first."""
    if len(migration.modules) <= MAX_ROWS:
        return [_build_module_fold(module, report) for module in migration.modules]
    groups: dict[str, list[b.Block]] = {"blocked": [], "migrated, but not exercised": []}
    for module in migration.modules:
        is_untested = module.status == "migrated" and module.is_unexercised
        name = "migrated, but not exercised" if is_untested else _get_display_status(module)
        groups.setdefault(name, []).append(_build_module_fold(module, report))
    folds = (
        b.build_fold(b.Strong(f"{len(group):,} {name}"), group) for name, group in groups.items()
    )
    return [block for fold in folds for block in fold]


def _build_module_fold(module: ModuleResult, report: Report) -> b.Fold:
    rounds = [format_count(module.rounds, "round")] if module.rounds else []
    title: b.InlineText = [_build_status_badge(module), " ", b.Code(module.name), " "]
    blocks = b.parse_prose(module.reason)
    if module.paths != (module.name,):
        blocks.append(b.Paragraph(["Files: ", b.join_inline(list(map(b.Code, module.paths)))]))
    if module.failure:
        blocks += _build_failure_blocks(module.failure, full=True)
    patch = report.read_patch(module.base, module.head)
    blocks.append(b.Listing(patch, "diff") if patch else b.Paragraph("No patch.", "faint"))
    return b.Fold([title, b.Faint(", ".join([*rounds, *module.labels]))], blocks)


def _build_status_badge(module: ModuleResult) -> b.Span:
    return b.Badge(_get_display_status(module), _STATUS_TONES[_get_display_status(module)])


def _format_notes(module: ModuleResult) -> str:
    return "; ".join(filter(None, [*module.labels, module.reason]))


def _load_migration(run: Run) -> Migration | None:
    return None if run.result is None else Migration.model_validate(run.result)


def _build_report_body(report: Report) -> list[b.Block]:
    migration = _load_migration(report.run)
    if not migration or (report.run.status == "waiting" and not report.full):
        return []  # The pending approval question already contains the plan.
    return build_migration_blocks(migration, report)


def _is_failure(run: Run) -> bool:
    migration = _load_migration(run)
    return migration is not None and (
        migration.is_blocked
        or has_finding_with_min_severity(migration.review, run.settings.fail_on)
    )


MIGRATION_VIEW = RunView(
    label="Migration",
    build_body=_build_report_body,
    summarize_run=lambda run: (
        _summarize_migration(migration) if (migration := _load_migration(run)) else ""
    ),
    is_failure=_is_failure,
    get_review=lambda run: migration.review if (migration := _load_migration(run)) else None,
)
