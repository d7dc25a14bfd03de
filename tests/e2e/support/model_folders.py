"""Changes copies of the tiny pretrained models, as time, other tools and mistakes would."""

import hashlib
import json

import numpy as np
from safetensors.numpy import load_file, save_file

from support.decoders import copy_decoder
from support.hub import COMMIT
from support.pretrained import FIXTURES, copy_model


def files_of(name):
    folder = FIXTURES / name
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder, change):
    """`change` takes a tensor's name and values, and returns new values or None."""
    path = folder / "model.safetensors"
    changed = {name: change(name, values) for name, values in load_file(path).items()}
    save_file({name: values for name, values in changed.items() if values is not None}, path)


def wide_bert(daemon):
    """A BERT of 3.5 million random weights, which is enough work for several threads."""
    path = "models/wide-bert"
    folder = daemon.data_root / path
    if folder.exists():
        return path
    copy_model(daemon, "bert", path)
    config = json.loads((folder / "config.json").read_text())
    sizes = {config["hidden_size"]: 384, config["intermediate_size"]: 1536}
    random = np.random.default_rng(0)

    def widen(name, values):
        shape = [sizes.get(size, size) for size in values.shape]
        return 0.02 * random.standard_normal(shape, np.float32) + ("LayerNorm.weight" in name)

    change_weights(folder, widen)
    change_json(folder / "config.json", hidden_size=384, intermediate_size=1536)
    return path


def wide_llama(daemon):
    """A Llama of 7 million random weights in float16, which is enough work for several threads."""
    path = copy_decoder(daemon, "llama2", "models/wide-llama")
    folder = daemon.data_root / path
    random = np.random.default_rng(0)

    def widen(name, values):
        shape = [{24: 512, 20: 1536}.get(size, size) for size in values.shape]
        return (0.04 * random.standard_normal(shape) + ("norm" in name)).astype(np.float16)

    change_weights(folder, widen)
    change_json(folder / "config.json", hidden_size=512, intermediate_size=1536, head_dim=128)
    return path


def write_hub_cache(entry, name):
    """Lays a model out as the hub's cache does, and returns the folder of its snapshot."""
    snapshot = entry / "snapshots" / COMMIT
    for folder in "refs", "blobs":
        (entry / folder).mkdir(parents=True)
    (entry / "refs/main").write_text(COMMIT)
    for file, contents in files_of(name).items():
        blob = "blobs/" + hashlib.sha256(contents).hexdigest()
        (entry / blob).write_bytes(contents)
        (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / file).symlink_to("../" * (2 + file.count("/")) + blob)
    return snapshot
