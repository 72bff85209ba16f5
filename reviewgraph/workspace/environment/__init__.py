"""The project's interpreter, toolchains, dependencies and build caches."""
