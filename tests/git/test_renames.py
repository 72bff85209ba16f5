import pytest

from reviewgraph.git.renames import FileChange, find_required_paths

BACKUP_SOURCE = b"def backup():\n    return 1\n"
RESTORE_SOURCE = b"def restore():\n    return 2\n"


@pytest.mark.parametrize(
    ("included", "excluded", "expected"),
    [
        pytest.param({"a.py": (b"", None)}, {"b.py": (None, b"")}, ["b.py"], id="rename"),
        pytest.param(
            {"a.py": (BACKUP_SOURCE + RESTORE_SOURCE, RESTORE_SOURCE)},
            {"b.py": (None, b"import os\n" + BACKUP_SOURCE), "notes.txt": (None, b"done\n")},
            ["b.py"],
            id="split",
        ),
        pytest.param(
            {"a.py": (BACKUP_SOURCE, b"")},
            {"b.py": (RESTORE_SOURCE, RESTORE_SOURCE + BACKUP_SOURCE)},
            ["b.py"],
            id="move out",
        ),
        pytest.param(
            {"a.py": (b"", BACKUP_SOURCE)}, {"b.py": (BACKUP_SOURCE, None)}, ["b.py"], id="move in"
        ),
        pytest.param(
            {"a.coffee": (b"f 1\n", None)},
            {"lib/a.js": (None, b"f(1);\n"), "run.txt": (None, b"ok\n")},
            ["lib/a.js"],
            id="translation",
        ),
        pytest.param(
            {"a.js": (b"f()\n", b"import './new.js'\nimport './known.js'\nf()\n")},
            {"new.js": (None, b"g()\n"), "dist/known.js": (None, b"h()\n")},
            ["new.js"],
            id="import",
        ),
        pytest.param(
            {"a.js": (BACKUP_SOURCE, None), "a.ts": (None, BACKUP_SOURCE)},
            {"b.js": (BACKUP_SOURCE, None), "b.ts": (None, BACKUP_SOURCE)},
            [],
            id="another module's rename",
        ),
        pytest.param(
            {"a.py": (BACKUP_SOURCE, RESTORE_SOURCE)},
            {"a.py.old": (None, BACKUP_SOURCE), "build/a.py": (None, RESTORE_SOURCE)},
            [],
            id="backup and build output",
        ),
    ],
)
def test_required_paths_include_only_related_changes(included, excluded, expected):
    included, excluded = (
        {path: FileChange(*files[path]) for path in files} for files in (included, excluded)
    )
    assert find_required_paths(included, excluded, ["known.ts"]) == expected
