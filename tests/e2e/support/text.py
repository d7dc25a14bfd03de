"""A language model that is small enough to train in a test."""

SMALL = {"width": 32, "depth": 1, "heads": 2}


def language_spec(preset, steps=4, **source):
    return {
        "data": {"batch_size": 8, "train": {"path": "cycle.txt", "length": 8} | source},
        "model": {"preset": preset} | SMALL,
        "optimizer": {"learning_rate": 0.01},
        "trainer": {"train_steps": steps, "eval_every_steps": steps},
    }
