"""Snapshots of directory trees, for tests that files are left unchanged."""

from pathlib import Path


def take_snapshot(directory):
    """Map each entry under `directory` to its mode, modification time and content."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in Path(directory).rglob("*")
    }
