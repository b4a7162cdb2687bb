"""A temporary, copy-on-write mirror of the working directory."""

import os
import shutil
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from dpaudit.runtime.sandbox.temporary import create_self_deleting_directory

# Native code and child processes do not trigger copy-on-write, so this much is copied in advance.
MAX_PRECOPIED_ENTRIES = 2_000
MAX_PRECOPIED_FILE_BYTES = 32 * 2**20
MAX_PRECOPIED_TOTAL_BYTES = 256 * 2**20


class ScratchDirectory:
    """Mirrors a working directory and its ancestors under `root`, so that `../data` also resolves.

    An entry of the mirror is either a private copy or a symbolic link to the original. `materialize_path`
    replaces the links along a path with private copies.

    Attributes:
        root: The directory that contains everything else.
        working_directory: The mirror of the original working directory.
    """

    def __init__(self, root: Path, original_working_directory: Path) -> None:
        self.root = root
        self._lock = threading.RLock()

        anchor = Path(original_working_directory.anchor)
        mirror_root = root / "discarded"
        self.working_directory = mirror_root / original_working_directory.relative_to(anchor)
        try:
            mirror_root.symlink_to(anchor)
        except OSError:
            # Windows permits symbolic links only to administrators and in developer mode.
            exclude_root = shutil.ignore_patterns(root.name)
            shutil.copytree(original_working_directory, self.working_directory, ignore=exclude_root)
            return
        mirror_root.unlink()
        for original in (*reversed(original_working_directory.parents), original_working_directory):
            directory = mirror_root / original.relative_to(anchor)
            directory.unlink(missing_ok=True)
            # An ancestor such as /home may be traversable but not listable.
            entries = self._list_entries(original) if os.access(original, os.R_OK) else []
            _create_directory_of_links(directory, entries)
        self._precopy_small_files()

    def materialize_path(self, path: Path, *, follow_symlink: bool = True, keep_content: bool = True) -> Path:
        """Replace each link that leads `path` out of the mirror with a private copy.

        Args:
            path: An absolute path, or one relative to the current directory.
            follow_symlink: False if the operation acts on the directory entry itself, as `unlink` does.
            keep_content: False if the file is about to be truncated, so that an empty copy suffices.

        Returns:
            The absolute path that an operation on `path` now affects. It may be outside `root`.
        """
        anchor, *names = path.absolute().parts
        resolved_path = Path(anchor)
        with self._lock:
            for index, name in enumerate(names):
                resolved_path = resolved_path.parent if name == ".." else resolved_path / name
                is_last_name = index == len(names) - 1
                if (follow_symlink or not is_last_name) and resolved_path.is_symlink():
                    resolved_path = self._follow_link(resolved_path, keep_content or not is_last_name)
        return resolved_path

    def materialize_tree(self, path: Path) -> None:
        """Materialize everything under `path`, except behind the user's own links to directories."""
        directory = self.materialize_path(path)
        if not directory.is_relative_to(self.root) or not directory.is_dir():
            return
        for child in list(directory.iterdir()):
            is_directory_link = child.is_symlink() and child.is_dir()
            if is_directory_link and not _links_to_real_directory(child):
                continue
            self.materialize_tree(child)

    def expand_subdirectories(self, path: Path) -> None:
        """Make `path` and its subdirectories real directories, since `os.walk` and `rglob` skip links."""
        with self._lock:
            directory = self.materialize_path(path)
            if not directory.is_relative_to(self.root) or not directory.is_dir():
                return
            with os.scandir(directory) as iterator:
                links = [Path(entry) for entry in iterator if entry.is_symlink() and os.path.isdir(entry)]  # noqa: PTH112
            for link in links:
                if self._is_link_to_original(link) and _links_to_real_directory(link):
                    with suppress(PermissionError):
                        self._replace_link(link)

    def _follow_link(self, link: Path, keep_content: bool) -> Path:
        """Return the path that a write through `link` affects, after materializing it."""
        if self._is_link_to_original(link):
            self._replace_link(link, keep_content=keep_content)
        elif link.is_relative_to(self.root):
            return self.materialize_path(link.parent / link.readlink(), keep_content=keep_content)
        return Path(os.path.realpath(link))

    def _is_link_to_original(self, link: Path) -> bool:
        """Return whether `link` is in the mirror and its immediate target is not."""
        target = link.parent / link.readlink()
        return link.is_relative_to(self.root) and not target.is_relative_to(self.root)

    def _replace_link(self, link: Path, *, keep_content: bool = True) -> None:
        """Replace `link` with a copy of its file, or with a directory of links. A device stays linked."""
        original = Path(os.path.realpath(link))
        if original.is_dir():
            entries = self._list_entries(original)
            link.unlink()
            _create_directory_of_links(link, entries)
        elif original.is_file():
            partial_copy = self.root / f"partial-copy-{os.getpid()}"
            if keep_content:
                shutil.copy2(original, partial_copy)
            else:
                partial_copy.write_bytes(b"")
            partial_copy.replace(link)
        elif not original.exists():
            link.unlink()

    def _list_entries(self, original: Path) -> list[Path]:
        """List `original`, except for `root` itself, which would make the mirror recursive."""
        return [entry for entry in original.iterdir() if entry != self.root]

    def _precopy_small_files(self) -> None:
        """Materialize the working directory breadth-first, within the `MAX_PRECOPIED_*` limits."""
        remaining_entries, remaining_bytes = MAX_PRECOPIED_ENTRIES, MAX_PRECOPIED_TOTAL_BYTES
        links = deque(islice(self.working_directory.iterdir(), remaining_entries))
        remaining_entries -= len(links)
        while links:
            link = links.popleft()
            # An unreadable entry stays linked, and raises the same error when the user's code reads it.
            with suppress(OSError):
                if link.is_file():
                    byte_count = link.stat().st_size
                    if byte_count <= min(MAX_PRECOPIED_FILE_BYTES, remaining_bytes):
                        remaining_bytes -= byte_count
                        self._replace_link(link)
                elif _links_to_real_directory(link) and not _is_tool_directory(link):
                    with os.scandir(link) as iterator:
                        entry_count = len(list(islice(iterator, remaining_entries + 1)))
                    if entry_count <= remaining_entries:
                        remaining_entries -= entry_count
                        self._replace_link(link)
                        links.extend(link.iterdir())


def _create_directory_of_links(directory: Path, targets: list[Path]) -> None:
    directory.mkdir()
    for target in targets:
        (directory / target.name).symlink_to(target)


def _links_to_real_directory(link: Path) -> bool:
    """Return whether the original of `link` is a directory, and not itself a symbolic link."""
    return link.is_dir() and not link.readlink().is_symlink()


def _is_tool_directory(directory: Path) -> bool:
    """Return whether `directory` is hidden, a bytecode cache or a virtual environment."""
    return directory.name.startswith((".", "__pycache__")) or (directory / "pyvenv.cfg").exists()


@contextmanager
def create_scratch_directory() -> Iterator[ScratchDirectory]:
    """Mirror the working directory. The mirror is deleted after the block, or when the process is killed."""
    with create_self_deleting_directory() as root:
        yield ScratchDirectory(root, Path.cwd())
