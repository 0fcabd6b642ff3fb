"""Demands the pixels of each image processor of transformers and recipe of timm, or a refusal."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import transformers
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from tools import ROOT

Config = dict[str, Any]
Prepare = Callable[[Any], Any]

# Of 255. Pillow and torchvision themselves differ by this much.
MOST_LEVELS, MOST_MEAN_LEVELS = 2.01, 0.3
REFUSED = 2
PREPROCESSOR = "preprocessor_config.json"
FLAGS = ["--resize=40x30", "--mean=0.5", "--std=0.5"]

SMALL: Config = {"size": {"height": 96, "width": 96}}
SIZES: list[Config] = [
    {"size": 90},
    {"size": 90, "max_size": 120, "crop_size": 64},
    {"size": 90, "default_to_square": False},
    {"size": [70, 100]},
    SMALL,
    {"size": {"height": 75, "width": 122}},
    {"size": {"shortest_edge": 101}},
    {"size": {"shortest_edge": 400}},
    {"size": {"longest_edge": 101}},
    {"size": {"shortest_edge": 80, "longest_edge": 111}},
    {"size": {"max_height": 90, "max_width": 125}},
]
# Each is tried with a small size of the class's own kind.
SETTINGS: list[Config] = [
    *({"resample": number} for number in range(6)),
    {"do_resize": False},
    {"do_rescale": False},
    {"rescale": False},
    {"rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": False},
    {"do_normalize": False},
    {"do_normalize": None, "do_center_crop": None},
    {"do_normalize": True, "image_mean": [0.1, 0.4, 0.7], "image_std": [0.9, 0.5, 0.2]},
    {"do_center_crop": False},
    {"do_center_crop": True, "crop_size": {"height": 51, "width": 62}},
    {"do_center_crop": True, "crop_size": [201, 61]},
    {"crop_pct": 0.8},
    {"crop_pct": None},
    {"do_pad": False},
    {"do_pad": True},
    {"do_pad": True, "pad_size": {"height": 230, "width": 241}},
    {"do_pad": True, "pad_size": 16},
    {"do_pad": True, "size_divisor": 10},
    {"pad_and_return_pixel_mask": False, "pad_size": {"height": 230, "width": 241}},
    {"size_divisor": 7},
    {"size_divisibility": 7},
    {"keep_aspect_ratio": True, "ensure_multiple_of": 14},
    {"do_flip_channel_order": False},
    {"do_flip_channel_order": True},
    {"do_flip_channels": False},
    {"do_thumbnail": False},
    {"do_align_long_axis": True},
    {"min_size": 30, "background_color": [1, 2, 3]},
    {"use_square_size": True},
    {"do_pan_and_scan": True},
]
# Forms that earlier releases saved, and that must not be refused.
OLDER: list[tuple[str, Config]] = [
    ("Beit", {"size": 64, "crop_size": 56, "do_center_crop": False, "reduce_labels": False}),
    ("CLIP", {"size": 56, "crop_size": 56, "use_square_size": False, "_valid_processor_keys": []}),
    ("ConvNext", {"size": 384, "crop_pct": None}),
    ("DeiT", {"size": 64, "crop_size": 56}),
    ("Detr", {"size": 80, "max_size": 133, "format": "coco_detection"}),
    ("Donut", {"size": [72, 96], "do_align_long_axis": False}),
    ("DPT", {"size": 70, "keep_aspect_ratio": True, "do_pad": False, "size_divisor": None}),
    ("MaskFormer", {"size": 80, "max_size": 133, "size_divisibility": 32, "ignore_index": 255}),
    ("MobileViT", {"size": 72, "crop_size": 64, "do_flip_channels": True, "resample": 2}),
    ("OwlViT", {"size": [64, 64], "crop_size": 64, "do_center_crop": False, "rescale": True}),
    ("PoolFormer", {"size": 224, "crop_pct": 0.9, "do_resize_and_center_crop": True}),
    ("Segformer", {"size": 64, "reduce_labels": True}),
    ("Swin2SR", {"pad_size": 8}),
    ("ViT", {"size": 56, "data_format": "channels_first", "do_center_crop": None, "device": None}),
    ("Yolos", {"size": 64, "max_size": 133, "format": "coco_detection"}),
]


@dataclass
class Case:
    name: str
    files: dict[str, Config]
    pictures: str = "all"
    is_supported: bool = False
    # Where transformers cannot load the folder.
    prepare: Prepare | None = None
    shape: list[int | str] = field(default_factory=lambda: [1, 3, "h", "w"])


def write_pictures(folder: Path) -> None:
    first, second = (Image.open(path) for path in load_sample_images().filenames)
    upright, odd = second.crop((150, 0, 451, 427)), first.crop((7, 200, 340, 271))
    clear = upright.convert("RGBA")
    clear.putalpha(Image.linear_gradient("L").resize(upright.size))
    turned = Image.Exif()
    turned[0x0112] = 6
    sets = {
        "one": {"odd.png": odd},
        "two": {"odd.png": odd, "upright.png": upright},
        "all": {
            "wide.png": first,
            "upright.png": upright,
            "odd.png": odd,
            "tall.png": first.crop((300, 0, 380, 427)),
            "square.png": second.crop((250, 100, 346, 196)),
            "tiny.png": first.crop((200, 200, 207, 205)),
        },
        "kinds": {
            "grey.png": upright.convert("L"),
            "bits.png": upright.convert("1"),
            "palette.png": upright.convert("P"),
            "clear.png": clear,
            "clear-grey.png": clear.convert("LA"),
            "clear-palette.png": clear.quantize(),
            "clear.webp": clear,
            "grey.jpg": upright.convert("L"),
            "ink.jpg": upright.convert("CMYK"),
            "turned.png": upright,
        },
    }
    for name, pictures in sets.items():
        (folder / name).mkdir()
        for file, picture in pictures.items():
            picture.save(folder / name / file, **({"exif": turned} if "turned" in file else {}))


def documented_classes() -> set[str]:
    page = (ROOT / "docs/inputs.md").read_text(encoding="utf-8")
    section = page.split("### Image processors")[1].split("\n\n")[2]
    return {f"{name}ImageProcessor" for name in re.findall(r"`(\w+)`", section)}


def model_types() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    mapping = transformers.models.auto.image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES
    for model_type, backends in mapping.items():
        found.setdefault(backends.get("torchvision") or backends["pil"], []).append(model_type)
    del found["TimmWrapperImageProcessor"]
    return found


def pixels_of(processor: Any) -> Prepare:
    options = {"apply_ocr": False} if hasattr(processor, "apply_ocr") else {}
    return lambda picture: processor(picture, return_tensors="pt", **options)["pixel_values"]


def cases_of_class(name: str, types: list[str], is_supported: bool, part: bool) -> Iterator[Case]:
    processor = getattr(transformers, name)()
    saved, named = json.loads(processor.to_json_string()), {"image_processor_type": name}
    sizes = {key: saved[key] for key in ["size", "crop_size", "pad_size"] if key in saved}
    small = {
        key: {edge: side // 4 for edge, side in size.items()}
        for key, size in sizes.items()
        if is_supported and size
    }
    if not (part and is_supported):
        yield Case(name, {PREPROCESSOR: saved}, "one" if part else "all", is_supported)
    if not part:
        yield Case(f"{name} by name", {PREPROCESSOR: named}, "one", is_supported)
    if is_supported:
        nested = {"processor_config.json": {"image_processor": saved | small}, PREPROCESSOR: SMALL}
        yield Case(f"{name} in a processor", nested, "one", True)
        yield Case(f"{name} by name and size", {PREPROCESSOR: named | small}, "two", True)
    if part:
        return

    def spelled(how: str, files: dict[str, Config], prepare: Prepare | None = None) -> Case:
        return Case(f"{name} {how}", {PREPROCESSOR: small} | files, "one", is_supported, prepare)

    old = name.replace("ImageProcessor", "FeatureExtractor")
    yield spelled(old, {PREPROCESSOR: small | {"feature_extractor_type": old}})
    yield spelled("Fast", {PREPROCESSOR: small | {"image_processor_type": f"{name}Fast"}})
    direct = pixels_of(type(processor)(**small))
    yield spelled("Pil", {PREPROCESSOR: small | {"image_processor_type": f"{name}Pil"}}, direct)
    wrappers = transformers.models.auto.processing_auto.PROCESSOR_MAPPING_NAMES
    for model_type in types:
        yield spelled(f"of {model_type}", {"config.json": {"model_type": model_type}}, direct)
        if wrapper := wrappers.get(model_type):
            files = {PREPROCESSOR: small | {"processor_class": wrapper}}
            # A processor may serve several models, whose image processors differ.
            if re.sub("[-_]", "", model_type) + "processor" == wrapper.lower():
                yield spelled(f"of {wrapper}", files, direct)
    if is_supported:
        for own in SIZES + SETTINGS:
            yield Case(f"{name} with {own}", {PREPROCESSOR: named | small | own})
        for side in [48, (small.get("size") or {}).get("height", 56)]:
            shape: list[int | str] = [1, 3, side, side]
            yield Case(f"{name} into {shape}", {PREPROCESSOR: named | small}, shape=shape)


def cases_of_timm(part: bool) -> Iterator[Case]:
    """One for each geometry that timm's models have, and some that none has."""
    configs = {}
    for model in timm.list_pretrained():
        own = timm.get_pretrained_cfg(model).to_dict()
        is_square = own["input_size"][1] == own["input_size"][2]
        geometry = own["crop_mode"], own["interpolation"], is_square
        if own["input_size"][0] == 3 and own["input_size"][1] < 400:
            configs[geometry if part else (*geometry, own["crop_pct"])] = model, own
    made = [
        {"input_size": [3, 50, 81], "crop_mode": mode, "crop_pct": share, "interpolation": how}
        for mode in ["center", "squash", "border"]
        for share, how in [(0.9, "nearest"), (1.2, "lanczos")]
    ]
    for name, own in [*configs.values(), *((str(own), own) for own in [*made, {"tag": "none"}])]:
        transform = timm.data.create_transform(**timm.data.resolve_data_config(own))

        def prepare(picture: Any, transform: Prepare = transform) -> Any:
            return transform(picture)[None]

        files = {"config.json": {"pretrained_cfg": own}}
        yield Case(f"timm's {name}", files, "two" if part else "all", True, prepare)


class Checker:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        write_pictures(folder)

    def run(self, model: Path, pictures: str, *flags: str) -> list[Config]:
        folders = [f"--input={self.folder / pictures}", f"--output-dir={model.parent / 'out'}"]
        done = subprocess.run(
            [self.binary, model, "--json", *folders, *flags],
            capture_output=True,
            timeout=600,
        )
        results: list[Config] = json.loads(done.stdout or "{}").get("results", [])
        failed = any("error" in result for result in results)
        if not results or done.returncode != (REFUSED if failed else 0):
            sys.exit(f"exit code {done.returncode}: {done.stderr.decode()}")
        return results

    def verdicts(self, case: Case) -> Iterator[tuple[str, str]]:
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            model = Path(name) / "model.onnx"
            for file, config in case.files.items():
                model.with_name(file).write_text(json.dumps(config), encoding="utf-8")
            port = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, case.shape)
            graph = onnx.helper.make_graph([], "identity", [port], [port])
            onnx.save(onnx.helper.make_model(graph), model)
            results = self.run(model, case.pictures)
            if case.pictures == "one" and "error" in results[0]:
                (again,) = self.run(model, "one", *FLAGS)
                if "error" in again:
                    yield "WRONG", f"the flags do not help: {again['error']}"
            for result in results:
                verdict, reason = judge(case, model.parent, result)
                yield verdict, f"{Path(result['input']).name}: {reason}"


def judge(case: Case, folder: Path, result: Config) -> tuple[str, str]:
    error = result.get("error")
    if error and "--resize" not in error:
        return "WRONG", f"it names no flag: {error}"
    if error and not case.is_supported:
        return "refused", error
    try:
        load = transformers.AutoImageProcessor.from_pretrained
        prepare = case.prepare or pixels_of(load(folder))
        picture = ImageOps.exif_transpose(Image.open(result["input"]))
        expected = prepare(picture).numpy()
        black, white = (prepare(Image.new("RGB", (64, 64), own)) for own in ["black", "white"])
    except Exception as failure:
        return "refused" if error else "WRONG", f"transformers fails: {failure!r}"
    if error:
        return "WRONG", error
    found = np.load(result["outputs"][0]["file"])
    if found.shape != expected.shape:
        return "WRONG", f"{found.shape} in place of {expected.shape}"
    level = np.abs(white.numpy() - black.numpy().astype(float)).max((2, 3), keepdims=True) / 255
    levels = np.abs(found - expected) / level
    holds = levels.max() <= MOST_LEVELS and levels.mean() <= MOST_MEAN_LEVELS
    return "right" if holds else "WRONG", f"{levels.max():.2f} levels off, {levels.mean():.2f} mean"


def cases(part: bool) -> Iterator[Case]:
    supported, classes = documented_classes(), model_types()
    if not supported or supported - classes.keys():
        sys.exit(f"the docs list no classes, or unknown ones: {supported - classes.keys()}")
    clip = {PREPROCESSOR: {"image_processor_type": "CLIPImageProcessor"}}
    yield Case("kinds of file", clip, "kinds", True)
    for name, own in OLDER:
        named = own | {"feature_extractor_type": f"{name}FeatureExtractor"}
        yield Case(f"an older {name}", {PREPROCESSOR: named}, "one" if part else "all", True)
    yield from cases_of_timm(part)
    for name, types in classes.items():
        yield from cases_of_class(name, types, name in supported, part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--part", action="store_true", help="only what CI has time for")
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    parser.add_argument("--verbose", action="store_true", help="show each verdict")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(arguments.binary, Path(folder))
        for case in cases(arguments.part):
            if re.search(arguments.only, case.name):
                for verdict, reason in checker.verdicts(case):
                    counts[verdict] += 1
                    if verdict == "WRONG" or arguments.verbose:
                        print(f"{verdict}: {case.name} on {reason}", flush=True)
    print("pictures:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    sys.exit(0 if counts["right"] and not counts["WRONG"] else 1)


if __name__ == "__main__":
    main()
