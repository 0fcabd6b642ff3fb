"""Builds the models of zoo.toml into a cache, each with ONNX Runtime's outputs for seeded inputs.

Every model becomes a folder in ONNX's test layout.
"""

import argparse
import json
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MANIFEST = Path(__file__).with_name("zoo.toml")

Entry = dict[str, Any]


def read_manifest() -> dict[str, Entry]:
    return tomllib.loads(MANIFEST.read_text(encoding="utf-8"))


def make_input(recipe: Entry, random: np.random.Generator) -> NDArray[Any]:
    shape: list[int] = recipe["shape"]
    match recipe["fill"]:
        case "normal":
            return random.standard_normal(shape, dtype=np.float32)
        case "integers":
            return random.integers(recipe["below"], size=shape, dtype=np.int64)
        case "mask":
            lengths = np.array(recipe["lengths"])[:, None]
            return np.asarray(np.arange(shape[1]) < lengths, dtype=np.int64)
        case other:
            raise ValueError(f"{MANIFEST.name}: there is no fill {other!r}")


def export_timm(entry: Entry, target: Path) -> None:
    import timm
    import torch

    model = timm.create_model(entry["timm"], pretrained=True).eval()
    [(name, recipe)] = entry["cases"][0].items()
    torch.onnx.export(
        model,
        (torch.zeros(recipe["shape"]),),
        target,
        input_names=[name],
        output_names=["logits"],
        opset_version=entry["opset"],
        dynamo=False,
    )


def download(entry: Entry, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(entry["hub"], entry["file"]), target)


def write_cases(entry: Entry, folder: Path) -> None:
    import onnx
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for number, case in enumerate(entry["cases"]):
        random = np.random.default_rng(number)
        feeds = {port.name: make_input(case[port.name], random) for port in session.get_inputs()}
        names = [port.name for port in session.get_outputs()]
        results = dict(zip(names, session.run(names, feeds), strict=True))
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, tensors in (("input", feeds), ("output", results)):
            for position, (name, array) in enumerate(tensors.items()):
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data / f"{kind}_{position}.pb")


def is_current(entry: Entry, folder: Path) -> bool:
    record = folder / "entry.json"
    return record.is_file() and json.loads(record.read_text(encoding="utf-8")) == entry


def build(entry: Entry, folder: Path) -> None:
    """Builds beside `folder` and renames, so that an interrupted run leaves no half model."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        (export_timm if "timm" in entry else download)(entry, draft / "model.onnx")
        write_cases(entry, draft)
        (draft / "entry.json").write_text(json.dumps(entry), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def main() -> None:
    manifest = read_manifest()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, required=True, help="the cache folder")
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(manifest)}")
    arguments = parser.parse_args()
    for name in arguments.models or manifest:
        if name not in manifest:
            parser.error(f"{MANIFEST.name} has no model {name!r}")
        if not is_current(manifest[name], arguments.zoo / name):
            print(f"building {name}", file=sys.stderr)
            build(manifest[name], arguments.zoo / name)


if __name__ == "__main__":
    main()
