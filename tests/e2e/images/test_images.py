"""Folders of images and predictions for image files, with Pillow as the other decoder."""

import base64
import gzip
import json
import os
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load

from support.files import bits, final_weights, save_npy
from support.harness import SLOWDOWN, endless_spec
from support.images import (
    encode,
    expected,
    folder,
    interlaced_png,
    listed,
    noise,
    pixels_seen,
    png_of,
    spec_for,
    write_tree,
)

RNG = np.random.default_rng(1)
PNG, JPEG = encode(noise(0)), encode(noise(0), "JPEG")
BOMB = png_of(60000, 60000, 1, 0, 0, bytes(1000))
DEEP = RNG.integers(1 << 16, size=(13, 11, 3), dtype=np.uint16)
PHOTO = noise(5, 4, 5).convert("RGB").resize((403, 301), Image.Resampling.BICUBIC)
KINDS = {
    **{f"png {mode}": encode(noise(1), mode=mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"jpeg {mode}": encode(noise(2), "JPEG", mode) for mode in ("L", "RGB", "CMYK")},
    **{f"jpeg turned {n}": encode(noise(3), "JPEG", orientation=n) for n in range(1, 9)},
    "png turned": encode(noise(3), orientation=6),
    "4-bit palette": encode(noise(4).convert("RGB").quantize(16), mode="P", bits=4, transparency=3),
    "16-bit grey": encode(Image.fromarray(DEEP[..., 0]), mode="I;16"),
    "interlaced": interlaced_png((DEEP >> 8).astype(np.uint8)),
    "interlaced, 16 bits": interlaced_png((DEEP >> 8) * 257),
    "progressive": encode(noise(4), "JPEG", progressive=True),
    "one pixel": encode(noise(4, 1, 1)),
    "a photo": encode(PHOTO, "JPEG", orientation=8),
    **{
        f"size {n}": encode(noise(n, *RNG.integers(1, 40, size=2)), orientation=n % 8 + 1)
        for n in range(24)
    },
}


def probabilities(predictions):
    return np.array([list(each["probabilities"].values()) for each in predictions])


@pytest.mark.parametrize("channels", [3, 1])
def test_every_kind_of_file_gives_pillows_pixels(shared_daemon, channels):
    seen = pixels_seen(shared_daemon, f"kinds{channels}", KINDS, 6, 9, channels)
    for name, pixels in seen.items():
        miss = abs(pixels - expected(KINDS[name], 6, 9, channels))
        # Pillow rounds between its two passes, and decodes a large JPEG at its full size.
        assert miss.max() < (2.01 if name == "a photo" else 1.01), name


@pytest.fixture(scope="module")
def pets(shared_daemon):
    """Three classes that differ in brightness."""
    files = {
        f"{label}/{i}.{kind}": encode(Image.eval(noise(i), lambda v, b=base: b + v // 3), kind)
        for label, base in (("bird", 160), ("chat é", 0), ("dog", 80))
        for i, kind in enumerate(["PNG", "JPEG"] * 10)
    }
    write_tree(shared_daemon.data_root / "pets", files)
    data = {"train": {"size": [6, 9]}, "augment": {"flip": True, "mixup": 0.2}}
    return shared_daemon.run(spec_for("pets", 3, data=data, trainer={"train_steps": 40}))


def forward(daemon, job, pixels):
    weights = load(daemon.export(job))
    logits = pixels.reshape(len(pixels), -1) / 255 @ weights["params/head/kernel"]
    odds = np.exp(logits + weights["params/head/bias"])
    return odds / odds.sum(1, keepdims=True)


def test_predictions_and_onnx_agree_with_numpy_and_name_the_classes(shared_daemon, pets):
    files = [encode(noise(seed, 6, 9)) for seed in range(19)]
    pixels = np.stack([expected(file, 6, 9) for file in files])
    answers = shared_daemon.predict(pets, listed(*files))
    assert list(answers[0]["probabilities"]) == ["bird", "chat é", "dog"]
    assert all(a["label"] == max(a["probabilities"], key=a["probabilities"].get) for a in answers)
    wanted = forward(shared_daemon, pets, pixels)
    np.testing.assert_allclose(probabilities(answers), wanted, atol=1e-5)
    assert shared_daemon.predict(pets, {"inputs": pixels.tolist()}) == answers

    url = "data:image/png;base64," + base64.encodebytes(files[18]).decode()
    unpadded = base64.urlsafe_b64encode(files[18]).decode().rstrip("=")
    for body in (files[18], gzip.compress(files[18]), {"images": [url]}, {"images": [unpadded]}):
        assert shared_daemon.predict(pets, body) == answers[18:]
    assert shared_daemon.predict(pets, {"images": []}) == []

    session = onnxruntime.InferenceSession(shared_daemon.export(pets, "onnx"))
    np.testing.assert_allclose(session.run(None, {"inputs": pixels})[0], wanted, atol=1e-5)
    labels = session.get_modelmeta().custom_metadata_map["labels"]
    assert json.loads(labels) == ["bird", "chat é", "dog"]


def test_an_eval_folder_gets_the_runs_classes_and_size(shared_daemon, pets):
    files = [encode(noise(0), "JPEG"), encode(noise(1, 50, 9), mode="L")]
    write_tree(shared_daemon.data_root / "dogs.v2", {"dog/a.jpg": files[0], "dog/b.png": files[1]})
    source = {"format": "images", "path": "dogs.v2"}
    spec = {"mode": "eval", "model_dir": pets["model_dir"], "data": {"eval": source}}
    scores = shared_daemon.run(spec)["metrics"]["val"]
    answers = shared_daemon.predict(pets, listed(*files), checkpoint="latest")
    assert scores["loss"] == pytest.approx(-np.log(probabilities(answers)[:, 2]).mean(), rel=1e-5)

    plan = shared_daemon.dry_run(spec_for("pets", 3, data={"eval": {"path": "dogs.v2"}}))["plan"]
    assert plan["data"]["val"]["classes"] == {"bird": 0, "chat é": 0, "dog": 2}
    assert plan["data"]["val"]["shape"] == [20, 30, 3]
    other = spec_for("pets", 3, data={"eval": {"path": folder(shared_daemon, "other")}})
    error = shared_daemon.refuse(other)
    assert (error["param"], '"cat"' in error["message"]) == ("data.eval.path", True)


def test_a_warm_start_keeps_the_size_and_has_its_own_classes(shared_daemon, pets):
    start = {"path": f"run:{pets['model_dir']}/exports/model.safetensors"}
    path = folder(shared_daemon, "three", {"eel/0.png": PNG})
    job = shared_daemon.run(spec_for(path, 3, trainer={"init_from": start}))
    assert list(shared_daemon.predict(job, PNG)[0]["probabilities"]) == ["cat", "dog", "eel"]


def test_defaults_strays_and_the_stratified_tenth(shared_daemon):
    strays = [".DS_Store", "README", "__MACOSX/cat/._0.png", ".git/x", "cat/Thumbs.db"]
    strays += ["cat/._0.png", "cat/notes.txt", "dog/.ipynb_checkpoints/0.png"]
    files = dict.fromkeys(strays, b"not an image") | {"cover.png": PNG, "dog/a/b/no-ending": PNG}
    path = folder(shared_daemon, "uneven", files, counts=(50, 9))
    os.mkfifo(shared_daemon.data_root / path / "cat" / "pipe.png")
    for seed in range(3):
        answer = shared_daemon.dry_run(spec_for(path + "/" * seed, seed=seed))
        data = answer["plan"]["data"]
        assert data["train"]["classes"] == {"cat": 45, "dog": 9}
        assert data["val"]["classes"] == {"cat": 5, "dog": 1}
    assert (data["train"]["format"], data["train"]["shape"]) == ("images", [20, 30, 3])
    assert shared_daemon.dry_run(answer["spec"]) == answer

    grey = {f"{n}/0.png": encode(noise(0, 9, n), mode="LA") for n in (4, 5)}
    write_tree(shared_daemon.data_root / "grey", grey)
    plan = shared_daemon.dry_run(spec_for("grey", data={"evals": {}}))["plan"]
    assert plan["data"]["train"]["shape"] == [64, 64, 1]
    assert shared_daemon.refuse(spec_for("grey"))["param"] == "data.eval.fraction"


def test_a_table_without_an_ending_is_still_a_table(shared_daemon):
    (shared_daemon.data_root / "sums").write_text(
        "x,y\n" + "".join(f"{i},{i}.5\n" for i in range(50))
    )
    spec = {"data": {"train": {"path": "sums"}, "eval": {"path": "sums"}, "target": "y"}}
    assert shared_daemon.dry_run(spec)["plan"]["data"]["val"]["format"] == "csv"


def test_a_folder_with_a_dot_in_its_name_is_still_a_folder(shared_daemon):
    plan = shared_daemon.dry_run(spec_for(folder(shared_daemon, "a.b")))["plan"]
    assert plan["data"]["train"]["format"] == "images"


def huge_jpeg():
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + b"\xff\x00\xff\x00" + JPEG[at + 4 :]


def many_scans():
    file = encode(noise(0), "JPEG", progressive=True)
    first = file.index(b"\xff\xda")
    second = file.index(b"\xff\xc4", first)
    return file[:first] + file[first:second] * 300 + file[second:]


FAULTS = {
    "empty": (b"", "is empty"),
    "text": (b"<html>404</html>", "is an HTML page"),
    "tiff": (encode(noise(0), "TIFF"), "is a TIFF file"),
    "gif-cut": (encode(noise(0), "GIF")[:-100], "cut short"),
    "bmp-cut": (encode(noise(0), "BMP")[:-100], "cut short"),
    "webp-cut": (encode(noise(0), "WEBP")[:-100], "cut short"),
    "bomb": (BOMB, "too large"),
    "jpeg-bomb": (huge_jpeg(), "too large"),
    "png-header": (PNG[:20], "cut short"),
    "png-cut": (PNG[:-300], "cut short"),
    "jpeg-cut": (JPEG[:-100], "cut short"),
    "jpeg-hole": (JPEG[:-100] + JPEG[-2:], "premature end"),
    "png-damaged": (PNG[:99] + bytes(9) + PNG[108:], "cannot be read"),
    "scans": (many_scans(), "too many scans"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named(shared_daemon, pets, fault):
    contents, words = FAULTS[fault]
    log = len(shared_daemon.log)
    path = folder(shared_daemon, fault, {"dog/bad.jpg": contents})
    answer = shared_daemon.post("/v1/jobs", spec_for(path))
    job = answer.status == 201 and shared_daemon.wait(answer.json, "failed")
    error = job["error"] if job else answer.error(422)
    assert (error["code"], error["param"]) == ("bad_data", "data.train.path")
    assert f"{path}/dog/bad.jpg" in error["message"]
    assert words in error["message"]

    error = shared_daemon.post(shared_daemon.path(pets, "predict"), listed(PNG, contents)).error(
        422
    )
    assert (error["param"], words in error["message"]) == ("images[1]", True)
    assert all(
        words not in line or "bad.jpg" in line for line in shared_daemon.log[log:].splitlines()
    )


def test_a_bad_folder_is_named(shared_daemon):
    root = shared_daemon.data_root
    write_tree(root, {"one/cat/0.png": PNG, "flat/0.png": PNG, os.fsdecode(b"odd/\xff/0.png"): PNG})
    (root / folder(shared_daemon, "loop") / "cat" / "again").symlink_to(".")
    for path, words in {
        folder(shared_daemon, "hollow", {"eel/README": b"soon"}): "hollow/eel has no PNG, JPEG",
        "one": "a single class",
        "flat": "no folder in it",
        "missing": "No such file",
        "odd": "not UTF-8",
        "loop": "folders deep",
        "flat/0.png": "not a folder",
        "upload:pets": "not a folder",
    }.items():
        error = shared_daemon.refuse(spec_for(path, data={"train": {"format": "images"}}))
        assert (error["param"], words in error["message"]) == ("data.train.path", True), error
    two = folder(shared_daemon, "two")
    assert shared_daemon.refuse(spec_for(two, 3))["param"] == "model"
    error = shared_daemon.refuse(spec_for(two, data={"train": {"channels": 2}}))
    assert error["param"] == "data.train.channels"


@pytest.mark.parametrize("link", ["eel", "cat/more", "cat/9.png"])
def test_links_are_followed_inside_the_roots_only(shared_daemon, tmp_path, link):
    path = folder(shared_daemon, "link-" + link.replace("/", "-").replace(".", "-"))
    place, inside = shared_daemon.data_root / path / link, shared_daemon.data_root / "store"
    for store in (inside, tmp_path):
        write_tree(store, {"0.png": PNG})
    name = "0.png" if link.endswith(".png") else ""
    spec = spec_for(path, 3 if link == "eel" else 2, data={"evals": {}})
    place.symlink_to(inside / name)
    assert shared_daemon.dry_run(spec)["plan"]["data"]["train"]["examples"] == 7
    place.unlink()
    place.symlink_to(tmp_path / name)
    assert f"{path}/{link} leads outside" in shared_daemon.refuse(spec, 403)["message"]


def test_the_cache_is_used_until_a_file_changes(daemon):
    spec = spec_for(folder(daemon, "pets"), data={"evals": {}})

    def run():
        weights = bits(final_weights(daemon, daemon.run(spec)))
        return weights, {each.stat().st_ino for each in (daemon.state_dir / "cache").iterdir()}

    first = run()
    assert (run(), len(first[1])) == (first, 1)
    file = daemon.data_root / "pets/cat/0.png"
    before = file.stat()
    file.write_bytes(encode(noise(77)).ljust(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run()[0] != first[0]


@pytest.mark.parametrize("change", ["copied", "cat/0.png", "cat/new.png", "eel/0.png"])
def test_a_job_notices_that_its_folder_changed(daemon, change):
    spec = spec_for(folder(daemon, "pets")) | {"trainer": endless_spec()["trainer"]}
    job = daemon.wait_for_step(daemon.submit(spec), 1)
    daemon.stop()
    shutil.copytree(
        (daemon.data_root / "pets").rename(daemon.data_root / "old"), daemon.data_root / "pets"
    )
    if change == "copied":
        step = daemon.start().job(job)["step"]
        daemon.wait_for_step(job, step + 4000)
    else:
        write_tree(daemon.data_root / "pets", {change: encode(noise(77))})
        assert daemon.start().wait(job, "failed")["reason"] == "data_changed"


@pytest.mark.threaded
def test_decoding_can_be_cancelled(daemon):
    """It would take minutes."""
    root = daemon.data_root / folder(
        daemon, "slow", {"cat/big.png": encode(Image.new("1", (6000, 6000)), mode="1")}
    )
    for i in range(2000):
        (root / "cat" / f"big{i}.png").hardlink_to(root / "cat" / "big.png")
    job = daemon.submit(spec_for("slow"))
    daemon.wait_until(job, lambda now: now["state"] == "running")
    daemon.post(daemon.path(job, "cancel")).expect(200)
    daemon.wait(job, "cancelled", timeout=10 * SLOWDOWN)


def test_arrays_of_bytes_take_image_files_and_floats_do_not(shared_daemon):
    pixels = RNG.integers(256, size=(8, 6, 9), dtype=np.uint8)
    jobs = [
        shared_daemon.run(
            spec_for("") | {"data": {"train": save_npy(shared_daemon, "a", each, [0, 1] * 4)}}
        )
        for each in (pixels, pixels / 255)
    ]
    file = encode(Image.fromarray(pixels[0]), mode="L")
    wanted = shared_daemon.predict(jobs[0], {"inputs": pixels[:1].tolist()})
    assert shared_daemon.predict(jobs[0], file) == wanted
    error = shared_daemon.post(shared_daemon.path(jobs[1], "predict"), file).error(422)
    assert error["hint"] == 'this model takes {"inputs": [array, ...]}'


def test_bad_requests_are_refused(shared_daemon, pets):
    path = shared_daemon.path(pets, "predict")
    for item in (5, "a*b", "YQ==YQ=="):
        error = shared_daemon.post(path, {"images": [item]}).error(422)
        assert (error["param"], "base64" in error["message"]) == ("images[0]", True)
    assert "--data-binary" in shared_daemon.post(path, JPEG[:300]).error(422)["hint"]
    large = png_of(11000, 11000, 1, 0, 0, b"")
    assert "pixels together" in shared_daemon.post(path, listed(*[large] * 9)).error(422)["message"]


def test_decoding_counts_against_the_memory_budget(start_daemon):
    daemon = start_daemon(args=["--memory", "64M"])
    job = daemon.run(spec_for(folder(daemon, "pets")))
    answer = daemon.post(daemon.path(job, "predict"), png_of(9000, 9000, 8, 2, 1, b""))
    assert "decoding the images" in answer.json["error"]["message"]
    assert len(daemon.predict(job, PNG)) == 1
