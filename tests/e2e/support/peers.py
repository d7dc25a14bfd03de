"""Opens a model's folder with the library that it was made for. Importing this needs PyTorch, so
only tests with the mark `peers` do it, inside their functions."""

import json
from pathlib import Path

import timm
import torch
import transformers
from sentence_transformers import SentenceTransformer


class Peer:
    """`model` has the weights, and `head` is its last layer."""

    def logits(self, examples):
        raise NotImplementedError

    @torch.no_grad()
    def outputs(self, examples):
        """The logits, and the embeddings that the last layer read."""
        seen = []
        with self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return self.logits(examples), seen[0]


def last_layer(model):
    modules = model.classifier.modules()
    return [each for each in modules if isinstance(each, torch.nn.Linear)][-1]


class TextPeer(Peer):
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32
        )
        self.head = last_layer(self.model)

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
        self.head = last_layer(self.model)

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
