"""Writes files as torch.save does, without torch. The unit tests read ones from torch itself."""

import io
import pickle
import struct
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage"}


@dataclass
class Call:
    """Python's pickle would call `function`, a name with its module, with `arguments`."""

    function: str
    arguments: tuple[Any, ...]


def global_opcode(name):
    return pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode()


def tensor_opcodes(array, key):
    kind = global_opcode(f"torch.{STORAGES[array.dtype.name]}")
    rest = b"".join(opcodes(each, []) for each in (key, "cpu", array.size))
    strides = tuple(stride // array.itemsize for stride in array.strides)
    view = b"".join(opcodes(each, []) for each in (0, array.shape, strides, 0, {}))
    persistent = b"(" + opcodes("storage", []) + kind + rest + b"tQ"
    return global_opcode("torch._utils._rebuild_tensor_v2") + b"(" + persistent + view + b"tR"


def opcodes(value, storages):
    """Adds the bytes of each array to `storages`."""
    if isinstance(value, np.ndarray):
        storages.append(value.tobytes())
        return tensor_opcodes(value.copy(), str(len(storages) - 1))
    if isinstance(value, Call):
        return global_opcode(value.function) + opcodes(value.arguments, storages) + b"R"
    if isinstance(value, dict):
        members = (opcodes(each, storages) for pair in value.items() for each in pair)
        return b"}(" + b"".join(members) + b"u"
    if isinstance(value, tuple):
        return b"(" + b"".join(opcodes(each, storages) for each in value) + b"t"
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
    return b"J" + struct.pack("<i", value)


def pickle_of(value, storages):
    return b"\x80\x02" + opcodes(value, storages) + b"."


def torch_file(value, method=zipfile.ZIP_STORED):
    """`value` is made of dicts, tuples, strings, integers, NumPy arrays and calls."""
    storages: list[bytes] = []
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("archive/data.pkl", pickle_of(value, storages))
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage)
        archive.writestr("archive/version", "3\n")
    return file.getvalue()
