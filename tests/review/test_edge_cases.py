"""Reviews of very large changes, and of files with non-ASCII names."""

from tests.model_server import make_submit_call, make_tool_call
from tests.repos import make_change
from tests.review.sample_project import make_candidate, make_verdict_reply

OPTIONS = ("review", "--format", "json", "--lens", "performance")


def test_unreviewed_files_are_reported_when_budget_is_exhausted(cli, model, tmp_path):
    files = {f"many/{n}.txt": f"row of file {n};\n" * 70 for n in range(301)}
    repo = make_change(tmp_path, {}, files)
    result = cli(repo.path, *OPTIONS, "--max-tokens", "50000", env=model.env)
    assert (result.code, result.json["status"]) == (3, "incomplete")
    prompts = "".join(request.text for request in model.list_requests("finder"))
    reviewed_paths = {path for path, text in files.items() if text.split("\n")[0] in prompts}
    assert 0 < len(reviewed_paths) < len(files)
    expected = {path: "reviewed" if path in reviewed_paths else "failed" for path in files}
    assert {file["path"]: file["status"] for file in result.json["files"]} == expected


def test_non_ascii_path_is_searched_read_and_reported(cli, model, tmp_path):
    path, quote = "données/tarif.py", "prix = 2"
    repo = make_change(tmp_path, {path: "prix = 1\n"}, {path: f"{quote}\n"})

    def answer_request(request):
        if request.role == "verifier":
            return make_verdict_reply(quotes=[{"path": path, "quote": quote}])
        if request.turn == 1:
            return [make_tool_call("search", pattern="prix"), make_tool_call("read", path=path)]
        search_result, text = request.results
        assert path in search_result and quote in text
        return make_submit_call(findings=[make_candidate(path=path, quote=quote)])

    model.script = answer_request
    (finding,) = cli(repo.path, *OPTIONS, env=model.env).json["findings"]
    assert (finding["path"], finding["start_line"]) == (path, 1)


def test_non_ascii_path_is_reported_in_ascii_locale(cli, tmp_path):
    repo = make_change(tmp_path, {}, {"données/tarif.py": "prix = inconnu\n"})
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}
    process = cli.start_process(repo.path, "review", "--format", "json", env=ascii_locale)
    assert [finding["path"] for finding in cli.wait_for_process(process).json["findings"]] == [
        "données/tarif.py"
    ]
