"""Exports the PyTorch models of zoo.toml to ONNX, the way their users do."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from tools.zoo.inputs import Entry, make_inputs, photos

CALIBRATION_PHOTOS = 16


def calibrated(model: Any, shape: list[int]) -> Any:
    """Gives untrained batch norms the statistics of photos. Without them the outputs vanish."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    batch = photos([CALIBRATION_PHOTOS, *shape[1:]], np.random.default_rng(1))
    with torch.no_grad():
        model(torch.from_numpy(batch))
    return model


def load(entry: Entry) -> Any:
    torch.manual_seed(0)
    shape = next(iter(entry["cases"][0].values()))["shape"]
    if "timm" in entry:
        import timm

        model = timm.create_model(entry["timm"], pretrained="untrained" not in entry)
        return calibrated(model, shape) if "untrained" in entry else model
    if "torchvision" in entry:
        import torchvision

        left_out = dict.fromkeys(entry.get("without", []))
        return calibrated(torchvision.models.get_model(entry["torchvision"], **left_out), shape)
    import transformers

    model = getattr(transformers, entry["class"]).from_pretrained(entry["transformers"])
    model.config.use_cache = False
    return getattr(model, entry["part"]) if "part" in entry else model


class ByName(torch.nn.Module):  # type: ignore[misc]
    """Passes inputs by name, and picks the named outputs."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        results = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def export(entry: Entry, target: Path) -> None:
    example = make_inputs(entry["cases"][0], seed=0)
    model = load(entry)
    if "outputs" in entry:
        model = ByName(model, list(example), entry["outputs"])
    symbols = {axis: name for axis, name in enumerate(entry.get("symbols", [])) if name}
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.from_numpy, example.values())),
        target,
        input_names=list(example),
        output_names=entry.get("outputs", ["logits"]),
        opset_version=entry.get("opset"),
        dynamo=entry.get("dynamo", False),
        dynamic_axes={name: symbols for name in example} if symbols else None,
    )
