"""Configure `Git` for the user's git directory or for a private one, and create private ones.

File contents are read and written through reviewgraph's git directories, which have none of the
user's hooks, filters, drivers or settings. The user's git directory is for refs, history, remotes
and the state of the checkout, and is used with its hooks and filters disabled.
"""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from reviewgraph.git.command import Git, decode_lossless, encode_lossless, quote_path

HOOK_EVENTS = ("reference-transaction", "post-index-change", "pre-push", "pre-auto-gc")
USER_CONFIG_OVERRIDES = frozendict(
    {
        "core.hooksPath": os.devnull,
        "core.fsmonitor": "false",
        "core.splitIndex": "false",
        "core.safecrlf": "false",
        "core.filesRefLockTimeout": "30000",
        "core.packedRefsTimeout": "30000",
        "reftable.lockTimeout": "30000",
        "maintenance.auto": "false",
        "gc.auto": "0",
        **{f"hook.{event}.enabled": "false" for event in HOOK_EVENTS},
    }
)
PRIVATE_CONFIG = (
    ("core.attributesFile", os.devnull),
    ("core.hooksPath", os.devnull),
    ("core.quotePath", "false"),
    ("core.abbrev", "12"),
    # Concurrent imports of the same objects would conflict on a pack's name. Loose objects do not.
    ("fastimport.unpackLimit", "1000000"),
)
NO_CONVERSION_ATTRIBUTES = "* -text -ident -filter !working-tree-encoding\n"
"""A worktree's files have exactly the commit's bytes, so commands and file tools agree."""
COMMITTER_NAME, COMMITTER_EMAIL = "reviewgraph", "reviewgraph@localhost"
COMMIT_DATE = "946684800 +0000"
IDENTITY_VARIABLES = frozendict(
    (f"GIT_{role}_{key}", value)
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", COMMITTER_NAME), ("EMAIL", COMMITTER_EMAIL))
)


def read_config(git: Git) -> dict[str, str]:
    entries = (entry.partition("\n") for entry in git.read_fields("config", "-z", "--list"))
    return {key: value for key, _, value in entries}


def list_subsections(config: Mapping[str, str], section: str) -> list[str]:
    """Return each NAME for which `config` has a key `section.NAME.key`."""
    subkeys = (key.partition(".")[2] for key in config if key.startswith(f"{section}."))
    return sorted({key.rpartition(".")[0] for key in subkeys} - {""})


def create_user_git(root: Path, git_dir: Path, config: Mapping[str, str]) -> Git:
    """Return a `Git` with the user's settings, and the hooks and filters of `config` disabled."""
    overrides = dict(USER_CONFIG_OVERRIDES)
    overrides |= {f"hook.{name}.enabled": "false" for name in list_subsections(config, "hook")}
    for name in list_subsections(config, "filter"):
        overrides |= {f"filter.{name}.{key}": "" for key in ("clean", "smudge", "process")}
        overrides[f"filter.{name}.required"] = "false"
    variables = {
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
    }
    # An inherited `git -c` overrides config in the environment, but not a later `-c`.
    options = (f"--git-dir={git_dir}", f"--work-tree={root}", "-c", f"core.hooksPath={os.devnull}")
    return Git(root, (*options, "-c", "core.fsmonitor=false"), variables, tuple(overrides.items()))


def create_private_git(git_dir: Path, work_tree: Path | None = None) -> Git:
    """Return a `Git` with none of the user's settings, and a fixed identity and date."""
    variables = IDENTITY_VARIABLES | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_AUTHOR_DATE": f"@{COMMIT_DATE}",
        "GIT_COMMITTER_DATE": f"@{COMMIT_DATE}",
    }
    options = (f"--git-dir={git_dir}", f"--work-tree={work_tree}" if work_tree else "--bare")
    return Git(work_tree or git_dir, options, variables, PRIVATE_CONFIG, is_isolated=True)


def add_alternate(git: Git, objects_directory: Path) -> Git:
    """Return a copy of `git` that also reads the objects in `objects_directory`."""
    return git.with_settings(
        GIT_ALTERNATE_OBJECT_DIRECTORIES=decode_lossless(quote_path(str(objects_directory)))
    )


def create_git_dir(path: Path, object_format: str, files: Mapping[str, str]) -> None:
    """Create a git directory that contains `files`, without the cost of `git init`.

    Concurrent calls for one `path` are safe. HEAD is written last, so it marks completion.
    """
    config = "[core]\nrepositoryformatversion = 0\n"
    if object_format != "sha1":
        config = config.replace("0", "1") + f"[extensions]\nobjectformat = {object_format}\n"
    for name in ("refs", "objects/pack"):
        (path / name).mkdir(parents=True, exist_ok=True)
    contents = {"config": config, **files}
    contents["HEAD"] = contents.pop("HEAD", "ref: refs/heads/none\n")
    write_git_files(path, contents)


def write_git_files(git_dir: Path, files: Mapping[str, str]) -> None:
    """Write each of `files` atomically, by its path relative to `git_dir`."""
    for name, content in files.items():
        (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=git_dir, delete=False) as file:
            file.write(encode_lossless(content))
        Path(file.name).replace(git_dir / name)
