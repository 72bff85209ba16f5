from reviewgraph.migrate.records import ModuleOutcome
from reviewgraph.migrate.request import Module
from reviewgraph.migrate.result import ModuleResult


def test_is_incomplete_is_derived_from_the_cause_stored_by_version_0_1_0():
    outcome = ModuleOutcome.from_unstarted_module(Module(name="a", paths=()), "commit")
    stored = outcome.model_dump(mode="json")
    assert "is_incomplete" not in stored

    for cause, expected in (("not finished", True), ("breaks tests", False)):
        loaded = ModuleOutcome.model_validate(stored | {"failure": {"cause": cause}})
        assert loaded.is_incomplete is expected


def test_label_properties_read_the_stored_labels():
    labels = ("not exercised", "no gate", "codemods only")
    for index, label in enumerate(labels):
        result = ModuleResult(name="a", paths=(), status="migrated", labels=(label,))
        flags = [result.is_unexercised, result.is_ungated, result.is_codemod_only]
        assert flags == [other == index for other in range(len(labels))]
