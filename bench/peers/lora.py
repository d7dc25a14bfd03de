"""Trains LoRA adapters with transformers and PEFT, or generates text with them, and prints the
speed and the memory as JSON.

A batch is padded to its longest conversation, as the Trainer does it. A careful user does better,
and the options stand for that: batches of like length, or one packed row without any padding, and
logits only where there is a label.
"""

import argparse
import json
import random
import resource
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from bench.peers.allocator import keep_freed_memory, return_freed_memory

BATCH_SIZE = 8
WARM_UP_STEPS = 2
IGNORED = -100

Example = tuple[list[int], list[int]]  # ids and labels


def open_model(folder: Path, bfloat16: bool) -> Any:
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    settings = peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=16, target_modules="all-linear")
    return peft.get_peft_model(base, settings)


def tokenize(tokenizer: Any, messages: list[dict[str, str]]) -> Example:
    """The labels are the assistant's turns, without the line break after each."""

    def ids_of(count: int, prompts: bool) -> list[int]:
        said = messages[:count]
        return list(tokenizer.apply_chat_template(said, add_generation_prompt=prompts)["input_ids"])

    ids = ids_of(len(messages), False)
    labels = [IGNORED] * len(ids)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            first, end = len(ids_of(turn, True)), len(ids_of(turn + 1, False)) - 1
            labels[first:end] = ids[first:end]
    return ids[:-1], labels[1:]


def collate(batch: list[Example], batching: str) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    if batching == "packed":
        rows = [[value for example in batch for value in example[part]] for part in (0, 1)]
        places = [place for ids, _ in batch for place in range(len(ids))]
        inputs = {"input_ids": torch.tensor(rows[:1]), "position_ids": torch.tensor([places])}
        return inputs, torch.tensor(rows[1:])
    # Causal attention never sees padding on the right, so it needs no mask, which is faster.
    longest = max(len(ids) for ids, _ in batch)
    padded = [ids + [0] * (longest - len(ids)) for ids, _ in batch]
    labels = [labels + [IGNORED] * (longest - len(labels)) for _, labels in batch]
    return {"input_ids": torch.tensor(padded)}, torch.tensor(labels)


def train(options: argparse.Namespace) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    lines = options.file.read_text().splitlines()[: (WARM_UP_STEPS + options.steps) * BATCH_SIZE]
    examples = [tokenize(tokenizer, json.loads(line)["messages"]) for line in lines]
    first = WARM_UP_STEPS * BATCH_SIZE
    if options.batching == "sorted":
        examples[first:] = sorted(examples[first:], key=lambda example: len(example[0]))
    batches = [examples[at : at + BATCH_SIZE] for at in range(0, len(examples), BATCH_SIZE)]

    model = open_model(options.model, options.bfloat16).train()
    if options.recompute:
        model.gradient_checkpointing_enable()
    base = model.get_base_model()
    parameters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=5e-4, fused=True)

    def step(batch: list[Example]) -> int:
        inputs, labels = collate(batch, options.batching)
        counts = labels != IGNORED
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
            logits = base.lm_head(base.model(**inputs, use_cache=False).last_hidden_state[counts])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.float(), labels[counts]).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        return sum(len(ids) for ids, _ in batch)

    for batch in batches[:WARM_UP_STEPS]:
        step(batch)
    timed = random.Random(0).sample(batches[WARM_UP_STEPS:], options.steps)
    began = time.perf_counter()
    return sum(step(batch) for batch in timed) / (time.perf_counter() - began)


def generate(options: argparse.Namespace) -> float:
    """The adapters are merged first, which is the fastest way to run them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    model = open_model(options.model, options.bfloat16).merge_and_unload().eval()
    prompts = json.loads(options.file.read_text())
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    length = {"min_new_tokens": options.steps, "max_new_tokens": options.steps}
    with torch.inference_mode():
        model.generate(**inputs, do_sample=False, max_new_tokens=4)
        began = time.perf_counter()
        model.generate(**inputs, do_sample=False, **length)
    return float(len(prompts) * options.steps / (time.perf_counter() - began))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "generate"])
    parser.add_argument("model", type=Path)
    parser.add_argument("file", type=Path, help="conversations, or a JSON list of prompts")
    parser.add_argument("steps", type=int, help="or new tokens for each prompt")
    parser.add_argument("--batching", choices=["padded", "sorted", "packed"], default="padded")
    parser.add_argument("--bfloat16", action="store_true", help="weights, and under autocast")
    parser.add_argument("--recompute", action="store_true", help="gradient checkpointing")
    parser.add_argument("--frugal", action="store_true", help="an allocator for the least memory")
    arguments = parser.parse_args()
    (return_freed_memory if arguments.frugal else keep_freed_memory)()
    speed = (train if arguments.task == "train" else generate)(arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    versions = (
        f"PyTorch {torch.__version__}, transformers {transformers.__version__}, "
        f"PEFT {peft.__version__}"
    )
    print(json.dumps({"speed": speed, "peak_bytes": peak, "versions": versions}))
