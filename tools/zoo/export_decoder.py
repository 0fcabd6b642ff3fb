"""Exports the decoders of zoo.toml with a key-value cache, under Hugging Face's input names."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

from tools.zoo.inputs import Entry

PARTS = ("key", "value")
EXAMPLE_BATCH, EXAMPLE_LENGTH, EXAMPLE_PAST = 2, 3, 5


class WithCache(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives the cache as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        results = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        )
        present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
        return results.logits, *present


def export_graph(model: Any, entry: Entry, target: Path, with_past: bool) -> None:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = config.hidden_size // config.num_attention_heads
    slots = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in PARTS]
    seen = EXAMPLE_PAST * with_past

    new, old = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size", 2: "past_length"}
    axes = {"input_ids": new, "attention_mask": {**new, 1: "total_length"}, "position_ids": new}
    past = {f"past_key_values.{slot}": old for slot in slots if with_past}
    example = (
        torch.ones(EXAMPLE_BATCH, EXAMPLE_LENGTH, dtype=torch.int64),
        torch.ones(EXAMPLE_BATCH, seen + EXAMPLE_LENGTH, dtype=torch.int64),
        torch.arange(seen, seen + EXAMPLE_LENGTH).repeat(EXAMPLE_BATCH, 1),
        [torch.zeros(EXAMPLE_BATCH, heads, seen, size) for _ in past],
    )
    outputs = {"logits": new, **{f"present.{slot}": {**old, 2: "total_length"} for slot in slots}}
    dynamo = entry.get("dynamo", False)
    torch.onnx.export(
        WithCache(model).eval(),
        example,
        target,
        input_names=[*axes, *past],
        output_names=list(outputs),
        opset_version=entry.get("opset"),
        dynamo=dynamo,
        dynamic_axes=None if dynamo else axes | past | outputs,
        dynamic_shapes=[*axes.values(), list(past.values())] if dynamo else None,
    )


def merged(first: Any, later: Any) -> Any:
    """One model whose `use_cache_branch` picks between two, which share their equal weights."""
    shared: dict[bytes, Any] = {}
    branches = {}
    for name, model in (("else_branch", first), ("then_branch", later)):
        graph = onnx.compose.add_prefix_graph(model.graph, f"{name}/", rename_inputs=False)
        renamed = {}
        for tensor in graph.initializer:
            key = repr((tensor.data_type, tensor.dims)).encode() + tensor.raw_data
            renamed[tensor.name] = shared.setdefault(key, tensor).name
        for node in graph.node:
            node.input[:] = [renamed.get(value, value) for value in node.input]
        branches[name] = onnx.helper.make_graph(graph.node, name, [], graph.output)

    switch = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    names = [output.name for output in later.graph.output]
    choice = onnx.helper.make_node("If", [switch.name], names, name="choice", **branches)
    inputs = [*later.graph.input, switch]
    graph = onnx.helper.make_graph([choice], "merged", inputs, later.graph.output, shared.values())
    return onnx.helper.make_model(
        graph, opset_imports=later.opset_import, ir_version=later.ir_version
    )


def with_four_bit_weights(model: Any, block: int) -> Any:
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    nbits.logger.setLevel(logging.WARNING)
    quantiser = nbits.MatMulNBitsQuantizer(model, block_size=block, is_symmetric=True)
    quantiser.process()
    return quantiser.model.model


def export(entry: Entry, target: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(entry["decoder"], dtype=torch.float32)
    graphs = []
    for with_past in [False, True] if entry.get("merged") else [True]:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            export_graph(model, entry, Path(folder) / target.name, with_past)
            graphs.append(onnx.load(Path(folder) / target.name))
    whole = merged(*graphs) if entry.get("merged") else graphs[0]
    if "four_bit_block" in entry:
        whole = with_four_bit_weights(whole, entry["four_bit_block"])
    onnx.save(whole, target)
