"""The preset `resnet`, and the defaults for a folder of images."""

import numpy as np
import pytest
from PIL import Image

from support.archives import zip_of
from support.files import save_npy
from support.harness import patched
from support.images import encode, expected, folder, listed, noise, spec_for
from support.onnx_export import Export, assert_close, predict


def stripes(seed, upright):
    """Both kinds have the same colours, so only a convolution can tell them apart."""
    random = np.random.default_rng(seed)
    pixels = np.tile(random.integers(200, size=(8, 1, 3)), (1, 8, 1))
    pixels += random.integers(30, size=pixels.shape)
    return encode(Image.fromarray((pixels.swapaxes(0, 1) if upright else pixels).astype(np.uint8)))


def only_data(path, **patch):
    return patched({"data": {"train": {"path": path}}}, patch)


@pytest.mark.slow
def test_an_archive_is_all_that_a_spec_needs(shared_daemon):
    kinds = ["flat", "upright"]
    files = {f"stripes/{kinds[i % 2]}/{i}.png": stripes(i, i % 2) for i in range(60)}
    spec = only_data(shared_daemon.upload("stripes.zip", zip_of(files)))
    (warning,) = shared_daemon.dry_run(spec)["plan"]["warnings"]
    assert "model.pretrained" in warning

    job = shared_daemon.run(spec)
    unseen = [stripes(100 + i, i % 2) for i in range(20)]
    assert [each["label"] for each in shared_daemon.predict(job, listed(*unseen))] == kinds * 10
    pixels = np.stack([expected(file, 8, 8) for file in unseen])
    answers = predict(shared_daemon, job, listed(*unseen), kinds)
    assert_close(Export(shared_daemon, job).run({"inputs": pixels}), answers)


def test_the_defaults_yield_to_the_spec_and_resolve_to_themselves(shared_daemon):
    path = folder(shared_daemon, "usual")
    usual = shared_daemon.dry_run(only_data(path))["spec"]
    assert usual["data"]["augment"] == {"flip": True, "pad": 2, "mixup": 0}
    assert (usual["optimizer"]["type"], usual["trainer"]["train_epochs"]) == ("adamw", 100)
    assert "early_stopping" not in usual["trainer"]
    assert shared_daemon.dry_run(only_data(path, model={"preset": "resnet"}))["spec"] == usual
    assert shared_daemon.dry_run(usual)["spec"] == usual

    grey = shared_daemon.dry_run(only_data(path, data={"train": {"channels": 1}}))["spec"]
    assert not grey["data"]["augment"]["flip"]
    own = only_data(path, data={"augment": {}, "batch_size": 4}, trainer={"train_steps": 3})
    own = shared_daemon.dry_run(own)["spec"]
    assert (own["data"]["augment"]["pad"], own["data"]["batch_size"]) == (0, 4)
    assert "train_epochs" not in own["trainer"]


def test_other_models_get_none_of_them(shared_daemon):
    spec = spec_for(folder(shared_daemon, "layers"))
    answer = shared_daemon.dry_run(spec)
    assert "augment" not in answer["spec"]["data"]
    assert answer["plan"]["warnings"] == []
    del spec["trainer"]
    assert shared_daemon.refuse(spec)["param"] == "trainer.train_steps"


@pytest.mark.parametrize(("size", "first"), [(32, 32), (33, 17), (64, 32), (224, 28)])
def test_the_stem_shrinks_an_image_to_32_a_side(shared_daemon, size, first):
    model = {"preset": "resnet", "widths": [4, 6], "depth": 2}
    spec = only_data(folder(shared_daemon, "sizes"), data={"train": {"size": size}}, model=model)
    layers = shared_daemon.dry_run(spec)["plan"]["layers"]
    shapes = {layer["name"]: layer["output_shape"] for layer in layers}
    second = (first + 1) // 2
    assert (shapes["stage0_1"], shapes["stage1_1"]) == ([first, first, 4], [second, second, 6])
    assert shapes["head"] == [2]


def test_it_takes_arrays_of_images_and_no_others(shared_daemon):
    def spec(pixels):
        source = save_npy(shared_daemon, "arrays", pixels, np.arange(6) % 3)
        model = {"preset": "resnet", "widths": [4]}
        return {"data": {"train": source}, "model": model, "trainer": {"train_steps": 1}}

    pixels = np.stack([np.asarray(noise(i, 6, 6))[..., 0] for i in range(6)])
    job = shared_daemon.run(spec(pixels))
    assert len(shared_daemon.predict(job, {"inputs": pixels.tolist()})[0]["probabilities"]) == 3
    assert shared_daemon.refuse(spec(pixels.reshape(6, -1)))["param"] == "model.preset"
