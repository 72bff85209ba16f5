"""Read commits, trees and blobs through long-lived `git cat-file` processes."""

import re
import subprocess
import threading
import weakref
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import NamedTuple

from cachetools import LRUCache, cachedmethod

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import Git, decode_lossless, encode_lossless
from reviewgraph.records import Commit
from reviewgraph.text.masking import replace_invalid_utf8

FILE, SYMLINK, SUBMODULE, DIRECTORY = "100644", "120000", "160000", "40000"
MAX_CACHED_TREES = 4096
MAX_CACHED_LISTINGS = 8
CONTENT_OPTION, SIZE_OPTION = "--batch", "--batch-check"


class TreeEntry(NamedTuple):
    """An entry of a git tree."""

    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class ObjectReader:
    """A thread-safe object reader. It resolves paths tree by tree, so git never parses a path."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._lock = threading.Lock()
        self._process_stack = ExitStack()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._tree_ids: dict[Commit, str] = {}
        self._trees: LRUCache[object, dict[str, TreeEntry]] = LRUCache(MAX_CACHED_TREES)
        self._trees_lock = threading.Lock()
        self.list_files = lru_cache(MAX_CACHED_LISTINGS)(partial(_list_files, git))
        weakref.finalize(self, _stop_processes, self._process_stack)

    def close(self) -> None:
        """Stop the processes. A later read starts new ones."""
        with self._lock:
            self._processes.clear()
            _stop_processes(self._process_stack)

    def read_content(self, object_id: str) -> bytes:
        return self._query_object(CONTENT_OPTION, object_id)[1]

    def read_size(self, object_id: str) -> int:
        return self._query_object(SIZE_OPTION, object_id)[0]

    def has_object(self, object_id: str) -> bool:
        try:
            self.read_size(object_id)
        except ReviewgraphError:
            return False
        return True

    def read_header(self, commit: Commit, name: str) -> list[str]:
        """Return the values of the header field `name` in `commit`."""
        header = decode_lossless(self.read_content(commit).partition(b"\n\n")[0])
        return re.findall(rf"(?m)^{name} (.*)", header)

    def read_parents(self, commit: Commit) -> list[Commit]:
        """Return the parents that `commit` names, including those that a shallow clone lacks."""
        return self.read_header(commit, "parent")

    def get_tree_id(self, commit: Commit) -> str:
        if commit not in self._tree_ids:
            self._tree_ids[commit] = self.read_header(commit, "tree")[0]
        return self._tree_ids[commit]

    def find_entry(self, commit: Commit, path: str) -> TreeEntry | None:
        entry: TreeEntry | None = TreeEntry(DIRECTORY, self.get_tree_id(commit))
        for name in path.split("/"):
            if entry is None or entry.mode != DIRECTORY:
                return None
            entry = self._read_tree(entry.id).get(name)
        return entry

    def resolve_path(self, commit: Commit, path: str) -> str:
        """Return the stored form of `path`, in which `?` may replace each invalid UTF-8 byte."""
        if "?" not in path or self.find_entry(commit, path):
            return path
        parent, slash, name = path.rpartition("/")
        parent = self.resolve_path(commit, parent)
        tree = (
            self.find_entry(commit, parent)
            if slash
            else TreeEntry(DIRECTORY, self.get_tree_id(commit))
        )
        names = self._read_tree(tree.id) if tree and tree.mode == DIRECTORY else {}
        matches = [real_name for real_name in names if replace_invalid_utf8(real_name) == name]
        return parent + slash + (matches[0] if len(matches) == 1 else name)

    @cachedmethod(lambda self: self._trees, lock=lambda self: self._trees_lock)
    def _read_tree(self, tree_id: str) -> dict[str, TreeEntry]:
        pattern = rb"(?s)0*(\d+) ([^\0]+)\0(.{%d})" % (len(tree_id) // 2)
        rows = re.findall(pattern, self.read_content(tree_id))
        return {
            decode_lossless(name): TreeEntry(mode.decode(), raw_id.hex())
            for mode, name, raw_id in rows
        }

    def _query_object(self, option: str, object_id: str) -> tuple[int, bytes]:
        """Return the object's size, and its content if `option` is CONTENT_OPTION."""
        if not re.fullmatch(r"[0-9a-f]{40,64}", object_id):
            raise ValueError(f"Not a full object id: {object_id!r}")
        with self._lock:
            try:
                return self._send_query(option, object_id)
            except BaseException:
                # The pipe may contain a partial response, so the next query needs a new process.
                self._processes.clear()
                _stop_processes(self._process_stack)
                raise

    def _send_query(self, option: str, object_id: str) -> tuple[int, bytes]:
        process = self._processes.get(option)
        if process is None or process.poll() is not None:
            process = self._process_stack.enter_context(self._git.start_process("cat-file", option))
            self._processes[option] = process
        assert process.stdin and process.stdout
        process.stdin.write(encode_lossless(f"{object_id}\n"))
        process.stdin.flush()
        match process.stdout.readline().split():
            case [_, _, size] if option == SIZE_OPTION:
                return int(size), b""
            case [_, _, size]:
                content = process.stdout.read(int(size) + 1)
                if len(content) > int(size):
                    return int(size), content[:-1]
        raise ReviewgraphError(
            f"git cannot read object {object_id[:12]}. Run `git fetch`, or `git fsck` to check it."
        )


def _list_files(git: Git, commit: Commit) -> tuple[str, ...]:
    rows = git.read_fields("ls-tree", "-rz", commit)
    return tuple(row.partition("\t")[2] for row in rows if row.startswith("100"))


def _stop_processes(process_stack: ExitStack) -> None:
    with suppress(BrokenPipeError):
        process_stack.close()
