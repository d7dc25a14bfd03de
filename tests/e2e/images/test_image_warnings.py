"""Images that become blank, the settings that prevent it, and a path one folder too high."""

import numpy as np
import pytest
from PIL import Image

from support.images import (
    encode,
    expected,
    folder,
    listed,
    noise,
    pixels_seen,
    spec_for,
    write_tree,
)


def stripe(side, seed):
    """Which of 8 by 8 pixels belong to a stripe on that side."""
    mask = np.zeros((8, 8), bool)
    mask[:, (4 * side + seed % 4)] = True
    return mask


def icon(side, seed):
    pixels = np.full((8, 8, 4), 255, np.uint8)
    pixels[..., 3] *= stripe(side, seed)
    return encode(Image.fromarray(pixels), mode="RGBA")


def scan(side, seed):
    return encode(Image.fromarray(7 + stripe(side, seed) * np.uint16(100)), mode="I;16")


def warnings_of(daemon, spec):
    return daemon.dry_run(spec)["plan"]["warnings"]


def answer_for(daemon, job, *files):
    return daemon.post(daemon.path(job, "predict"), listed(*files)).expect(200)


@pytest.mark.parametrize(
    ("make", "advice", "setting"),
    [
        (icon, '"background": "black"', {"background": "black"}),
        (scan, '"range": [7, 107]', {"range": [7, 107]}),
    ],
)
def test_blank_images_are_counted_and_the_advice_cures_them(shared_daemon, make, advice, setting):
    daemon, path = shared_daemon, make.__name__
    files = {f"{side}/{i}.png": make(side, i) for side in (0, 1) for i in range(10)}
    write_tree(daemon.data_root / path, files)
    blank = daemon.run(spec_for(path))
    (warning,) = blank["warnings"]
    assert [warning] == warnings_of(daemon, spec_for(path))
    assert ("20 of the 20 images become blank" in warning, advice in warning) == (True, True)
    (warning,) = answer_for(daemon, blank, make(0, 0), encode(noise(0)))["warnings"]
    assert ("1 of the 2 images become blank" in warning, advice in warning) == (True, True)

    spec = spec_for(path, data={"train": setting}, trainer={"train_steps": 60})
    job = daemon.run(spec)
    answer = answer_for(daemon, job, *files.values())
    assert [each["label"] for each in answer["predictions"]] == ["0"] * 10 + ["1"] * 10
    assert job["warnings"] == answer["warnings"] == []
    white_on_black = [np.repeat(255 * stripe(0, 0), 3 if make is icon else 1).tolist()]
    assert daemon.predict(job, {"inputs": white_on_black}) == answer["predictions"][:1]

    later = {"mode": "eval", "model_dir": job["model_dir"], "data": {"eval": {"path": path}}}
    assert daemon.run(later)["metrics"]["val"]["accuracy"] == 1
    start = {"init_from": {"path": f"run:{job['model_dir']}/exports/model.safetensors"}}
    assert not any("blank" in each for each in warnings_of(daemon, spec_for(path, trainer=start)))
    changed = spec | {"model_dir": blank["model_dir"], "if_exists": "resume"}
    assert daemon.refuse(changed)["param"] == f"data.train.{next(iter(setting))}"


def test_the_background_and_the_range_give_the_right_pixels(shared_daemon):
    values = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    files = {
        "alpha": encode(noise(0, 256, 256), mode="RGBA"),
        "deep": encode(Image.fromarray(values), mode="I;16"),
    }
    for name, low, high in ("auto", 0, 65535), ("black", 0, 4095), ("grey", 1000, 3001):
        source = {"background": name, "range": [low, high]}
        seen = pixels_seen(shared_daemon, name, files, 256, 256, 3, **source)
        colour = "white" if name == "auto" else name
        assert abs(seen["alpha"] - expected(files["alpha"], 256, 256, 3, colour)).max() < 0.01
        levels = np.clip(np.floor((values - float(low)) * 255 / (high - low) + 0.5), 0, 255)
        assert abs(seen["deep"] - levels[..., None]).max() < 0.01


@pytest.mark.parametrize("bounds", [[5, 5], [9, 1], [0, 65536], [None, 1], ["a", 1], [0.5, 9], [1]])
def test_a_bad_range_is_refused(shared_daemon, bounds):
    spec = spec_for(folder(shared_daemon, "pets"), data={"train": {"range": bounds}})
    assert shared_daemon.refuse(spec)["param"].startswith("data.train.range")


def test_flat_files_matter_only_where_classes_share_their_colour(shared_daemon):
    def flat(label, colour):
        return {f"{label}/{i}.png": encode(Image.new("RGB", (9, 9), colour)) for i in range(3)}

    path = folder(shared_daemon, "flat", flat("cat", "red") | flat("dog", "blue"), counts=(5, 5))
    assert warnings_of(shared_daemon, spec_for(path)) == []
    write_tree(shared_daemon.data_root / path, flat("dog", "red"))
    (warning,) = warnings_of(shared_daemon, spec_for(path))
    assert "6 of the 10 images are blank" in warning


@pytest.mark.parametrize(
    ("folders", "advised"),
    [
        ("train/cat train/dog val/cat val/dog", ["train", "val"]),
        ("Testing/cat Testing/dog Training/cat Training/dog", ["Training", "Testing"]),
        ("seg_pred seg_test/cat seg_train/cat", ["seg_train", "seg_test"]),
        ("test/cat train/cat valid/cat", ["train", "valid"]),
        ("test train/cat train/dog", ["train"]),
        ("bus/red train/red", []),
        ("bus test_tube train", []),
    ],
)
def test_a_data_sets_top_folder_is_noticed(shared_daemon, folders, advised):
    path = folders.replace("/", "-").replace(" ", "_")
    files = {f"{each}/{i}.png": encode(noise(i)) for each in folders.split() for i in range(3)}
    write_tree(shared_daemon.data_root / path, files)
    classes = len({each.split("/")[0] for each in folders.split()})
    warnings = warnings_of(shared_daemon, spec_for(path, classes))
    assert len(warnings) == bool(advised)
    for message in *warnings, shared_daemon.refuse(spec_for(path, 9))["hint"]:
        assert all(f'"{path}/{name}"' in message for name in advised)
