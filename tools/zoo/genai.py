"""Small untrained decoders, as onnxruntime-genai's model builder writes them for a CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

from tools.zoo.family import oracle, write
from tools.zoo.inputs import Feeds
from tools.zoo.language import run_builder

HEAD_SIZE, VOCABULARY, WINDOW = 32, 96, 4
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": HEAD_SIZE}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": VOCABULARY}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": WINDOW}
LONG_ROPE = {"type": "longrope", "long_factor": [2.0] * 16, "short_factor": [1.0] * 16}
HYBRID = {
    "layer_types": ["conv", "full_attention"],
    "num_dense_layers": 1,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}

# The type of transformers, its settings, and the builder's precision.
MODELS: dict[str, tuple[str, dict[str, Any], str]] = {
    "llama": ("llama", {}, "fp32"),
    "llama_int4": ("llama", {"tie_word_embeddings": True}, "int4"),
    "qwen3_int4": ("qwen3", {}, "int4"),
    "gemma2": ("gemma2", {"sliding_window": WINDOW}, "fp32"),
    "phi3": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 6}, "fp32"),
    "gpt_oss": ("gpt_oss", EXPERTS, "fp32"),
    "lfm2_moe_int4": ("lfm2_moe", HYBRID, "int4"),
}


def calls(path: Path) -> list[Feeds]:
    """A prompt, and then one more token."""
    session, made, seen = oracle(path), [], 0
    sizes = {"batch_size": 1, "past_sequence_length": 0, "kv_cache_dim": HEAD_SIZE}
    states = [port for port in session.get_inputs() if port.name.startswith("past")]
    cache = {
        port.name: np.zeros(
            [size if isinstance(size, int) else sizes.get(size, 0) for size in port.shape],
            np.float32,
        )
        for port in states
    }
    for node in onnx.load(path).graph.node:
        if any(own.name == "sliding_window_cache" for own in node.attribute):
            cache |= dict.fromkeys(node.input[3:5], np.zeros((1, 1, WINDOW, HEAD_SIZE), np.float32))
    for ids in ([5, 17, 3, 90, 41, 8], [23]):
        positions, seen = np.arange(seen, seen + len(ids)), seen + len(ids)
        feeds = {
            "input_ids": np.array([ids]),
            "position_ids": positions[None],
            "attention_mask": np.ones((1, seen), np.int64),
        }
        made.append({port.name: (feeds | cache)[port.name] for port in session.get_inputs()})
        cache = dict(zip(cache, session.run(None, made[-1])[1:], strict=True))
    return made


def build(folder: Path, scratch: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    for name, (kind, settings, precision) in MODELS.items():
        torch.manual_seed(0)
        tokens = {
            "pad_token_id": 0,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "max_position_embeddings": 64,
        }
        config = transformers.AutoConfig.for_model(
            kind, initializer_range=0.1, **SIZES, **tokens, **settings
        )
        source, built = scratch / name, scratch / f"{name}.built"
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(source)
        tokenizer.save_pretrained(source)
        # Its default lets ONNX Runtime quantise the activations, which would blur the comparison.
        run_builder(source, built, precision, "accuracy_level=0")
        write(folder / name, onnx.load(built / "model.onnx"), calls(built / "model.onnx"))
