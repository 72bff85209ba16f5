"""Interpreter selection, import paths, dependency mounts, the bytecode cache and `setup`."""

import asyncio
import http.server
import os
import py_compile
import threading

import pytest

from reviewgraph.api.diagnostics import check_workspace
from reviewgraph.workspace.workspace import Workspace
from tests.repos import Repo, make_change
from tests.workspaces import make_venv, run_command, run_in_workspace

EDITABLE_FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {{'pkg': '{}'}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""
REPRO = """
import importlib.util, pkg
print(pkg.WHERE, bool(importlib.util.find_spec("pkg.deleted")))
"""


@pytest.mark.parametrize("confined", [True, False], ids=["sandbox", "no-sandbox"])
@pytest.mark.parametrize(
    ("layout", "install"),
    [("src", "none"), (".", "release"), ("src", "release"), ("code", "pth"), ("code", "finder")],
)
def test_worktree_code_is_imported_instead_of_installed_copy(tmp_path, layout, install, confined):
    package = f"{layout}/pkg"
    old = {f"{package}/__init__.py": "WHERE = 'checkout'", f"{package}/deleted.py": ""}
    new = {f"{package}/__init__.py": "WHERE = 'worktree'", f"{package}/deleted.py": None}
    repo = make_change(tmp_path, old | {"repro.py": REPRO, "tests/x/repro.py": REPRO}, new)
    repo.run_git("checkout", "-q", "main")
    site = make_venv(tmp_path / ".venv")
    if install == "release":
        (site / "pkg").mkdir()
        (site / "pkg/__init__.py").write_text("WHERE = 'release'")
    elif install == "pth":
        (site / "pkg.pth").write_text(f"{tmp_path / layout}\n")
    elif install == "finder":
        (site / "__editable___pkg_finder.py").write_text(EDITABLE_FINDER.format(tmp_path / package))
        (site / "pkg.pth").write_text("import __editable___pkg_finder\n")
    head = repo.run_git("rev-parse", "change")
    command = "python repro.py; python3 tests/x/repro.py; PYTHONPATH=other python repro.py"

    async def run_on_head(workspace: Workspace):
        return await workspace.run_command(head, command, trace=True, keep_changes=True)

    execution = run_in_workspace(repo, run_on_head, sandbox=confined)
    assert execution.output == "worktree False\n" * 3
    assert execution.executed_files == {
        "repro.py",
        "tests/x/repro.py",
        os.path.normpath(f"{package}/__init__.py"),
    }
    assert execution.commit == head


def test_checkout_venv_takes_precedence_over_active_environment(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "repo")
    repo.create_commit("Start", {".gitignore": "venv/\n"})
    command = "python -c 'import sys; print(sys.prefix)'"
    for name in ("on-path", "active", "repo/venv"):
        make_venv(tmp_path / name)
        if name == "on-path":
            monkeypatch.delenv("VIRTUAL_ENV")
            monkeypatch.delenv("CONDA_PREFIX", raising=False)
            monkeypatch.setenv("PATH", str(tmp_path / name / "bin"), prepend=":")
        else:
            monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
        assert run_command(repo, command).output == f"{tmp_path / name}\n"


def test_committed_code_is_not_executed_on_host(tmp_path, monkeypatch):
    repo, marker = Repo(tmp_path / "repo"), tmp_path / "ran"
    repo.write_files({".venv/bin/python": f"#!/bin/sh\ntouch {marker}\n"})
    (repo.path / ".venv/bin/python").chmod(0o755)
    repo.create_commit("Start", {"sitecustomize.py": f"open({str(marker)!r}, 'w')"})
    (make_venv(tmp_path / "active") / "project.pth").write_text(f"{repo.path}\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert run_command(repo, "python -c pass").ok
    assert not marker.exists()


def test_only_ignored_dependencies_and_build_outputs_are_mounted(tmp_path):
    repo = Repo(tmp_path)
    ignored = ["pkg/_version.py", "pkg/fast.so", "web/node_modules/a/a.js", "pkg/local_settings.py"]
    head = repo.create_commit("Start", {"pkg/__init__.py": "", "web/main.js": ""})
    repo.write_files({".gitignore": "*.so\nnode_modules\n_version.py\nlocal_settings.py\n"})
    repo.write_files({name: f"{name}\n" for name in ignored} | {"version.py": "uncommitted\n"})
    command = f"exec 2>&-; cat {' '.join(ignored)} version.py; touch web/node_modules/written"
    execution = run_command(repo, command, keep_changes=True)
    assert execution.output.split() == ignored[:3]
    assert not execution.ok
    assert execution.commit == head


@pytest.mark.parametrize("confined", [True, False], ids=["sandbox", "no-sandbox"])
def test_node_modules_symlinks_resolve_to_worktree_and_vite_can_write(tmp_path, confined):
    repo = Repo(tmp_path)
    repo.create_commit(
        "Start", {".gitignore": "node_modules\n", "packages/a/index.js": "committed\n"}
    )
    repo.write_files({"node_modules/vite/index.js": "vite\n", "packages/a/index.js": "checkout\n"})
    (tmp_path / "node_modules/@own").mkdir()
    (tmp_path / "node_modules/@own/a").symlink_to("../../packages/a")
    command = "cd node_modules; mkdir .vite-temp; cat vite/index.js @own/a/index.js"
    assert run_command(repo, command, {"sandbox": confined}).output == "vite\ncommitted\n"
    assert not (tmp_path / "node_modules/.vite-temp").exists()


def test_tool_can_create_cache_in_node_modules(tmp_path):
    repo = Repo(tmp_path)
    repo.create_commit("Start", {".gitignore": "node_modules\n"})
    repo.write_files({"node_modules/nyc/index.js": ""})
    assert run_command(repo, "mkdir node_modules/.cache && ! touch node_modules/nyc/new").ok
    assert not (tmp_path / "node_modules/.cache").exists()


def test_readable_checkout_directory_does_not_shadow_committed_files(tmp_path):
    repo = Repo(tmp_path)
    head = repo.create_commit("Start", {"lib/code": "committed\n"})
    repo.write_files({"lib/code": "checkout\n", "tool": "mounted\n"})
    execution = run_command(
        repo, "cat lib/code tool", readable=[tmp_path / "lib", tmp_path / "tool"], keep_changes=True
    )
    assert (execution.output, execution.commit) == ("committed\nmounted\n", head)


def test_committed_symlink_cannot_redirect_dependency_mount(tmp_path):
    repo = Repo(tmp_path / "repo")
    (tmp_path / "outside").mkdir()
    (repo.path / "pkg").symlink_to(tmp_path / "outside")
    symlink_commit = repo.create_commit("Link", {".gitignore": "_version.py\n"})
    repo.create_commit("Directory", {"pkg": None, "pkg/__init__.py": "", "pkg/_version.py": ""})
    before = (tmp_path / "outside").stat().st_mtime_ns

    async def run_on_symlink_commit(workspace: Workspace):
        return await workspace.run_command(symlink_commit, "true")

    assert run_in_workspace(repo, run_on_symlink_commit).ok
    assert (tmp_path / "outside").stat().st_mtime_ns == before


def test_bytecode_is_never_stale(tmp_path):
    repo = Repo(tmp_path)
    repo.write_files({"m.py": "print(0)"})
    py_compile.compile(
        tmp_path / "m.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    repo.create_commit("Start", {"m.py": "print(1)"})
    import_twice = "python -c 'import m'; echo 'print(2)' >m.py; python -c 'import m'"
    assert run_command(repo, import_twice).output == "1\n2\n"


def test_project_bytecode_is_cached_by_content_unless_compilation_warns(tmp_path):
    repo = Repo(tmp_path)
    padding = "#" * 100_000
    head = repo.create_commit("Start", {"m.py": f"VALUE = 1 {padding}", "odd.py": "ODD = 1 is 1"})
    edited = repo.create_commit("Edit", {"m.py": f"VALUE = 2 {padding}"})
    script = """if 1:
        import sys
        compiled = []
        sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details))
        import odd, m
        print(m.VALUE, *(path.rpartition("/")[2] for _, path in compiled if "/" in path))
    """

    async def check_cache(workspace: Workspace):
        async def list_compiled_files(commit):
            return (
                await workspace.run_command(commit, "python - 2>/dev/null", stdin=script)
            ).output

        assert [await list_compiled_files(head) for _ in range(2)] == ["1 odd.py m.py\n"] * 2
        async with asyncio.timeout(50):
            while (output := await list_compiled_files(head)) == "1 odd.py m.py\n":
                await asyncio.sleep(0.1)
        assert output == "1 odd.py\n"
        assert await list_compiled_files(edited) == "2 odd.py m.py\n"

    run_in_workspace(repo, check_cache)


def test_installed_files_are_compiled_once(tmp_path):
    repo = Repo(tmp_path)
    head = repo.create_commit("Start", {".gitignore": ".venv\n"})
    site = make_venv(tmp_path / ".venv")
    for number in range(25):
        (site / f"m{number}.py").write_text("VALUE = 1")
    script = """if 1:
        import sys
        compiled = []
        sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details))
        print(sum(__import__(f"m{number}").VALUE for number in range(25)), len(compiled))
    """

    async def check_cache(workspace: Workspace):
        assert (await workspace.run_command(head, "python -", stdin=script)).output == "25 25\n"
        async with asyncio.timeout(50):
            while len(list(tmp_path.glob(".git/reviewgraph/caches/bytecode/" + "?" * 16))) < 25:
                await asyncio.sleep(0.02)
        (site / "m0.py").write_text("VALUE = 2")
        assert (await workspace.run_command(head, "python -", stdin=script)).output == "26 1\n"

    run_in_workspace(repo, check_cache)


def test_setup_runs_once_per_lock_file_on_trusted_commit(tmp_path, monkeypatch):
    requested_paths = []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("NPM_TOKEN", "canary")
    monkeypatch.setenv("PIP_INDEX_URL", "http://user:canary@127.0.0.1/simple")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/file").write_text("canary")
    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        script = f"""
            fetch='import sys, urllib.request as r; r.urlopen(sys.argv[1])'
            python -c "$fetch" http://127.0.0.1:{server.server_port}/$(cat yarn.lock)
            mkdir node_modules; env >node_modules/seen; ln -s {tmp_path}/secret vendor
        """
        files = {"install.sh": script, "yarn.lock": "one"}
        repo = make_change(tmp_path / "repo", files, {"yarn.lock": "fork"})
        settings = {"setup": "sh install.sh", "setup_commit": repo.run_git("rev-parse", "main")}
        for _ in range(2):
            execution = run_command(repo, "cat node_modules/seen vendor/file", settings)
            assert "REVIEWGRAPH_OUT=" in execution.output
            assert "canary" not in execution.output
        assert requested_paths == ["/one"]
        run_command(repo, "true", {"setup": "sh install.sh"})
        assert requested_paths == ["/one", "/fork"]
        server.shutdown()
    assert not (repo.path / "node_modules").exists()


def test_setup_installs_into_dedicated_virtual_environment(tmp_path):
    repo = Repo(tmp_path)
    repo.create_commit(
        "Start", {"dependency.py.in": "print('installed')", "main.py": "import dependency"}
    )
    setup = 'cp dependency.py.in "$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/dependency.py"'
    assert run_command(repo, "python main.py", {"setup": setup}).output == "installed\n"


def test_failed_setup_is_reported_with_its_cause(tmp_path):
    repo = Repo(tmp_path)
    repo.create_commit("Start")
    reason = run_in_workspace(repo, Workspace.get_unavailable_reason, setup="echo no disk; false")
    assert "failed: no disk. Fix `setup`" in reason


def test_doctor_finds_missing_dependencies_without_running_tests(tmp_path):
    repo = Repo(tmp_path)
    repo.create_commit("Start", {"test_a.py": "def test_a():\n    assert False\n"})

    def run_checks():
        return run_in_workspace(
            repo, lambda workspace: check_workspace(workspace.repository, workspace.settings)
        )

    assert [check.ok for check in run_checks()] == [True, True, True]
    repo.write_files({"test_a.py": "import absent_library\n"})
    assert "need absent_library" in run_checks()[2].detail


def test_mounted_virtual_environment_is_not_listed_as_untracked(tmp_path):
    repo = make_change(tmp_path, {"a.py": ""}, {})
    make_venv(tmp_path / ".venv")
    repo.write_files({".venv/.gitignore": "*\n"})
    execution = run_command(repo, "touch new; test -d .venv && git status --short")
    assert execution.output == "?? new\n"
