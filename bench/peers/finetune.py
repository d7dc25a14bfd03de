"""Fine-tunes a text encoder with transformers, and prints its speed and memory as JSON.

It is as fast as a careful user would make it: texts are tokenized beforehand, batches are padded
only to their longest text, and the optimizer is fused.
"""

import argparse
import csv
import gzip
import json
import random
import resource
import time
from pathlib import Path

import torch
import transformers

from bench.peers.allocator import keep_freed_memory

BATCH_SIZE = 32
SORTED_BATCHES = 50  # are sorted together, as by the Trainer's group_by_length
WARM_UP_STEPS = 5


def draw_batches(lengths: list[int], sort: bool) -> list[list[int]]:
    chance = random.Random(0)
    order = chance.sample(range(len(lengths)), len(lengths))
    if sort:
        span = SORTED_BATCHES * BATCH_SIZE
        spans = (order[at : at + span] for at in range(0, len(order), span))
        order = [row for rows in spans for row in sorted(rows, key=lengths.__getitem__)]
    batches = [order[at : at + BATCH_SIZE] for at in range(0, len(order), BATCH_SIZE)]
    chance.shuffle(batches)
    return batches


def examples_per_second(
    folder: Path, table: Path, steps: int, sort: bool, device: str, bfloat16: bool
) -> float:
    with gzip.open(table, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["category"] for row in rows})
    labels = torch.tensor([classes.index(row["category"]) for row in rows])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = tokenizer([row["text"] for row in rows], truncation=True)["input_ids"]
    encoder = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(device).train()
    head = torch.nn.Linear(encoder.config.hidden_size, len(classes), device=device)
    parameters = [*encoder.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)

    def step(batch: list[int]) -> int:
        inputs = tokenizer.pad({"input_ids": [texts[row] for row in batch]}, return_tensors="pt")
        inputs = inputs.to(device, non_blocking=True)
        mask = inputs["attention_mask"].unsqueeze(-1)
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            pooled = (encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
            loss = torch.nn.functional.cross_entropy(
                head(pooled), labels[batch].to(device, non_blocking=True)
            )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        return len(batch)

    batches = draw_batches([len(text) for text in texts], sort)
    timed = batches[WARM_UP_STEPS : WARM_UP_STEPS + steps]
    # A GPU's libraries prepare for each new shape, so there the timed batches are the warm-up too.
    for batch in batches[:WARM_UP_STEPS] if device == "cpu" else timed:
        step(batch)
    head.bias.cpu()  # waits for the device
    began = time.perf_counter()
    examples = sum(step(batch) for batch in timed)
    head.bias.cpu()
    return examples / (time.perf_counter() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("--sort", action="store_true", help="batch texts of like length")
    parser.add_argument("--plain-allocator", action="store_true", help="for measuring memory")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bfloat16", action="store_true", help="under autocast")
    options = parser.parse_args()
    if not options.plain_allocator:
        keep_freed_memory()
    speed = examples_per_second(
        options.model, options.table, options.steps, options.sort, options.device, options.bfloat16
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(json.dumps({"speed": speed, "peak_bytes": peak, "versions": versions}))
