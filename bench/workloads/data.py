"""The workloads' data: files for traind, and ready batches of the same examples for the peers."""

import gzip
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench.workloads.click_table import Array, draw_hashed, write_csv
from bench.workloads.definitions import IMAGES, LABELS, PADDING, Workload
from bench.workloads.sequences import SEQUENCES, draw_sequences

LICENCES = Path("/usr/share/common-licenses")
POINTS = 60_000
IMAGE_BYTES = 10_000 * 32 * 32 * 3  # of all the images together


def read_idx(path: Path) -> Array:
    contents = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(contents, ">u4", count=contents[3], offset=4)
    return np.frombuffer(contents, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def make_points(workload: Workload, _: Path) -> tuple[Array, Array]:
    """Uniform inputs, with labels that a linear model can learn."""
    random = np.random.default_rng(0)
    inputs = random.random((POINTS, *workload.shape), np.float32) - np.float32(0.5)
    planes = random.standard_normal((*workload.shape, workload.layers[-1]["units"]), np.float32)
    return inputs, (inputs @ planes).argmax(1)


def make_images(workload: Workload, mnist: Path) -> tuple[Array, Array]:
    """Grey images, enlarged by a whole factor, with a black border and equal channels."""
    count = IMAGE_BYTES // math.prod(workload.shape)
    images, labels = (read_idx(mnist / name)[:count] for name in (IMAGES, LABELS))
    factor = workload.shape[0] // images.shape[1]
    images = images.repeat(factor, axis=1).repeat(factor, axis=2)
    padded = np.zeros((len(images), *workload.shape), np.uint8)
    _, rows, columns = images.shape
    top, left = (workload.shape[0] - rows) // 2, (workload.shape[1] - columns) // 2
    padded[:, top : top + rows, left : left + columns] = images[..., np.newaxis]
    return padded, labels


ARRAYS: dict[str, Callable[[Workload, Path], tuple[Array, Array]]] = {
    "points.npy": make_points,
    "images.npy": make_images,
    "ids.npy": lambda workload, _: draw_sequences(workload),
}


@contextmanager
def data_folder(workload: Workload, mnist: Path) -> Iterator[Path]:
    """A folder with the files that the workload's source names."""
    source = workload.source
    if source["format"] == "idx":
        yield mnist.resolve()
        return
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as temporary:
        folder = Path(temporary)
        if workload.table:
            write_csv(workload.table, folder / source["path"])
        elif source["format"] == "text":
            files = [path for path in sorted(LICENCES.iterdir()) if not path.is_symlink()]
            (folder / source["path"]).write_bytes(b"".join(path.read_bytes() for path in files))
        else:
            inputs, labels = ARRAYS[source["inputs"]](workload, mnist)
            np.save(folder / source["inputs"], inputs)
            np.save(folder / source["labels"], labels)
        yield folder


def load_examples(workload: Workload, data: Path, wanted: int) -> tuple[Array, ...]:
    source = workload.source
    if workload.table:
        return draw_hashed(workload.table)
    if source["format"] == "text":
        text, length = np.fromfile(data / source["path"], np.uint8), source["length"]
        starts = np.random.default_rng(0).integers(len(text) - length, size=(wanted, 1))
        places = starts + np.arange(length)
        return text[places].astype(np.int64), text[places + 1].astype(np.int64)
    read: Callable[[Path], Array] = read_idx if source["format"] == "idx" else np.load
    inputs, labels = (read(data / source[key])[:wanted] for key in ("inputs", "labels"))
    if workload.encoder:
        return inputs.astype(np.int64), labels.astype(np.int64)
    scaled = inputs / np.float32(255 if inputs.dtype == np.uint8 else 1)
    return scaled.reshape(-1, *workload.shape), labels.astype(np.int64)


def trim_padding(ids: Array) -> Array:
    """Leaves a batch only as wide as its longest sequence."""
    return np.ascontiguousarray(ids[:, : (ids != PADDING).sum(1).max()])


def load_batches(workload: Workload, data: Path, steps: int) -> list[list[Array]]:
    """Each is a list of arrays, with the labels last. Few of them keep a peer's memory low.

    Ragged batches differ in cost, so all of those are loaded.
    """
    size = workload.batch_size
    arrays = load_examples(workload, data, SEQUENCES if workload.ragged else steps * size)
    starts = range(0, len(arrays[0]) - size + 1, size)
    batches = [[array[at : at + size] for array in arrays] for at in starts]
    return [[trim_padding(ids), labels] for ids, labels in batches] if workload.ragged else batches
