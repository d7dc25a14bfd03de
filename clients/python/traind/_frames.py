"""Writing a DataFrame of pandas or Polars as a file to upload."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SUFFIXES = (".parquet", ".csv")


def with_index_as_columns(frame: Any) -> Any:
    """Of a pandas DataFrame. An index without a name, or with that of a column, is dropped."""
    names = frame.index.names if hasattr(frame, "index") else []
    levels = [name for name in names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def write_frame(frame: Any, folder: Path, name: str | None) -> tuple[Path, str]:
    """The file in `folder`, and the upload's name. That is Parquet, which keeps the types, unless
    the name asks for CSV or pandas has no library to write it with. An index with a name becomes a
    column."""
    is_polars = hasattr(frame, "write_parquet")
    suffix = Path(name or "").suffix
    if suffix not in SUFFIXES:
        suffix = ".parquet" if is_polars or find_spec("pyarrow") else ".csv"
    path = folder / f"frame{suffix}"
    if is_polars:
        (frame.write_csv if suffix == ".csv" else frame.write_parquet)(path)
    else:
        frame = with_index_as_columns(frame).rename(columns=str)
        (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    if name is None:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        name = f"frame-{digest.hexdigest()[:16]}"
    return path, name.removesuffix(suffix) + suffix
