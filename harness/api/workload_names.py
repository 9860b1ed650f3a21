"""The workloads, suites and kernels that a caller names."""

from pathlib import Path

from harness.api.arguments import as_list
from harness.api.paths import as_path
from harness.core.suite import find


def as_folders(names: object) -> list[Path]:
    """Find the folder of one name, or of each in a list. A `Path` is never a bundled name."""
    folders = []
    for name in as_list(names):
        path = as_path(name, "names")
        folders.append(find(name if isinstance(name, str) else str(path.absolute())))
    return folders
