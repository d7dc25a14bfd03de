"""Rewrites a checkpoint as another release would have described its preprocessing."""

import ctypes
import json

from safetensors.numpy import load_file, save

from support.files import metadata, step_file
from support.harness import patched

BLANK = "xxh3:" + "0" * 16


def checksum(file):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    return f"xxh3:{xxh3(file, len(file)):016x}"


def with_metadata(path, **values):
    """The file's bytes, with those JSON values in its metadata and a new checksum."""
    changed = {key: json.dumps(value) for key, value in values.items()}
    file = save(load_file(path), metadata(path) | changed | {"checksum": BLANK})
    return file.replace(BLANK.encode(), checksum(file).encode())


def with_fitted(daemon, job, step, model_dir, **patch):
    """Starts `model_dir` with that checkpoint of the job, its `fitted` under a merge patch."""
    path = daemon.model_dir(job) / "checkpoints" / step_file(step)
    preprocessing = patched(json.loads(metadata(path)["preprocessing"]), {"fitted": patch})
    folder = daemon.runs_root / model_dir / "checkpoints"
    folder.mkdir(parents=True)
    (folder / path.name).write_bytes(with_metadata(path, preprocessing=preprocessing))
