"""Opens a model's folder with the library that it was made for. Importing this needs PyTorch, so
only tests with the mark `peers` do it, inside their functions."""

import json
import re
from pathlib import Path

import timm
import torch
import transformers
from sentence_transformers import SentenceTransformer


class Peer:
    """`model` has the weights, and `head` is the first layer of its head."""

    def logits(self, examples):
        raise NotImplementedError

    @torch.no_grad()
    def outputs(self, examples):
        """The logits, and the embeddings that the head read."""
        seen = []
        with self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return self.logits(examples), seen[0]

    def train(self, examples, labels, learning_rate, updates):
        """Plain SGD, on all the examples at once."""
        weights = dict.fromkeys([*self.model.parameters(), *self.head.parameters()])
        optimizer = torch.optim.SGD(list(weights), learning_rate)
        self.model.train()
        for _ in range(updates):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                self.logits(examples), torch.tensor(labels)
            ).backward()
            optimizer.step()
        self.model.eval()


def head_of(model):
    modules = getattr(model, "pre_classifier", model.classifier).modules()
    return next(each for each in modules if isinstance(each, torch.nn.Linear))


class TextPeer(Peer):
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32
        )
        self.head = head_of(self.model)

    def logits(self, examples):
        inputs = self.tokenizer(examples, padding=True, truncation=True, return_tensors="pt")
        return self.model(**inputs).logits


class SentencePeer(Peer):
    """Its head is new, and starts as traind's does: at zero, and reading a normalized embedding
    times the root of its width."""

    def __init__(self, folder, classes):
        self.model = SentenceTransformer(str(folder), device="cpu").eval()
        width = self.model.get_embedding_dimension()
        self.gain = width**0.5 if type(self.model[-1]).__name__ == "Normalize" else 1
        self.head = torch.nn.Linear(width, classes)
        for weight in self.head.parameters():
            torch.nn.init.zeros_(weight)

    def logits(self, examples):
        embeddings = self.model(self.model.preprocess(examples))["sentence_embedding"]
        return self.head(self.gain * embeddings)

    def outputs(self, examples):
        logits, scaled = super().outputs(examples)
        return logits, scaled / self.gain


class ImagePeer(Peer):
    def __init__(self, folder):
        self.processor = transformers.AutoImageProcessor.from_pretrained(folder)
        self.model = transformers.AutoModelForImageClassification.from_pretrained(
            folder, dtype=torch.float32
        )
        self.head = head_of(self.model)

    def logits(self, examples):
        return self.model(**self.processor(examples, return_tensors="pt")).logits


class TimmPeer(Peer):
    def __init__(self, folder):
        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        self.transform = timm.data.create_transform(
            **timm.data.resolve_data_config(model=self.model)
        )
        self.head = self.model.get_classifier()

    def logits(self, examples):
        return self.model(torch.stack([self.transform(image) for image in examples]))


def open_peer(folder, classes):
    """`classes` is for the new head of a model that has none."""
    folder = Path(folder)
    if (folder / "modules.json").exists():
        return SentencePeer(folder, classes)
    if (folder / "preprocessor_config.json").exists():
        return ImagePeer(folder)
    if "architecture" in json.loads((folder / "config.json").read_text()):
        return TimmPeer(folder)
    return TextPeer(folder)


@torch.no_grad()
def fill_masks(folder, prompts):
    """The ids of prompts with one [MASK] each, padded with -1, and the logits at those masks."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, dtype=torch.float32)
    # A mask takes the space before it, which the tiny tokenizers do not know.
    prompts = [re.sub(r" ?\[MASK]", tokenizer.mask_token, each) for each in prompts]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    ids = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -1)
    return ids, model(**inputs).logits[ids == tokenizer.mask_token_id]
