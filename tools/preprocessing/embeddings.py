"""Checks `knok-run embed` against sentence-transformers, on texts of mixed lengths."""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.runners import call
from tools.zoo import language
from tools.zoo.quantised import TEXT

TOLERANCE = 1e-4
ODD_TEXTS = ["", "  spaces around  ", "Ünïcödé, 中文 and 🙂", "tab\tand [SEP] inside"]


def mixed_texts(count: int) -> list[str]:
    """Runs of real words. Their number is log-normal, with a median of 20."""
    words, draw = TEXT.read_text(encoding="utf-8").split(), random.Random(0)
    lengths = [min(round(draw.lognormvariate(3, 0.9)) + 1, 400) for _ in range(count)]
    return [" ".join(words[draw.randrange(len(words) - n) :][:n]) for n in lengths]


def embed(binary: str, folder: Path, texts: list[str], *flags: str) -> tuple[Any, dict[str, Any]]:
    """The vectors, and the command's report."""
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch) / "texts.txt", Path(scratch) / "vectors.npy"
        source.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        command = [binary, "embed", str(folder / "model.onnx"), str(source), "-o", str(target)]
        report = json.loads(call([*command, "--json", *flags]).stdout)
        return np.load(target), report


def main() -> None:
    from sentence_transformers import SentenceTransformer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--store", type=Path, required=True, help="the folder for the models")
    arguments = parser.parse_args()
    texts = [*mixed_texts(100), *ODD_TEXTS, TEXT.read_text(encoding="utf-8").replace("\n", " ")]
    reference = SentenceTransformer(str(language.source(language.SENTENCE_ENCODER)))
    vectors, report = embed(arguments.binary, language.sentence_encoder(arguments.store), texts)
    error = np.abs(vectors - reference.encode(texts)).max()
    cut = sum(len(ids) > reference.max_seq_length for ids in reference.tokenizer(texts).input_ids)
    print(f"embeddings: {error:.1e} from sentence-transformers, {report['truncated']} texts cut")
    if not error <= TOLERANCE or report["truncated"] != cut:
        sys.exit(f"expected at most {TOLERANCE}, and {cut} texts cut")


if __name__ == "__main__":
    main()
