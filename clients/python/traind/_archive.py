"""Packing a folder into the zip archive that stands for it, as `trainctl upload` does."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ._errors import Error

LITTER = {
    "__macosx",
    "@eadir",
    "lost+found",
    "__pycache__",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
}
NAMES_SHOWN = 5


def archive_name(folder: Path, name: str | None) -> str:
    name = name or os.path.basename(os.path.abspath(folder))
    return name if name.lower().endswith(".zip") else f"{name}.zip"


def files_under(folder: Path, above: frozenset[Path], left_out: list[Path]) -> Iterator[Path]:
    """Follows links, except those that lead back to a folder `above`."""
    above |= {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in LITTER:
            left_out.append(path)
        elif path.is_dir() and path.resolve() not in above:
            yield from files_under(path, above, left_out)
        elif path.is_file() or not path.exists():  # reading a broken link says what is wrong
            yield path
        else:
            left_out.append(path)


def write_archive(path: Path, folder: Path) -> str | None:
    """Returns a sentence about what it left out, if anything."""
    left_out: list[Path] = []
    files = list(files_under(folder, frozenset(), left_out))
    if not files:
        raise Error(f"{folder} has no files to send", code="empty_folder")
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(folder))
    names = ", ".join(str(each.relative_to(folder)) for each in left_out[:NAMES_SHOWN])
    more = f" and {len(left_out) - NAMES_SHOWN} more" if len(left_out) > NAMES_SHOWN else ""
    return f"left out {names}{more}" if left_out else None
