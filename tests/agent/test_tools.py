from reviewgraph.agent.task import ExtraTool
from reviewgraph.text.masking import MASK
from tests.agent.runner import Note, reply_by_turn
from tests.model_server import Call, make_submit_call, make_tool_call


def execute_calls(agent, *calls, **options):
    """Execute `calls` in one turn, and return their results."""
    run = agent.start_run(reply_by_turn(list(calls), make_submit_call(verdict="good")), **options)
    assert run.status == "complete", run.error
    return agent.model.requests[-1].results


def test_read_and_search_return_expected_output(agent):
    files = {"données/tarif.py": b"a\r\nb\xe9\r\nc\x0cd\r\n", "logo.png": b"\0\1", "empty": ""}
    agent.repo.create_commit("more", files)
    assert execute_calls(
        agent,
        make_tool_call("read", path="./données/tarif.py", start_line=2, end_line=99),
        make_tool_call("read", path="."),
        make_tool_call("read", path="pkg/"),
        make_tool_call("read", path="logo.png"),
        make_tool_call("read", path="empty"),
        make_tool_call("read", path="util.py"),
        make_tool_call("read", path="app.py", at="base"),
        make_tool_call("search", pattern="^c", glob="données/*"),
        make_tool_call("search", pattern="RATE = 1"),
        make_tool_call("search", pattern="RATE = 1", at="base"),
        base=agent.repository.resolve_commit("main"),
    ) == [
        "2\tb?\n3\tc\x0cd",
        "app.py\ndonnées/\nempty\nlogo.png\npkg/",
        "util.py",
        "logo.png is a binary file.",
        "empty has 0 lines.",
        "Error: No regular file or folder is at util.py. Try: pkg/util.py",
        "1\tRATE = 1",
        "données/tarif.py:3: c\x0cd",
        "No matches.",
        "app.py:1: RATE = 1",
    ]


def test_invalid_calls_return_errors_and_change_no_files(agent, tmp_path):
    (tmp_path / "outside").write_text("private")
    (agent.repo.path / "link").symlink_to(tmp_path / "outside")
    head = agent.repo.create_commit("link")
    results = execute_calls(
        agent,
        *(
            make_tool_call("read", path=path)
            for path in ("../outside", str(tmp_path / "outside"), "link")
        ),
        *(
            make_tool_call("write", path=path, content="x")
            for path in ("../x", ".git/config", "link/x", "pkg", "")
        ),
        make_tool_call("read", path=".git/config"),
        make_tool_call("read", path="app.py", at="base"),
        make_tool_call("search", pattern="("),
        make_tool_call("search", pattern="a\0b"),
        make_tool_call("edit", path="app.py", old="absent", new="x"),
        make_tool_call("edit", path="app.py", old="2", new=MASK),
        make_tool_call("write", path="app.py", content=MASK),
        make_tool_call("run", command=""),
        Call("read", "{path"),
        make_tool_call("browse"),
    )
    assert [result for result in results if not result.startswith("Error: ")] == []
    assert agent.conversation.commit == head


def test_only_tools_listed_in_role_are_available(agent, model):
    results = execute_calls(
        agent, make_tool_call("write", path="a", content="x"), tools=("search", "read")
    )
    assert list(model.requests[0].tools) == ["read", "search", "submit"]
    assert "no tool called write" in results[0]
    assert agent.read_file("a") is None


def test_changes_are_visible_to_later_tools_but_not_in_checkout(agent):
    results = execute_calls(
        agent,
        make_tool_call("edit", path="app.py", old="2", new="3"),
        make_tool_call("write", path="show.sh", content="cat app.py"),
        make_tool_call("run", command="sh show.sh | tee out.txt; exit 4"),
        make_tool_call("read", path="out.txt"),
        make_tool_call("run", command="sh show.sh", at="base"),
        make_tool_call("run", command="seq 100000"),
        base=agent.repository.resolve_commit("main"),
    )
    assert results[2:5] == ["Exit code 4.\nRATE = 3", "1\tRATE = 3", "Exit code 0.\nRATE = 1"]
    assert "left out" in results[5]
    assert results[5].endswith("100000")
    assert not agent.repo.run_git("status", "--porcelain")


def test_changes_outside_writable_paths_are_rejected(agent):
    results = execute_calls(
        agent,
        make_tool_call("write", path="pkg/app.py", content="x"),
        make_tool_call("edit", path="docs/../pkg/util.py", old="2", new="3"),
        make_tool_call("write", path="[id].py", content="x"),
        make_tool_call(
            "run", command=f"echo 5 > app.py; touch conftest.py; echo '{MASK}' > '[id].py'"
        ),
        writable=("app.py", "[id].py", "docs/"),
    )
    assert "you may change only app.py" in results[0]
    assert "conftest.py were discarded" in results[3]
    assert agent.conversation.denied_paths == ("pkg/app.py", "pkg/util.py", "conftest.py")
    head = agent.repository.resolve_commit("HEAD")
    assert agent.repository.list_changed_paths(head, agent.conversation.commit) == (
        "[id].py",
        "app.py",
    )
    assert (agent.read_file("app.py"), agent.read_file("[id].py")) == (b"5\n", b"x")


def test_write_preserves_file_encoding(agent):
    agent.repo.create_commit("more", {"dos.txt": b"\xef\xbb\xbfa\r\n", "latin.txt": b"caf\xe9\n"})
    execute_calls(
        agent,
        *(
            make_tool_call("write", path=path, content="b\nc\n")
            for path in ("dos.txt", "latin.txt")
        ),
    )
    assert agent.read_file("dos.txt") == b"\xef\xbb\xbfb\r\nc\r\n"
    assert agent.read_file("latin.txt") == b"caf\xe9\n"


def test_run_preserves_line_endings_and_discards_partial_rename(agent):
    files = {"dos.txt": b"a\r\nb\r\n", "old.py": b"# coding: cp1252\nname = '\xe9'\n"}
    agent.repo.create_commit("more", files)
    results = execute_calls(
        agent,
        make_tool_call("run", command="printf 'a\\nc\\n' > dos.txt"),
        make_tool_call("run", command="mv old.py new.py"),
        make_tool_call("read", path="old.py", start_line=2),
        writable=tuple(files),
    )
    assert agent.read_file("dos.txt") == b"a\r\nc\r\n"
    assert "they need new.py" in results[1]
    assert results[2] == "2\tname = 'é'"


def test_extra_tool_receives_validated_arguments(agent):
    async def convert_to_upper(note):
        return note.text.upper()

    extra = ExtraTool("shout", "Say it louder.", Note, convert_to_upper)
    results = execute_calls(
        agent, make_tool_call("shout", text="hi"), make_tool_call("shout"), extra_tools=(extra,)
    )
    assert results[0] == "HI"
    assert "text: Field required" in results[1]
