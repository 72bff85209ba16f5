"""Test ids, which have the same form for every runner."""

from typing import Any, NamedTuple

from pydantic_core import CoreSchema, core_schema

SEPARATOR = "::"


class TestId(NamedTuple):
    """The id of a test, of a file (empty `name`), or of a test or command with no `file`."""

    file: str
    """A path in the repository. For Go it is a package, and in JUnit XML it may be a class."""
    name: str = ""

    def __str__(self) -> str:
        return SEPARATOR.join(filter(None, self))

    @classmethod
    def from_string(cls, text: str) -> TestId:
        """Return the id that `serialize` converts to `text`."""
        file, _, name = text.partition(SEPARATOR)
        return cls(file, name)

    def to_string(self) -> str:
        """Return `file::name`. Unlike `str`, this keeps the separator when `file` is empty."""
        return f"{self.file}{SEPARATOR}{self.name}" if self.name else self.file

    @property
    def function(self) -> str:
        """The name without its class and parameters."""
        return self.strip_parameters().name.rpartition(SEPARATOR)[2]

    def strip_parameters(self) -> TestId:
        """Return the id without the `[...]` suffix of a parametrized test."""
        return TestId(self.file, self.name.partition("[")[0])

    def contains_test(self, other: TestId) -> bool:
        """Return whether this id is `other`, or its enclosing directory, file, class or group."""
        if not self.name:
            return self.file in (other.file, ".") or other.file.startswith(f"{self.file}/")
        prefixes = tuple(self.name + separator for separator in (SEPARATOR, " > ", "/", "["))
        return self == other or (self.file == other.file and other.name.startswith(prefixes))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        """Return a schema that serializes an id as one string, so that it can be a JSON key."""
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.from_string(value),
            serialization=core_schema.plain_serializer_function_ser_schema(
                cls.to_string, return_schema=core_schema.str_schema(), when_used="json"
            ),
        )


NO_TEST = TestId("")
"""In coverage data, the code that runs outside any test, such as at import time."""
