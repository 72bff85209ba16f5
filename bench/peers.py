"""Installation, configuration and model scripts for PR-Agent and open-code-review (`ocr`)."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from bench.cache import ensure_directory, get_cache_directory
from bench.process import run_command
from tests.model_server import KEY, Call, Request, make_tool_call

# With GitPython 3.3.3, the local git provider of PR-Agent fails on every review.
PR_AGENT_REQUIREMENTS = ("pr-agent==0.49.0", "gitpython==3.1.62")
OCR_PACKAGE = "@alibaba-group/open-code-review@1.12.4"
MIN_GIT_VERSION = (2, 41)
MODEL = "gpt-4o"
PR_AGENT_CHUNKING_CONFIG = (
    "[pr_reviewer]\nenable_large_pr_chunking = true\nmax_number_of_calls = 20\n"
)
PR_AGENT_EMPTY_REVIEW = """\
review:
  estimated_effort_to_review_[1-5]: 2
  relevant_tests: "Yes"
  key_issues_to_review: []
  security_concerns: "No"
"""
OCR_FILES_PER_GROUP = 10
OCR_COMMENT = "Stand-in finding."


def get_install_directory(name: str) -> Path:
    return get_cache_directory() / "peers" / name


def install_peers(python: str) -> None:
    """Install both peers, and a newer git if necessary. `python` is PR-Agent's interpreter."""

    def install_pr_agent(directory: Path) -> None:
        run_command(python, "-m", "venv", directory)
        run_command(directory / "bin/python", "-m", "pip", "install", *PR_AGENT_REQUIREMENTS)

    def install_ocr(directory: Path) -> None:
        run_command("npm", "install", "--ignore-scripts", "--prefix", directory, OCR_PACKAGE)

    def install_git(directory: Path) -> None:
        run_command("micromamba", "create", "-y", "-p", directory, "-c", "conda-forge", "git")

    ensure_directory(get_install_directory("pr-agent"), install_pr_agent)
    ensure_directory(get_install_directory("ocr"), install_ocr)
    git_version = re.findall(r"\d+", run_command("git", "--version"))
    if tuple(map(int, git_version[:2])) < MIN_GIT_VERSION:
        ensure_directory(get_install_directory("git"), install_git)


def get_pr_agent_executable() -> str:
    return str(get_install_directory("pr-agent") / "bin/pr-agent")


def get_pr_agent_env(model_url: str) -> dict[str, str]:
    tokenizers = get_install_directory("pr-agent").glob("lib/*/site-packages/litellm/*/tokenizers")
    return {
        "CONFIG__GIT_PROVIDER": "local",
        "CONFIG__MODEL": MODEL,
        "OPENAI__API_BASE": model_url,
        "OPENAI__KEY": KEY,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TIKTOKEN_CACHE_DIR": str(next(tokenizers)),
    }


def get_ocr_executable() -> str:
    return str(get_install_directory("ocr") / "node_modules/.bin/ocr")


def get_ocr_env(model_url: str) -> dict[str, str]:
    return {
        "PATH": f"{get_install_directory('git') / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "OCR_NO_UPDATE": "1",
        "OCR_LLM_URL": f"{model_url}/chat/completions",
        "OCR_LLM_TOKEN": KEY,
        "OCR_LLM_MODEL": MODEL,
        "OCR_USE_ANTHROPIC": "false",
    }


class OcrScript:
    """The model script for open-code-review.

    It groups files by directory, into as few groups as the tool allows. If `reports_findings` is
    set, it adds one comment per group.
    """

    def __init__(self, reports_findings: bool) -> None:
        self._reports_findings = reports_findings
        self.commented_paths: set[str] = set()

    def __call__(self, request: Request) -> Call | str:
        if "approve_all_comments" in request.tools:
            return make_tool_call("approve_all_comments")
        if "task_done" in request.tools:
            return self._review_group(request)
        if files := re.findall(r"^\[(\d+)\] \w+ +(\S+)", request.task, re.MULTILINE):
            return self._group_files(files)
        return "Summary: The change looks sound.\nIssues\n(none)"

    def _group_files(self, files: list[tuple[str, str]]) -> str:
        indexes_by_directory = defaultdict(list)
        for index, path in files:
            indexes_by_directory[PurePosixPath(path).parent].append(int(index))
        groups = [
            {"label": f"{directory} {start}", "files": indexes[start : start + OCR_FILES_PER_GROUP]}
            for directory, indexes in indexes_by_directory.items()
            for start in range(0, len(indexes), OCR_FILES_PER_GROUP)
        ]
        return json.dumps(groups)

    def _review_group(self, request: Request) -> Call:
        match = re.search(
            r'(?s)<file path="([^"]+)">(?:(?!</file>).)*?\n\+(?!\+\+)([^\n]{8,})', request.task
        )
        if not (self._reports_findings and match) or match[1] in self.commented_paths:
            return make_tool_call("task_done", state="DONE")
        path, line = match.groups()
        self.commented_paths.add(path)
        description = {"content": OCR_COMMENT, "category": "bug", "severity": "high"}
        return make_tool_call(
            "code_comment", comments=[{"path": path, "existing_code": line} | description]
        )
