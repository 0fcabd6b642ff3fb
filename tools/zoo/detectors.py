"""Exports untrained detectors with their post-processing."""

import os
from pathlib import Path
from typing import Any

import torch

from tools.zoo.export import calibrated
from tools.zoo.inputs import Entry, make_inputs


def spread_scores(model: Any, gains: dict[str, float]) -> None:
    """Untrained heads score all boxes so alike that rounding errors would decide their order."""
    with torch.no_grad():
        for name, weights in model.named_parameters():
            for part, gain in gains.items():
                if part in name and weights.dim() > 1:
                    weights *= gain


def export(entry: Entry, target: Path) -> None:
    torch.manual_seed(0)
    [(name, image)] = make_inputs(entry["cases"][0], seed=0).items()
    if "yolo" in entry:
        # Otherwise it reports its use to its makers, and installs packages as it sees fit.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        from ultralytics import YOLO

        model = YOLO(f"{entry['yolo']}.yaml")
        calibrated(model.model, list(image.shape))
        model.model.pt_path = str(target.with_suffix(".pt"))
        Path(model.export(format="onnx", dynamic=True, simplify=False)).rename(target)
        return
    import torchvision

    model = torchvision.models.get_model(
        entry["detector"], weights_backbone=None, **entry["settings"]
    )
    spread_scores(model, entry["gains"])
    calibrated(model, [1, *image.shape])
    symbols = {name: {1: "height", 2: "width"}}
    torch.onnx.export(
        model.eval(),
        ([torch.from_numpy(image)],),
        target,
        input_names=[name],
        opset_version=17,
        dynamo=False,
        dynamic_axes=symbols,
    )
