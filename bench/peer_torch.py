"""A workload's training step in PyTorch: channels last, with ReLU in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from workloads import Json, Workload

VERSION = str(torch.__version__)

# Each makes a module from a layer and the number of channels or features that it receives.
LAYERS: dict[str, Callable[[Json, int], Any]] = {
    "conv2d": lambda layer, width: nn.Conv2d(
        width, layer["filters"], layer["kernel"], padding=layer["kernel"] // 2
    ),
    "dense": lambda layer, width: nn.Linear(width, layer["units"]),
    "flatten": lambda layer, width: nn.Flatten(),
    "max_pool": lambda layer, width: nn.MaxPool2d(layer["size"]),
}

ACTIVATIONS: dict[str, Callable[[], Any]] = {"relu": lambda: nn.ReLU(inplace=True)}

OPTIMIZERS: dict[str, Callable[[Json, Any], Any]] = {
    "adamw": lambda spec, parameters: torch.optim.AdamW(
        parameters, spec["learning_rate"], weight_decay=1e-4, fused=True
    ),
    "sgd": lambda spec, parameters: torch.optim.SGD(
        parameters, spec["learning_rate"], momentum=spec.get("momentum", 0)
    ),
}


def as_tensor(inputs: Any) -> Any:
    """PyTorch's order of dimensions over the same channels-last memory."""
    tensor = torch.from_numpy(inputs)
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor


def make_step(workload: Workload, sample: Any, compiled: bool) -> Callable[[Any, Any], Any]:
    torch.manual_seed(42)
    model = nn.Sequential()
    for layer in workload.layers:
        model.append(LAYERS[layer["type"]](layer, model(as_tensor(sample)).shape[1]))
        if "activation" in layer:
            model.append(ACTIVATIONS[layer["activation"]]())
    model.to(memory_format=torch.channels_last)
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer, model.parameters())
    forward = torch.compile(model) if compiled else model

    def step(inputs: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(as_tensor(inputs)), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
