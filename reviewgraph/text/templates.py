"""Render prompts from the Markdown templates in each package's `prompts` directory."""

from functools import cache
from pathlib import Path

lazy from jinja2 import Environment, FileSystemLoader, StrictUndefined


@cache
def get_template_environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).parents[1]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render_prompt(name: str, /, **values: object) -> str:
    """Render the template `name`, such as `review/finder`. `values` are not parsed as templates."""
    package, stem = name.split("/")
    return (
        get_template_environment()
        .get_template(f"{package}/prompts/{stem}.md")
        .render(values)
        .strip()
    )
