"""Migrations and flows, whose questions `on_approval` answers."""

import pytest

from reviewgraph import Decision, approve_run, migrate_modules, run_flow
from tests.migrate.scripts import build_script, create_project, make_source

MIGRATION_FILE = "task: Remove the marker\npaths: ['*.py']\ndone: '! grep legacy {paths}'\n"
FLOW_FILE = (
    "inputs:\n  count: {default: 1}\nsteps:\n  confirm: {approval: 'Use {{ inputs.count }}?'}\n"
)


@pytest.fixture
def repo(tmp_path, model):
    model.script = build_script()
    return create_project(
        tmp_path, {"a.py": make_source(), "job.yml": MIGRATION_FILE, "flow.yml": FLOW_FILE}
    )


def test_rejected_plan_creates_no_branch_and_calls_no_model(repo, model):
    questions = []

    def reject_plan(question):
        questions.append(question.name)
        return Decision(approved=False, reason="Too early")

    run = migrate_modules(
        "Remove the marker",
        repository=repo.path,
        paths=["*.py"],
        test="true",
        on_approval=reject_plan,
    )
    assert (questions, run.status, run.branch, model.requests) == (["plan"], "complete", None, [])
    assert "(Too early)" in run.render_report("markdown", full=True)


def test_migration_without_a_callback_waits_for_approve_run(repo):
    waiting = migrate_modules("job.yml", repository=repo.path, test="true", review=False)
    assert (waiting.status, waiting.exit_code, waiting.question.name) == ("waiting", 4, "plan")
    run = approve_run(waiting.id, repository=repo.path)
    assert [(module.paths, module.status) for module in run.modules] == [(("a.py",), "migrated")]
    assert "legacy" not in repo.run_git("show", f"{run.branch}:a.py")


def test_flow_accepts_typed_inputs_and_a_coroutine_callback(repo):
    async def approve_if_count_is_three(question):
        return "Use 3?" in question.text

    run = run_flow(
        "flow.yml", repository=repo.path, inputs={"count": 3}, on_approval=approve_if_count_is_three
    )
    assert (run.result.inputs, run.result.steps[0].status) == ({"count": 3}, "passed")


def test_callback_that_returns_text_raises_type_error(repo):
    with pytest.raises(TypeError, match="`on_approval` must return"):
        run_flow("flow.yml", repository=repo.path, on_approval=lambda _: "no")
