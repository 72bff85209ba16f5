from pathlib import Path

from reviewgraph.settings import REPOSITORY_LOWER_ONLY, USER_ONLY, Settings

PAGE = Path(__file__).parents[1] / "docs" / "models.md"


def test_docs_table_lists_every_setting_with_its_repository_permission():
    table = PAGE.read_text().partition("## Settings")[2]
    rows = [line.split("|") for line in table.splitlines() if line.startswith("| `")]
    assert {row[1].strip(" `"): row[4].strip() for row in rows} == (
        dict.fromkeys(Settings.model_fields, "set")
        | dict.fromkeys(REPOSITORY_LOWER_ONLY, "lower")
        | dict.fromkeys(USER_ONLY, "no")
    )
