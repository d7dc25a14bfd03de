"""Real trainers beside a daemon that is killed meanwhile. scripts/check-pretrained runs these."""

import csv

import numpy as np
import pytest

from support.files import save_npy
from support.pretrained import (
    CLASSES,
    FIXTURES,
    LABELS,
    TEXTS,
    assert_matches,
    copy_model,
    log_softmax,
    photos,
    request_for,
    write_photos,
)
from support.watching import finish, loss_of, scored_steps, skips, watch_spec, watched

pytestmark = pytest.mark.peers


class Referee:
    """Keeps PyTorch's logits for each save, and has the daemon down during the `unwatched` ones."""

    def __init__(self, daemon, job, labels, unwatched):
        self.daemon, self.job, self.labels, self.unwatched = daemon, job, labels, unwatched
        self.logits = {}

    def saved(self, step, logits):
        self.logits[step] = logits.detach().numpy()
        if step in self.unwatched:
            return
        if not self.daemon.process:
            self.daemon.start()
        self.daemon.wait_for_step(self.job, step)

    def before_saving(self, step):
        if step in self.unwatched:
            self.daemon.kill()

    def check(self, removed):
        daemon, job = self.daemon, self.job
        assert skips(daemon, job) == [(step, "removed") for step in removed]
        assert scored_steps(daemon, job) == [step for step in self.logits if step not in removed]
        rows = daemon.metrics(job)
        for row in rows:
            logits = self.logits[row["step"]]
            accuracy = (logits.argmax(-1) == self.labels).mean()
            ours = np.array([row["values"]["loss"], row["values"]["accuracy"]])
            assert_matches(ours, [loss_of(logits, self.labels), accuracy], f"step {row['step']}")
        assert np.ptp([row["values"]["loss"] for row in rows]) > 1e-2
        return self.logits[daemon.job(job)["best"]["step"]]


def train(model, examples, folder, referee, inputs, **arguments):
    import transformers

    class Saves(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            referee.before_saving(state.global_step)

        def on_save(self, args, state, control, **_):
            referee.saved(state.global_step, model.eval()(**inputs).logits)
            model.train()

    processor = arguments.pop("processing_class", None)
    arguments = {"learning_rate": 1e-2, "max_steps": 35, "save_steps": 5} | arguments
    transformers.Trainer(
        model,
        transformers.TrainingArguments(
            folder, save_total_limit=2, use_cpu=True, disable_tqdm=True, **arguments
        ),
        train_dataset=examples,
        processing_class=processor,
        callbacks=[Saves()],
    ).train()


def text_data(daemon, names):
    with (daemon.data_root / "holdout.csv").open("w", newline="") as file:
        rows = [(row, TEXTS[row], names[label]) for row, label in enumerate(LABELS)]
        csv.writer(file).writerows([("id", "text", "category"), *rows])
    return {"eval": {"path": "holdout.csv"}, "target": "category", "columns": {"text": "text"}}


def tokenized(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(FIXTURES / name)
    inputs = tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")
    return tokenizer, inputs, as_examples(inputs)


def as_examples(inputs):
    return [{k: v[i] for k, v in inputs.items()} | {"labels": y} for i, y in enumerate(LABELS)]


def test_a_trainer_that_prunes_its_checkpoints(daemon):
    import transformers

    names = ["red", "blue", "green"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        FIXTURES / "bert", id2label=dict(enumerate(names))
    )
    tokenizer, inputs, examples = tokenized("bert")
    job = daemon.submit(watch_spec(text_data(daemon, names)))
    referee = Referee(daemon, job, LABELS, unwatched=[15, 20, 25])
    train(model, examples, watched(daemon), referee, inputs, processing_class=tokenizer)
    finish(daemon, job, watched(daemon))

    best = referee.check(removed=[15, 20])
    predictions = daemon.predict(job, request_for(TEXTS))
    logs = np.log([[each["probabilities"][name] for name in names] for each in predictions])
    assert_matches(logs, log_softmax(best))


@pytest.mark.parametrize("name", ["bert", "distilbert", "roberta", "vit", "resnet-basic"])
def test_a_trainer_of_an_adapter(daemon, name):
    import peft
    import torch
    import transformers

    if name in ("vit", "resnet-basic"):
        auto, data = transformers.AutoModelForImageClassification, write_photos(daemon)
        processor = transformers.AutoImageProcessor.from_pretrained(FIXTURES / name)
        inputs = processor(photos(), return_tensors="pt")
        examples, data = as_examples(inputs), {"eval": data["eval"]}
        targets = ["q_proj", "fc1"] if name == "vit" else ["convolution"]
        config = peft.LoraConfig(r=2, target_modules=targets, modules_to_save=["classifier"])
    else:
        auto, data = transformers.AutoModelForSequenceClassification, text_data(daemon, CLASSES)
        _, inputs, examples = tokenized(name)
        config = peft.LoraConfig(
            task_type="SEQ_CLS", r=4, lora_alpha=12, target_modules="all-linear", bias="all"
        )
    model = peft.get_peft_model(auto.from_pretrained(FIXTURES / name, dtype=torch.float32), config)
    for module in model.modules():  # an adapter does not save running statistics
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0
    job = daemon.submit(watch_spec(data, model={"pretrained": copy_model(daemon, name)}))
    referee = Referee(daemon, job, LABELS, unwatched=[])
    arguments = {"max_steps": 10, "learning_rate": 3e-2, "remove_unused_columns": False}
    train(model, examples, watched(daemon), referee, inputs, **arguments)
    finish(daemon, job, watched(daemon))
    referee.check(removed=[])


def test_a_plain_loop_that_saves_a_cnn(daemon):
    import torch
    from torch import nn

    torch.manual_seed(0)
    images = torch.randn(64, 3, 12, 8)
    labels = images[:, :, :6].mean((2, 3)).argmax(-1)
    parts = {
        "conv": nn.Conv2d(3, 6, 3, padding=1),
        "norm": nn.BatchNorm2d(6),
        "relu": nn.ReLU(),
        "pool": nn.MaxPool2d(2),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(6 * 6 * 4, 3),
    }
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    layers = [
        {"name": "conv", "type": "conv2d", "filters": 6, "kernel": 3},
        {"name": "norm", "type": "batch_norm", "activation": "relu"},
        {"type": "max_pool"},
        {"type": "flatten"},
        {"name": "fc", "type": "dense", "units": 3},
    ]
    holdout = save_npy(daemon, "holdout", images.permute(0, 2, 3, 1).numpy(), labels.numpy())
    job = daemon.submit(watch_spec({"eval": holdout}, model={"layers": layers}))
    referee = Referee(daemon, job, labels.numpy(), unwatched=[2, 3])

    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for epoch in range(6):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.train()(images), labels).backward()
        optimizer.step()
        referee.before_saving(epoch)
        state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state if epoch % 2 else state["model"], watched(daemon) / f"epoch_{epoch}.pt")
        referee.saved(epoch, model.eval()(images))
    assert finish(daemon, job, watched(daemon))["warnings"] == []
    referee.check(removed=[])
