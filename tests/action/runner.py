"""Run the steps of action.yml as GitHub's runner does, with a dict as the cache service."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXPRESSION_TOKEN = re.compile(r"'[^']*'|&&|\|\||always\(\)|[a-zA-Z][\w.-]*")


@dataclass
class JobResult:
    code: int
    log: str
    summary: str
    outputs: dict

    @property
    def commands(self):
        """The log lines that the runner would interpret as workflow commands."""
        lines = re.split(r"[\r\n]", self.log)
        return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def evaluate_expression(expression, context):
    """Evaluate the workflow `expression` by translating it to Python."""

    def translate_token(match):
        operators = {"&&": "and", "||": "or", "always()": "True"}
        if match[0] in operators or match[0].startswith("'"):
            return operators.get(match[0], match[0])
        value = context
        for name in match[0].split("."):
            value = value.get(name, "") if value else ""
        return repr(value)

    return eval(EXPRESSION_TOKEN.sub(translate_token, expression))


def expand_expressions(text, context):
    """Replace each `${{ expression }}` in `text` with its value."""
    return re.sub(
        r"\$\{\{(.*?)\}\}", lambda match: str(evaluate_expression(match[1], context)), text
    )


class ActionRunner:
    def __init__(self, directory):
        self.temp, self.cache = directory / "temp", {}
        self.temp.mkdir()
        self._run_count = 0

    def run_action(self, workspace, github, trigger, event, inputs, env=None, only=None):
        """Run the Action for `event`. `only` lists the ids of the shell steps to run."""
        self._run_count += 1
        shutil.rmtree(self.temp / "reviewgraph/state", ignore_errors=True)
        summary, output = self.temp / "summary", self.temp / "output"
        summary.write_text("")
        (self.temp / "event.json").write_text(json.dumps(event))
        variables = {
            **{name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"},
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_API_URL": github.env["GITHUB_API_URL"],
            "GITHUB_GRAPHQL_URL": github.graphql_url,
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_REPOSITORY": github.project,
            "GITHUB_EVENT_NAME": trigger,
            "GITHUB_EVENT_PATH": self.temp / "event.json",
            "GITHUB_OUTPUT": output,
            "GITHUB_STEP_SUMMARY": summary,
            "GITHUB_WORKSPACE": workspace,
            "RUNNER_ENVIRONMENT": "self-hosted",
            "RUNNER_TEMP": self.temp,
            **(env or {}),
        }
        context = {
            "github": {"event_name": trigger, "event": event, "repository": github.project}
            | {"token": github.env["GITHUB_TOKEN"], "run_id": self._run_count, "run_attempt": 1},
            "runner": {"os": "Linux", "temp": str(self.temp)},
            "steps": {},
        }
        defaults = {
            name: expand_expressions(spec.get("default", ""), context)
            for name, spec in ACTION["inputs"].items()
        }
        assert inputs.keys() <= defaults.keys()
        context["inputs"] = defaults | inputs
        code, log = 0, ""
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "always() ")
            if (code and "always()" not in step.get("if", "")) or not evaluate_expression(
                condition, context
            ):
                continue
            output.write_text("")
            if "uses" in step:
                self._run_cache_step(step, context, output)
            elif not only or step["id"] in only:
                step_variables = {
                    name: expand_expressions(text, context)
                    for name, text in step.get("env", {}).items()
                }
                process = subprocess.run(
                    ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                    cwd=expand_expressions(step.get("working-directory", str(workspace)), context),
                    env={
                        name: value
                        for name, value in (variables | step_variables).items()
                        if value is not None
                    },
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
                code, log = process.returncode, log + process.stdout.decode()
            outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
            context["steps"][step.get("id")] = {"outputs": outputs, "outcome": "success"}
        outputs = {
            name: expand_expressions(spec["value"], context)
            for name, spec in ACTION["outputs"].items()
        }
        return JobResult(code, log, summary.read_text(), outputs)

    def _run_cache_step(self, step, context, output):
        """Emulate the actions/cache/save or actions/cache/restore `step`."""
        step_inputs = {
            name: expand_expressions(text, context) for name, text in step["with"].items()
        }
        pattern = Path(step_inputs["path"])
        if "/save@" in step["uses"]:
            files = pattern.parent.glob(pattern.name)
            self.cache[step_inputs["key"]] = {file: file.read_bytes() for file in files}
            return
        output.write_text(f"cache-primary-key={step_inputs['key']}\n")
        entries = [
            files
            for key, files in self.cache.items()
            if key.startswith(step_inputs["restore-keys"])
        ]
        for file, content in entries[-1].items() if entries else ():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
