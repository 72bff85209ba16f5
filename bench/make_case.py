"""Create the repository of one corpus case: `python -m bench.make_case CASE DIRECTORY`."""

from pathlib import Path

import click

from bench.cases import load_cases, select_cases


@click.command()
@click.argument("name", metavar="CASE", type=click.Choice([case.id for case in load_cases()]))
@click.argument("directory", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
def main(name: str, directory: Path) -> None:
    """Create the repository of CASE in DIRECTORY, with the branches `main` and `change`."""
    if directory.exists() and any(directory.iterdir()):
        raise click.UsageError(f"{directory} is not empty.")
    (case,) = select_cases((name,))
    case.create_repository(directory)
    click.echo(f"cd {directory} && . {case.ensure_virtualenv()}/bin/activate")


if __name__ == "__main__":
    main()
