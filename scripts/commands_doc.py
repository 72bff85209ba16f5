"""Regenerate the reference in docs/commands.md from `--help`: python scripts/commands_doc.py"""

from pathlib import Path

import click

from reviewgraph.cli.main import main

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
MARKER = "<!-- The rest is written by: .venv/bin/python scripts/commands_doc.py -->\n"


def render_page() -> str:
    """Return the page with everything after `MARKER` replaced by each command's help."""
    root = click.Context(main, info_name="reviewgraph", terminal_width=96, **main.context_settings)
    sections = [f"```text\n{root.get_help()}\n```"]
    for name in main.list_commands(root):
        context = click.Context(main.get_command(root, name), root, name)
        sections.append(f"### {name}\n\n```text\n{context.get_help()}\n```")
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "\n" + "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
