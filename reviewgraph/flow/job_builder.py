"""Build a step's jobs by rendering its templates with the inputs and the earlier results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reviewgraph.agent.history import normalize_output
from reviewgraph.agent.role import Role
from reviewgraph.engine.records import StepName
from reviewgraph.flow.expressions import (
    ExpressionError,
    Scope,
    evaluate_expression,
    format_for_display,
    format_value,
    render_template,
)
from reviewgraph.flow.jobs import AgentJob, AnyJob, CommandJob, GateJob, MigrationJob, ReviewJob
from reviewgraph.flow.references import MIGRATION_LIST_KEYS, find_referenced_steps
from reviewgraph.flow.result import FlowRequest, RoundFailure, StepOutcome
from reviewgraph.flow.shell import bind_variables
from reviewgraph.flow.spec import MAX_ITEMS, FlowStep, GateSpec, Guidance
from reviewgraph.migrate.spec import Spec
from reviewgraph.patches.gate import GateRequest
from reviewgraph.records import Commit
from reviewgraph.text.masking import mask_values, truncate_middle
from reviewgraph.text.templates import render_prompt

MAX_EMBEDDED_RESULT_CHARS = 40_000


@dataclass(frozen=True)
class StepContext:
    """The inputs of one step in one round. Its methods raise `ExpressionError`."""

    request: FlowRequest
    name: str
    round: int
    ancestor_outcomes: dict[str, StepOutcome]
    round_failures: tuple[RoundFailure, ...]

    @property
    def step(self) -> FlowStep:
        return self.request.flow.steps[self.name]

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """The secrets that earlier commands printed."""
        outcomes = self.ancestor_outcomes.values()
        return tuple(sorted({secret for outcome in outcomes for secret in outcome.secrets}))

    @property
    def scope(self) -> Scope:
        """The variables that the step's templates can use, except `item`."""
        return {
            "inputs": self.request.inputs,
            "steps": self._steps_variable,
            "round": self.round or 1,
            "feedback": self._feedback,
        }

    def build_jobs(self, start: Commit) -> list[AnyJob]:
        """Return one job per `for_each` item, or a single job, to run on the commit `start`."""
        scopes = self._build_item_scopes()
        return [self._build_job(label, scope, start) for label, scope in scopes.items()]

    def render_question(self, head: Commit) -> str:
        """Return the text of an approval step's question about the commit `head`."""
        steps = self.request.flow.steps
        results = {
            name: self.ancestor_outcomes[name].status
            if steps[name].gate
            else format_for_display(value)
            for name, value in self._unreferenced_results.items()
        }
        return render_prompt(
            "flow/question",
            question=render_template(self.step.approval or "", self.scope),
            guidance=_render_guidance([self.step], self.scope),
            results={
                name: truncate_middle(text, MAX_EMBEDDED_RESULT_CHARS)
                for name, text in results.items()
            },
            base=self.request.base,
            head=head,
        )

    @cached_property
    def _steps_variable(self) -> dict[str, dict[str, Any]]:
        """The `steps` template variable. Only a command receives unmasked results."""
        return {
            name: {
                "status": outcome.status,
                "result": outcome.exact_result if self.step.command else outcome.result,
                "reason": outcome.reason,
            }
            for name, outcome in self.ancestor_outcomes.items()
        }

    @property
    def _feedback(self) -> str:
        """The `feedback` template variable: the failures of the most recent failed round."""
        return "\n\n".join(
            f"{failure.step}: {failure.reason}"
            for failure in self.round_failures
            if failure.round == self.round_failures[-1].round
        )

    @cached_property
    def _unreferenced_results(self) -> dict[str, object]:
        """The results or failure reasons of the `needs` that the step's templates do not use."""
        referenced_steps, results = find_referenced_steps(self.step), {}
        for name in self.step.needs:
            dependency = self._steps_variable[name]
            value = dependency["reason" if dependency["status"] == "failed" else "result"]
            if name not in referenced_steps and value not in (None, ""):
                results[name] = value
        return results

    def _build_item_scopes(self) -> dict[str, Scope]:
        """Return one scope per job, keyed by a label that is unique and stable across rounds."""
        if self.step.for_each is None:
            return {"": self.scope}
        duplicate_counts: Counter[str] = Counter()
        scopes: dict[str, Scope] = {}
        for item in self._evaluate_items():
            label = base_label = _format_item_label(item, self.secrets)
            while label in scopes:
                duplicate_counts[base_label] += 1
                label = f"{base_label} ({duplicate_counts[base_label] + 1})"
            scopes[label] = {**self.scope, "item": item}
        return scopes

    def _evaluate_items(self) -> list[Any]:
        source = self.step.for_each
        if isinstance(source, list):
            return [
                render_template(item, self.scope) if isinstance(item, str) else item
                for item in source
            ]
        items = evaluate_expression(str(source), self.scope)
        if isinstance(items, str):
            items = [line.removesuffix("\r") for line in items.split("\n") if line.strip()]
        if not isinstance(items, list):
            raise ExpressionError(f"`for_each` needs a list, and got: {format_value(items)[:100]}")
        if len(items) > MAX_ITEMS:
            raise ExpressionError(f"{len(items):,} items are over the limit of {MAX_ITEMS}")
        return items

    def _build_job(self, label: str, scope: Scope, start: Commit) -> AnyJob:
        request, step = self.request, self.step
        name = StepName(self.name, label, self.round)
        common: dict[str, Any] = {"name": name, "start": start, "retries": step.retries}
        writes = step.writes and tuple(render_template(path, scope) for path in step.writes)
        if step.agent:
            return AgentJob(
                **common,
                agent=request.agents[step.agent],
                shared_prompt=self._render_shared_prompt(scope),
                task=self._render_task(label, scope, _render_guidance([step], scope), step.needs),
                result_schema=step.result_schema,
                writes=writes,
                round_failures=self.round_failures,
            )
        if step.command:
            script, variables = bind_variables(step.command, scope)
            return CommandJob(
                **common,
                script=script,
                variables=variables,
                result_schema=step.result_schema,
                writes=writes,
                timeout=step.timeout,
                secrets=self.secrets,
            )
        if step.gate:
            return GateJob(**common, gate=self._build_gate_request(step.gate, label, scope, start))
        if step.migrate:
            return MigrationJob(**common, spec=self._render_migration(step.migrate, scope))
        assert step.review
        return ReviewJob(
            **common,
            base=request.diff_bases.get(self.name, request.base),
            trusted_commit=request.base,
            intent=self._render_shared_prompt(scope),
            guideline=render_prompt("flow/guideline", guidance=_render_guidance([step], scope)),
            lenses=step.review.lenses,
            fail_on=step.review.fail_on or request.fail_on,
        )

    def _render_shared_prompt(self, scope: Scope) -> str:
        return render_prompt("flow/shared", flow=_render_guidance([self.request.flow], scope))

    def _render_task(
        self, label: str, scope: Scope, guidance: Guidance, needs: Iterable[str]
    ) -> str:
        """Return the task prompt, with the results of the `needs` that no template uses."""
        results = {
            name: normalize_output(format_value(self._unreferenced_results[name]))
            for name in needs
            if name in self._unreferenced_results
        }
        return render_prompt(
            "flow/task",
            # Identical requests share a cached reply, so the name keeps different jobs distinct.
            name=f"{self.name}: {label}" if label else self.name,
            guidance=guidance,
            item=format_value(scope.get("item", "")),
            results={
                name: truncate_middle(text, MAX_EMBEDDED_RESULT_CHARS)
                for name, text in results.items()
            },
        )

    def _build_gate_request(
        self, spec: GateSpec, label: str, scope: Scope, head: Commit
    ) -> GateRequest:
        request = self.request
        guidance = _render_guidance([request.flow, self.step, spec], scope)
        visible_needs = filter(self._is_visible_to_gate, self.step.needs)
        agent = request.agents[spec.agent] if spec.agent else Role(name="gate")
        return GateRequest(
            base=request.diff_bases.get(self.name, request.base),
            head=head,
            checklist=tuple(render_template(item, scope) for item in spec.checklist),
            instructions=guidance.instructions,
            notes=guidance.notes,
            subject=self._render_task(label, scope, Guidance(), visible_needs),
            reviewers=spec.reviewers,
            role=Role(**agent.model_dump(exclude={"delegate"})),
        )

    def _is_visible_to_gate(self, name: str) -> bool:
        """Return whether a gate receives the result of the step `name`.

        Only the results of commands and read-only agents are visible. For an agent with write
        tools, the gate receives the diff instead of the answer.
        """
        step = self.request.flow.steps[name]
        return bool(step.command or (step.agent and not self.request.agents[step.agent].can_write))

    def _render_migration(self, spec: Spec, scope: Scope) -> Spec:
        spec_guidance = Guidance(instructions=spec.instructions, notes=spec.notes)
        guidance = _render_guidance([self.request.flow, self.step, spec_guidance], scope)
        updates: dict[str, object] = {
            key: tuple(filter(None, (render_template(text, scope) for text in getattr(spec, key))))
            for key in MIGRATION_LIST_KEYS
        }
        instructions = guidance.instructions
        if self._feedback:
            instructions += f"\n\nAn earlier attempt was turned down by {self._feedback}"
        updates["task"] = render_template(spec.task, scope) or self.name
        updates["instructions"] = instructions.strip()
        updates["notes"] = guidance.notes
        return spec.model_copy(update=updates)


def _render_guidance(levels: list[Guidance], scope: Scope) -> Guidance:
    """Render and concatenate the instructions and the notes of `levels`, outermost first."""

    def join_rendered(templates: Iterable[str]) -> str:
        return "\n\n".join(filter(None, (render_template(text, scope) for text in templates)))

    return Guidance(
        instructions=join_rendered(level.instructions for level in levels),
        notes=join_rendered(level.notes for level in levels),
    )


def _format_item_label(item: object, secrets: Iterable[str]) -> str:
    """Return a short label for `item`. For a mapping, it is the first string value."""
    if isinstance(item, dict):
        item = next((value for value in item.values() if isinstance(value, str)), item)
    text = mask_values(format_value(item), secrets)
    return " ".join(text[:80].split()) or "(empty)"
