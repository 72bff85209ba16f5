from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import create_run
from reviewgraph.git.repository import Repository
from reviewgraph.records import Edit, NewFile, Record
from reviewgraph.review.records import Change, Evidence, Finding, Fix, Repro, Review, Workload
from reviewgraph.settings import Settings
from tests.migrate.scripts import (
    build_script,
    create_project,
    get_attempt_number,
    is_editor_request,
    is_gate_request,
    make_source,
    write_and_submit,
)
from tests.model_server import make_tool_call
from tests.review.sample_project import (
    make_edits,
    make_model_script,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

OUTPUT_OPTIONS = ("--no-review", "--format", "json")


def make_finding(path, title, repro_path, assertion, kind="fault", fix=None, mutant=()):
    """Return a reproduced finding in `path`, whose repro evaluates `assertion`."""
    files = (NewFile(path=repro_path, content=f"import a, b\n\nassert {assertion}\n"),)
    repro = Repro(files=files, command=f"python {repro_path}", expect="AssertionError")
    return Finding(
        lenses=("correctness",),
        path=path,
        start_line=2,
        end_line=2,
        severity="high",
        title=title,
        claim="It is wrong.",
        evidence=Evidence(level="reproduced", kind=kind, repro=repro, mutant=mutant),
        fix=fix and Fix(tested=True, edits=(fix,), patch=""),
    )


def save_review(repo, *findings, status="complete"):
    """Store a review of the working tree of `repo` that reports `findings`."""
    repository = Repository.from_checkout(repo.path)
    change = Change(
        base=repository.resolve_commit("HEAD"), head=repository.create_snapshot(), title="change"
    )
    review = Review(change=change, model="any", findings=findings, status=status)
    run = create_run("review", "change", repository.identity, Settings(test="true"), Record())
    journal = Journal(repository.state_dir)
    journal.save_run(run.model_copy(update={"result": review.model_dump(mode="json")}))
    journal.close()


def test_fixes_on_uncommitted_work_must_pass_their_repros(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source(), "b.py": make_source()})
    repo.write_files({"a.py": make_source(2), "b.py": make_source(2) + "\n\nLIMIT = 5\n"})
    mutant = (Edit(path="b.py", old="LIMIT = 5", new="LIMIT = 6"),)
    save_review(
        repo,
        make_finding("a.py", "No fix", "repro_a.py", "a.value() == 1"),
        make_finding(
            "b.py", "A fix", "repro_b.py", "b.value() == 1", fix=Edit(path="b.py", old="2", new="1")
        ),
        make_finding(
            "b.py", "Gap", "test_limit.py", "b.LIMIT == 5", kind="test-gap", mutant=mutant
        ),
    )

    def respond_as_editor(request):
        if get_attempt_number(request) == 1:  # The editor's change to the repro must be ignored.
            return [
                make_tool_call("write", path="repro_a.py", content=""),
                *write_and_submit("a.py", make_source(3)),
            ]
        assert "the repro still fails" in request.task
        return write_and_submit("a.py", make_source(1))

    model.script = build_script(respond_as_editor)
    result = cli(repo.path, "fix", *OUTPUT_OPTIONS, env=model.env)

    assert result.code == 0, result.out
    assert (
        sum(map(is_editor_request, model.requests)),
        sum(map(is_gate_request, model.requests)),
    ) == (2, 6)
    branch = result.json["branch"]
    assert repo.run_git("log", "--format=%an: %s", f"main..{branch}").endswith(
        "Test: Uncommitted work"
    )
    assert repo.run_git("diff", "--name-only", "main", branch).split() == ["b.py", "test_limit.py"]
    assert (repo.path / "a.py").read_text() == make_source(2)


def test_goal_is_retried_until_its_check_passes_without_editing_tests(tmp_path, cli, model):
    repo = create_project(
        tmp_path, {"a.py": make_source(), "test_a.py": "import a\nassert a.value() == 3\n"}
    )

    def respond_as_editor(request):
        assert "AssertionError" in request.task
        return (
            write_and_submit("test_a.py", "")
            if get_attempt_number(request) == 2
            else write_and_submit("a.py", make_source(3))
        )

    model.script = build_script(respond_as_editor)
    command = (
        "fix",
        "--goal",
        "Give 3",
        "--check",
        "python test_a.py",
        "--test",
        "true",
        *OUTPUT_OPTIONS,
    )
    result = cli(repo.path, *command, env=model.env)

    assert (result.code, result.json["modules"][0]["rounds"]) == (0, 2)
    assert repo.run_git("diff", "--name-only", "main", result.json["branch"]) == "a.py"

    repo.run_git("merge", "-q", result.json["branch"])
    model.requests.clear()
    rerun = cli(repo.path, *command, env=model.env)
    assert (rerun.code, rerun.json["branch"], model.requests) == (0, None, [])


def test_conflicting_fix_is_reworked_on_top_of_the_other(tmp_path, cli, model):
    repo = create_project(
        tmp_path, {"a.py": "from c import *\n", "b.py": "from c import *\n", "c.py": "X = ''\n"}
    )
    save_review(
        repo,
        make_finding(
            "a.py", "A", "ra.py", "'a' in a.X", fix=Edit(path="c.py", old="''", new="'a'")
        ),
        make_finding(
            "b.py", "B", "rb.py", "'b' in b.X", fix=Edit(path="c.py", old="''", new="'b'")
        ),
    )
    model.script = build_script(lambda request: write_and_submit("c.py", "X = 'ab'\n"))
    result = cli(repo.path, "fix", *OUTPUT_OPTIONS, env=model.env)

    assert (result.code, sum(map(is_editor_request, model.requests))) == (0, 1)
    assert repo.run_git("show", f"{result.json['branch']}:c.py") == "X = 'ab'"


def test_finding_from_the_review_command_is_fixed_without_a_test_suite(tmp_path, cli, model):
    repo = make_shop_repo(tmp_path)
    model.script = make_model_script(make_verdict_reply(repro=make_repro(), fix=make_edits()))
    assert cli(repo.path, "review", "--lens", "correctness", env=model.env).code == 0

    model.script = build_script()
    result = cli(repo.path, "fix", *OUTPUT_OPTIONS, env=model.env)

    assert result.code == 0, result.err
    assert result.json["notes"][0].startswith("The baseline has no tests.")
    assert repo.run_git("diff", "main", result.json["branch"]) == ""


def test_slowdown_fix_is_retried_until_the_workload_is_fast(tmp_path, cli, model):
    fast = "def total(n):\n    return sum(1 for _ in range(n))\n"
    slow = "def total(n):\n    return sum(1 for k in range(n) for _ in range(k))\n"
    repo = create_project(tmp_path, {"a.py": fast})
    repo.write_files({"a.py": slow})
    command = """python -c 'import a; print("work:", a.total({size}))'"""
    workload = Workload(files=(), command=command, sizes=(100, 400))
    evidence = Evidence(level="reproduced", kind="slowdown", workload=workload)
    save_review(
        repo, make_finding("a.py", "Slow", "", "").model_copy(update={"evidence": evidence})
    )
    model.script = build_script(
        lambda request: write_and_submit(
            "a.py", fast if "slowdown is still there" in request.task else f"\n{slow}"
        )
    )

    result = cli(repo.path, "fix", *OUTPUT_OPTIONS, env=model.env)

    assert (result.code, result.json["modules"][0]["rounds"]) == (0, 2), result.out


def test_fix_exits_3_if_the_review_is_incomplete(tmp_path, cli):
    repo = create_project(tmp_path, {"a.py": make_source(2), "b.py": ""})
    edit = Edit(path="a.py", old="2", new="1")
    save_review(
        repo, make_finding("a.py", "A", "r.py", "a.value() == 1", fix=edit), status="incomplete"
    )

    result = cli(repo.path, "fix", *OUTPUT_OPTIONS)

    assert (result.code, result.json["modules"][0]["status"]) == (3, "migrated")
    assert "is incomplete" in " ".join(result.json["notes"])
