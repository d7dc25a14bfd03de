"""Whatever NumPy saves trains the same model as the float32 that NumPy converts it to."""

import io
import itertools
import zipfile

import numpy as np
import pytest

from support.files import bits, final_weights, save_npy
from support.harness import tiny_spec

RNG = np.random.default_rng(3)
INPUTS = RNG.normal(size=(12, 3, 5)).astype(np.float32)
LABELS = RNG.integers(2, size=12)


def spec_for(source):
    layers = [{"type": "flatten"}, {"type": "dense", "units": 2}]
    trainer = {"train_steps": 2, "eval_every_steps": 2}
    spec = tiny_spec(mode="train", model={"layers": layers}, trainer=trainer)
    return spec | {"data": {"batch_size": 6, "train": source}}


def trained(daemon, source):
    return bits(final_weights(daemon, daemon.run(spec_for(source))))


def archive_of(save, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    "kind", ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_any_type_order_and_endianness(shared_daemon, kind):
    if kind[0] in "iu":
        limits, rng = np.iinfo(kind), np.random.default_rng(4)
        inputs = rng.integers(limits.min, limits.max, INPUTS.shape, kind, endpoint=True)
        scale = {"scale": 2.0**-limits.bits}
    else:
        inputs, scale = (INPUTS > 0 if kind == "b1" else INPUTS / np.pi).astype(kind), {}
    plain = save_npy(shared_daemon, "plain", inputs.astype(np.float32), LABELS)
    expected = trained(shared_daemon, plain | scale)
    for endianness, order in itertools.product("<>", "CF"):
        arrays = (array.astype(endianness + kind, order) for array in (inputs, LABELS))
        assert trained(shared_daemon, save_npy(shared_daemon, "typed", *arrays) | scale) == expected


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_read_as_its_arrays_are(shared_daemon, save):
    expected = trained(shared_daemon, save_npy(shared_daemon, "plain", INPUTS, LABELS))
    other = np.array(["not", "read"])
    file = archive_of(save, other=other, y=LABELS.astype(">i2"), x=np.asfortranarray(INPUTS))
    for name, inputs in ("both.npz", "x"), ("no-ending", "x.npy"):
        source = {"path": shared_daemon.upload(name, file), "inputs": inputs, "labels": "y"}
        assert trained(shared_daemon, source) == expected


def test_a_bad_archive_is_explained(shared_daemon):
    def source(file, **members):
        return spec_for({"path": shared_daemon.upload("bad.npz", file)} | members)

    def refusal(file, **members):
        error = shared_daemon.refuse(source(file, **members))
        return error["param"].removeprefix("data.train."), error["message"]

    file = archive_of(np.savez, x=INPUTS, y=LABELS, few=LABELS[:5], words=np.array(["a"]))
    for members, param in ({}, "inputs"), ({"inputs": "x", "labels": "z"}, "labels"):
        at, message = refusal(file, **members)
        assert at == param and '"x", "y", "few", "words"' in message
    assert "few in upload:bad.npz has 5 labels" in refusal(file, inputs="x", labels="few")[1]
    assert "holds strings" in refusal(file, inputs="words", labels="y")[1]
    for damaged in file[:-30], b"", b"a,b\n1,2\n":
        assert refusal(damaged, inputs="x", labels="y")[0] == "path"

    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"")
    assert "neither stored nor deflated" in refusal(packed.getvalue(), inputs="x", labels="x")[1]

    flipped = file.replace(INPUTS.tobytes(), (-INPUTS).tobytes())
    job = shared_daemon.run(source(flipped, inputs="x", labels="y"), "failed")
    assert "CRC" in job["error"]["message"]
