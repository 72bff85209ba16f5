"""Build the mounts and environment variables with which a command runs in a worktree."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from reviewgraph.sandbox.base import Mount, ResourceLimits, Sandbox, SandboxCommand
from reviewgraph.sandbox.mounts import build_read_only_mounts, find_credential_paths
from reviewgraph.sandbox.process import ProcessResult, run_process
from reviewgraph.sandbox.temporary_directory import create_subdirectory
from reviewgraph.workspace.artifacts import JUNIT_REPORT
from reviewgraph.workspace.environment.dependency_mounts import mount_dependencies
from reviewgraph.workspace.environment.discovery import ProjectEnvironment
from reviewgraph.workspace.environment.shims import build_shims
from reviewgraph.workspace.testing.identity import TestId

PROBE_DIRECTORY = Path(__file__).with_name("probe")
MOUNT_ROOT = Path("/run/reviewgraph")
MAX_ARGUMENT_LENGTH = 30_000
"""A longer command is passed in a file, because Linux rejects an argument of over 128 kB."""
DEFAULT_VARIABLES = frozendict(
    LANG="C.UTF-8" if os.uname().sysname == "Linux" else "en_US.UTF-8",
    CI="true",
    PYTHONDONTWRITEBYTECODE="1",
    PYTHONHASHSEED="0",
    PYTHONUNBUFFERED="1",
    GOFLAGS="-buildvcs=false -test.v=true -count=1",
    GOTOOLCHAIN="local",
    npm_config_update_notifier="false",
)
OFFLINE_VARIABLES = frozendict(
    GOPROXY="off",
    CARGO_NET_OFFLINE="true",
    npm_config_offline="true",
    UV_OFFLINE="1",
    UV_NO_SYNC="1",
)
REGISTRY_VARIABLES = (
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
    "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "npm_config_registry", "GOPROXY",
)  # fmt: skip
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class CommandRequest:
    """A shell command and its options, independent of any worktree."""

    command: str
    limits: ResourceLimits
    stdin: str | bytes | None = None
    network: bool = False
    variables: Mapping[str, str] = frozendict()
    readable_paths: Sequence[Path] = ()
    selected_tests: Sequence[TestId] = ()
    writes_cache: bool = False
    """Whether the command may write to the shared build cache."""


@dataclass(frozen=True)
class CommandContext:
    """The sandbox, environment and directories that all commands of a workspace share."""

    sandbox: Sandbox
    environment: ProjectEnvironment
    checkout: Path
    """The root of the user's working tree."""
    private_paths: tuple[Path, ...]
    """The git directory and the state directory, which commands must not read."""
    cache_directory: Path
    temporary_directory: Path

    async def run_request(
        self, request: CommandRequest, worktree: Path, command_directory: Path
    ) -> ProcessResult:
        """Run `request` in `worktree`, with `command_directory`/out as $REVIEWGRAPH_OUT."""
        dependencies = self._list_dependencies(request)
        worktree_target = self.checkout if self.sandbox.supports_bind_mounts else None
        with mount_dependencies(dependencies, worktree, worktree_target) as mounts:
            self._write_inputs(request, command_directory)
            command = self._build_command(request, worktree, mounts, command_directory)
            result = await run_process(self.sandbox, command)
        return result._replace(output=result.output.replace(str(worktree), str(self.checkout)))

    def create_command_directory(self) -> AbstractAsyncContextManager[Path]:
        """Return a context manager for the temporary directory of one command."""
        return create_subdirectory(self.temporary_directory)

    def get_worktree_target(self, worktree: Path) -> Path:
        """Return the path of `worktree` inside the sandbox.

        It is mounted over the checkout if possible, so that editable installs import from it.
        """
        return self.checkout if self.sandbox.supports_bind_mounts else worktree

    def get_mount_target(self, source: Path, name: str) -> Path:
        """Return the path inside the sandbox of the host directory `source`, mounted as `name`."""
        return MOUNT_ROOT / name if self.sandbox.supports_bind_mounts else source

    def _list_dependencies(self, request: CommandRequest) -> dict[str, Path]:
        """Return the environment's dependencies, plus the readable paths inside the checkout.

        Those paths are treated as dependencies so that they never hide a committed file.
        """
        dependencies = dict(self.environment.dependencies)
        for path in sorted(request.readable_paths):
            if self.checkout in path.parents and path.resolve() == path and path.exists():
                relative_path = path.relative_to(self.checkout)
                if not any(_is_overlapping(relative_path, Path(other)) for other in dependencies):
                    dependencies[str(relative_path)] = path
        return dependencies

    def _build_command(
        self,
        request: CommandRequest,
        worktree: Path,
        dependency_mounts: Sequence[Mount],
        command_directory: Path,
    ) -> SandboxCommand:
        def build_mount(source: Path, name: str, writable: bool = False) -> Mount:
            return Mount(source, self.get_mount_target(source, name), writable)

        root = self.get_worktree_target(worktree)
        inputs = build_mount(command_directory / "in", "in")
        outputs = build_mount(command_directory / "out", "out", writable=True)
        probe = build_mount(PROBE_DIRECTORY, "probe")
        cache = build_mount(self.cache_directory, "caches", request.writes_cache)
        variables = self._build_variables(
            request, root, inputs.target, outputs.target, probe.target, cache.target
        )
        readable_paths = [
            *self.environment.readable_paths,
            *(path for path in request.readable_paths if not _is_overlapping(path, self.checkout)),
            *(Path(variables[name]) for name in CERTIFICATE_VARIABLES if name in variables),
        ]
        mounts = (
            *build_read_only_mounts(readable_paths),
            Mount(worktree, root, writable=True),
            *dependency_mounts,
            *self.environment.mounts,
            *(inputs, outputs, probe, cache),
        )
        hidden = (*self.private_paths, self.checkout, Path.home(), *find_credential_paths(mounts))
        script = request.command
        if len(script) > MAX_ARGUMENT_LENGTH:
            script = f". {shlex.quote(str(inputs.target / 'command'))}"
        return SandboxCommand(
            script,
            working_directory=root,
            temporary_directory=command_directory,
            mounts=mounts,
            hidden_paths=tuple(path for path in hidden if path.exists()),
            variables=variables,
            stdin_path="/dev/null" if request.stdin is None else str(inputs.target / "stdin"),
            network=request.network,
            limits=request.limits,
        )

    def _build_variables(
        self,
        request: CommandRequest,
        root: Path,
        input_directory: Path,
        output_directory: Path,
        probe_directory: Path,
        cache_directory: Path,
    ) -> dict[str, str]:
        """Return the command's environment variables. All arguments are paths in the sandbox."""

        def join_search_path(first: Path, paths: Sequence[Path]) -> str:
            redirected = (self._redirect_path(path, root) for path in paths)
            return os.pathsep.join(map(str, (first, *redirected)))

        variables = {
            **DEFAULT_VARIABLES,
            **(_read_network_variables() if request.network else OFFLINE_VARIABLES),
            "PATH": join_search_path(input_directory / "bin", self.environment.search_path),
            "PYTHONPATH": join_search_path(probe_directory, self.environment.python_path),
            "CARGO_TARGET_DIR": str(output_directory / ".target"),
            "GOCACHE": str(output_directory / ".go"),
            "REVIEWGRAPH_ROOT": str(root),
            "REVIEWGRAPH_CHECKOUT": str(self.checkout),
            "REVIEWGRAPH_OUT": str(output_directory),
            "REVIEWGRAPH_JUNIT": str(output_directory / JUNIT_REPORT),
            "REVIEWGRAPH_BYTECODE": str(cache_directory / "bytecode"),
        }
        if request.selected_tests:
            variables["REVIEWGRAPH_ONLY"] = str(input_directory / "only")
        return {**variables, **self.environment.variables, **request.variables}

    def _redirect_path(self, path: Path, root: Path) -> Path:
        """Return the equivalent under `root` of a `path` in the checkout, or else `path` itself."""
        is_private = any(map(path.is_relative_to, self.private_paths))
        if path.is_relative_to(self.checkout) and not is_private:
            return root / path.relative_to(self.checkout)
        return path

    def _write_inputs(self, request: CommandRequest, command_directory: Path) -> None:
        """Create the command's directories, and write its stdin, test selection and shims."""
        input_directory = command_directory / "in"
        (command_directory / "out").mkdir(exist_ok=True)
        (input_directory / "bin").mkdir(parents=True)
        if request.stdin is not None:
            (input_directory / "stdin").write_bytes(os.fsencode(request.stdin))
        if selection := "\0".join(test.to_string() for test in request.selected_tests):
            (input_directory / "only").write_bytes(os.fsencode(selection))
        if len(request.command) > MAX_ARGUMENT_LENGTH:
            (input_directory / "command").write_bytes(os.fsencode(request.command))
        probe_directory = self.get_mount_target(PROBE_DIRECTORY, "probe")
        for name, script in build_shims(self.environment, probe_directory).items():
            shim = input_directory / "bin" / name
            shim.write_text(script)
            shim.chmod(0o755)


def _is_overlapping(first: Path, second: Path) -> bool:
    """Return whether one of the two paths contains the other."""
    return first.is_relative_to(second) or second.is_relative_to(first)


def _read_network_variables() -> dict[str, str]:
    """Return the host's proxy, registry and certificate variables.

    A value with `@` or `?` is omitted, because it may contain a credential.
    """
    values = {name: os.environ.get(name, "") for name in REGISTRY_VARIABLES + CERTIFICATE_VARIABLES}
    return {name: value for name, value in values.items() if value and not set("@?") & set(value)}
