"""Checks the command's pictures and sentences against timm, transformers and ONNX Runtime."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import timm
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoImageProcessor, AutoTokenizer

from tools import ROOT

PROCESSORS = [
    "facebook/detr-resnet-50",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
]
# One step of eight bits in one value of twenty, in units of ImageNet's deviation.
MOST_MEAN_DIFFERENCE = 0.001
SENTENCES = [["hello"], ["Café crème, s'il vous plaît!", "一个 " * 100]]


class Command:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder

    def run(self, *words: str | Path) -> Any:
        done = subprocess.run(
            [self.binary, *words, "--json", "--output-dir=out"],
            cwd=self.folder,
            capture_output=True,
            timeout=600,
        )
        if done.returncode:
            sys.exit(done.stderr.decode())
        return json.loads(done.stdout)

    def output(self, *words: str | Path) -> Any:
        return np.load(self.folder / self.run(*words)["outputs"][0]["file"])


def photos(folder: Path) -> list[Path]:
    """scikit-learn's two, and an upright part of each."""
    paths = []
    for number, source in enumerate(load_sample_images().filenames):
        paths += [Path(source), folder / f"{number}.png"]
        Image.open(source).crop((150, 0, 451, 427)).save(paths[-1])
    return paths


def labels(command: Command, model: Path, name: str) -> Iterator[tuple[str, bool]]:
    info = timm.data.ImageNetInfo()
    names = [info.index_to_description(index) for index in range(1000)]
    (command.folder / "labels.txt").write_text("\n".join(names), encoding="utf-8")
    config = timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict())
    prepare, session = timm.data.create_transform(**config), onnxruntime.InferenceSession(model)
    for photo in photos(command.folder):
        (scores,) = session.run(None, {"x": prepare(Image.open(photo)).numpy()[None]})[0]
        expected = [names[index] for index in np.argsort(-scores)[:5]]
        report = command.run(
            model, "--input", photo, "--preset=timm", "--labels=labels.txt", "--top=5"
        )
        found = [best["label"] for best in report["outputs"][0]["top"]]
        yield f"{name} on {photo.name}: {found}", found == expected


def pixels(command: Command, repository: str) -> Iterator[tuple[str, bool]]:
    folder = command.folder / repository
    folder.mkdir(parents=True)
    for file in ["config.json", "preprocessor_config.json"]:
        shutil.copy(hf_hub_download(repository, file), folder)
    port = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, "h", "w"])
    graph = onnx.helper.make_graph([], "identity", [port], [port])
    onnx.save(onnx.helper.make_model(graph), folder / "model.onnx")
    prepare = AutoImageProcessor.from_pretrained(repository)
    for photo in photos(command.folder):
        expected = prepare(Image.open(photo), return_tensors="pt")["pixel_values"].numpy()
        found = command.output(folder / "model.onnx", "--input", photo)
        distance = np.abs(found - expected).mean() if found.shape == expected.shape else np.inf
        yield f"{repository} on {photo.name}: {distance:.4f}", distance < MOST_MEAN_DIFFERENCE


def embeddings(command: Command, repository: str) -> Iterator[tuple[str, bool]]:
    session = onnxruntime.InferenceSession(hf_hub_download(repository, "onnx/model.onnx"))
    tokenizer = AutoTokenizer.from_pretrained(repository)
    for texts in SENTENCES:
        tokens = tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np")
        expected = session.run(None, dict(tokens))[0]
        found = command.output(f"hf:{repository}", *(f"--text={text}" for text in texts))
        distance = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
        yield f"{repository} on {found.shape[:2]} tokens: {distance:.1e}", distance < 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--zoo", type=Path, required=True)
    parser.add_argument("classifier", help="a timm model of the zoo")
    arguments = parser.parse_args()
    zoo = tomllib.loads((ROOT / "models" / "zoo.toml").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder:
        command, name = Command(arguments.binary, Path(folder)), arguments.classifier
        checks = [
            *labels(command, arguments.zoo / name / "model.onnx", zoo[name]["timm"]),
            *(check for repository in PROCESSORS for check in pixels(command, repository)),
            *embeddings(command, "Xenova/all-MiniLM-L6-v2"),
        ]
    for words, holds in checks:
        print("ok   " if holds else "WRONG", words)
    sys.exit(0 if all(holds for _, holds in checks) else 1)


if __name__ == "__main__":
    main()
