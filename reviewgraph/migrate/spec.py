"""The user's specification of a migration, from a YAML file or from command-line options.

The docstrings of these records are published in flow/flow.schema.json.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, StringConstraints

from reviewgraph.paths import matches_patterns
from reviewgraph.user_files import UserRecord, read_text, read_yaml, validate_record


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _validate_regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


type Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
type Texts = Annotated[tuple[Text, ...], BeforeValidator(_wrap_string_in_list)]


class ModuleRules(UserRecord):
    """The part of the specification that applies to each module."""

    task: Text
    instructions: str = ""
    """What to do."""
    notes: str = ""
    """What to avoid."""
    examples: Texts = ()
    """Files in the repository that show the expected result."""
    codemods: Texts = ()
    agent: Text | None = None
    """The command line of an external coding agent, which edits instead of the model."""
    done: Text | None = None
    checks: Texts = ()
    checklist: Texts = ()
    """Additional checklist items for the gate."""
    reviewers: Literal[1, 2] = 1
    rounds: int = Field(default=3, ge=1, le=20)
    """The maximum number of editor attempts for a module."""
    may_remove: Texts = ()
    """Tests that may be deleted or skipped."""

    @property
    def editing_commands(self) -> tuple[str, ...]:
        """The codemods and the agent."""
        return (*self.codemods, self.agent) if self.agent else self.codemods

    @property
    def request_text(self) -> str:
        """The text in which the user may ask to convert encodings or line endings."""
        return "\n".join((self.task, self.instructions, *self.codemods, self.done or ""))


class Spec(ModuleRules):
    """The content of a migration file, or the equivalent command-line options."""

    paths: Texts = ()
    exclude: Texts = ()
    contains: Annotated[str, AfterValidator(_validate_regex)] | None = None
    by: Literal["file", "directory"] = "file"
    needs: dict[str, Texts] = Field(default_factory=dict)
    """Dependencies that imports do not show: for each pattern, the files to migrate first."""
    shared: Texts = ()
    """Files that are migrated last, as one module."""
    hints: dict[str, Text] = Field(default_factory=dict)
    """Additional instructions for the modules whose files match the pattern."""
    final_check: Text | None = None
    pilot: PositiveInt | None = None
    branch: Text | None = None
    review: bool = True

    @property
    def rules(self) -> ModuleRules:
        return ModuleRules(**{name: getattr(self, name) for name in ModuleRules.model_fields})

    def collect_hints(self, paths: Sequence[str]) -> str:
        """Return the hints whose patterns match one of `paths`, one per line."""
        return "\n".join(
            hint
            for pattern, hint in self.hints.items()
            if any(matches_patterns([pattern], path) for path in paths)
        )


def read_spec(task: str, file: Path | None, flags: dict[str, object], **defaults: object) -> Spec:
    """Build a spec from `file`, or else from `task` and `defaults`, and apply `flags` to it.

    A flag overrides the file's value, except that hints for the same pattern are concatenated.
    """
    values: dict[str, object] = {"task": task, **defaults}
    if file:
        values = read_yaml(Spec, read_text(file), str(file)).model_dump()
    overrides = {name: value for name, value in flags.items() if value not in (None, (), {})}
    file_hints, flag_hints = values.get("hints"), overrides.get("hints")
    if isinstance(file_hints, dict) and isinstance(flag_hints, dict):
        overrides["hints"] = file_hints | {
            pattern: f"{file_hints.get(pattern, '')}\n{hint}"
            for pattern, hint in flag_hints.items()
        }
    return validate_record(Spec, values | overrides, lambda _: "the options")
