"""Real language models in the forms that users have: a folder with the model and its configs."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE_ENCODER_ONNX = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
WEIGHTS = "model.safetensors"


def source(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.txt", WEIGHTS]))


def built(target: Path, build: Callable[[Path], object]) -> Path:
    """Builds beside `target` and renames, unless it is there."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            build(Path(scratch) / target.name)
            (Path(scratch) / target.name).rename(target)
    return target


def run_builder(weights: Path, target: Path, precision: str, *options: str) -> None:
    """onnxruntime-genai's model builder, for a CPU."""
    with tempfile.TemporaryDirectory() as cache:
        arguments = ["-i", weights, "-o", target, "-p", precision, "-e", "cpu", "-c", cache]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *map(str, arguments)]
        command += ["--extra_options", "hf_token=false", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def for_genai(repository: str, precision: str, store: Path) -> Path:
    target = store / f"{Path(repository).name}-{precision}"
    return built(target, lambda draft: run_builder(source(repository), draft, precision))


def write_gguf(weights: Path, target: Path) -> None:
    """A Llama in bf16 with no vocabulary, which is all that `llama-bench` needs."""
    import gguf
    import torch
    from safetensors.torch import load_file

    config = json.loads((weights / "config.json").read_text(encoding="utf-8"))
    writer, layers = gguf.GGUFWriter(target, "llama"), config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for own, tensor in load_file(weights / WEIGHTS).items():
        name = names.get_name(own, try_suffixes=[".weight"])
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor.float().numpy())
        else:
            halves = tensor.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(name, halves, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def for_llama_cpp(repository: str, precision: str, store: Path, programs: Path) -> Path:
    """Q4_0 for `int4`, and otherwise F16, which llama.cpp runs faster than BF16 or F32."""
    kind = "Q4_0" if precision == "int4" else "F16"

    def convert(draft: Path) -> None:
        write_gguf(source(repository), draft.with_suffix(".source"))
        command = [programs / "llama-quantize", draft.with_suffix(".source"), draft, kind]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    return built(store / f"{Path(repository).name}-{kind}.gguf", convert)


def sentence_encoder(store: Path) -> Path:
    """The ONNX export with sentence-transformers' configs."""

    def gather(draft: Path) -> None:
        shutil.copytree(source(SENTENCE_ENCODER), draft, ignore=shutil.ignore_patterns(WEIGHTS))
        shutil.copyfile(hf_hub_download(*SENTENCE_ENCODER_ONNX), draft / "model.onnx")

    return built(store / Path(SENTENCE_ENCODER).name, gather)
