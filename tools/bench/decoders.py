"""Times `knok-run generate` against onnxruntime-genai and llama.cpp, in interleaved rounds."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnxruntime_genai as genai
from tokenizers import Tokenizer

from tools.bench.report import Table
from tools.bench.runners import call, interleave, ratio
from tools.zoo import language
from tools.zoo.quantised import TEXT

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
CONTEXTS = [64, 2048]
TOKENS = 64

# The bits of a weight as knok-run stores it: these weights and scales are exact in bf16.
STORED_BITS = {"fp32": 16.0, "int4": 4.5}


class Rates(NamedTuple):
    """In tokens a second, and what was generated."""

    prompt: float
    decoding: float
    tokens: list[int]


@dataclass
class Job:
    arguments: argparse.Namespace
    folder: Path
    gguf: Path
    context: int

    def prompt(self) -> tuple[str, list[int]]:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        words = " ".join(TEXT.read_text(encoding="utf-8").split() * 2)
        text = tokenizer.decode(tokenizer.encode(words).ids[: self.context])
        return text, tokenizer.encode(text).ids

    def on_knok_run(self) -> Rates:
        command = [self.arguments.binary, "generate", str(self.folder / "model.onnx"), "--json"]
        command += ["--raw", "--prompt", self.prompt()[0], f"--max-tokens={TOKENS}"]
        found = json.loads(call([*command, f"--threads={self.arguments.threads}"]).stdout)
        return Rates(
            found["prompt_tokens_per_second"], found["tokens_per_second"], found["token_ids"]
        )

    def on_genai(self, model: Any) -> Rates:
        prompt, parameters = self.prompt()[1], genai.GeneratorParams(model)
        parameters.set_search_options(max_length=len(prompt) + TOKENS)
        generator, times = genai.Generator(model, parameters), [time.perf_counter()]
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
            times.append(time.perf_counter())
        tokens = generator.get_sequence(0)[len(prompt) :].tolist()
        decoding = (len(times) - 2) / (times[-1] - times[1])
        return Rates(len(prompt) / (times[1] - times[0]), decoding, tokens)

    def on_llama_cpp(self, flash_attention: int) -> Rates:
        def rate(prompt: int, depth: int, tokens: int) -> float:
            command = [str(self.arguments.llama_cpp / "llama-bench"), "-m", str(self.gguf)]
            flags = {"p": prompt, "d": depth, "n": tokens, "fa": flash_attention, "r": 1}
            flags |= {"t": self.arguments.threads}
            command += [str(word) for flag, value in flags.items() for word in (f"-{flag}", value)]
            # Its warm-up is the whole prompt, and a long one does not need that.
            command += ["--no-warmup"] * (prompt > TOKENS)
            return float(json.loads(call([*command, "-o", "json"]).stdout)[0]["avg_ts"])

        return Rates(rate(self.context, 0, 0), rate(0, self.context, TOKENS), [])


def open_genai(folder: Path, threads: int) -> Any:
    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    return genai.Model(config)


def memory_bandwidth(threads: int) -> float:
    """The best rate at which the threads read a gigabyte, in bytes a second."""
    parts = np.array_split(np.ones(1 << 28, np.int32), threads)
    with ThreadPoolExecutor(threads) as pool:
        times = []
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return (1 << 30) / min(times)


def bytes_of_a_token(repository: str, precision: str, context: int) -> float:
    """The matrices, and the KV cache halfway through the generation."""
    config = json.loads((language.source(repository) / "config.json").read_text(encoding="utf-8"))
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    columns = layers * (2 * width + 2 * shared + 3 * config["intermediate_size"])
    weights = width * (columns + config["vocab_size"]) * STORED_BITS[precision] / 8
    return float(weights + layers * 2 * shared * (context + TOKENS / 2) * 4)


def measure(job: Job, model: Any) -> dict[str, list[Rates]]:
    runners: dict[str, Callable[[], Rates]] = {
        "own": job.on_knok_run,
        "genai": partial(job.on_genai, model),
        "plain": partial(job.on_llama_cpp, 0),
        "flash": partial(job.on_llama_cpp, 1),
    }
    return interleave(runners, job.arguments.rounds)


def cells(table: Table, what: str, rates: dict[str, list[float]], is_held: bool) -> list[str]:
    """llama.cpp counts with the better of its two attention kernels."""
    own, peer = rates["own"], rates["genai"]
    llama = max(rates["plain"], rates["flash"], key=median)
    return [
        f"{median(own):,.0f}",
        table.at_least(f"{what} over onnxruntime-genai", ratio(own, peer), 1.5 * is_held),
        table.at_least(f"{what} over llama.cpp", ratio(own, llama), 1.0 * is_held),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--store", type=Path, required=True, help="the folder for the models")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", action="append", choices=STORED_BITS)
    parser.add_argument("--write", action="store_true", help="put the results into the docs")
    parser.add_argument("models", nargs="*", default=MODELS, help="Llama models on the hub")
    arguments = parser.parse_args()

    bandwidth, peers = memory_bandwidth(arguments.threads), ["Over genai", "Over llama.cpp"]
    share = f"Of {bandwidth / 1e9:.0f} GB/s"
    table = Table(
        ["Model", "Context", "Decoding, tokens/s", *peers, share, "Prompt, tokens/s", *peers]
    )
    for repository in arguments.models:
        for precision in arguments.precision or STORED_BITS:
            folder = language.for_genai(repository, precision, arguments.store)
            gguf = language.for_llama_cpp(
                repository, precision, arguments.store, arguments.llama_cpp
            )
            model, name = (
                open_genai(folder, arguments.threads),
                folder.name.replace("-Instruct", ""),
            )
            Job(arguments, folder, gguf, TOKENS).on_genai(model)
            for context in CONTEXTS:
                found = measure(Job(arguments, folder, gguf, context), model)
                what, is_held = f"{name} at {context}", precision == "int4"
                if not is_held and found["own"][0].tokens != found["genai"][0].tokens:
                    table.misses.append(f"{what} writes another text than onnxruntime-genai")
                decoding = {side: [own.decoding for own in found[side]] for side in found}
                prompt = {side: [own.prompt for own in found[side]] for side in found}
                read = median(decoding["own"]) * bytes_of_a_token(repository, precision, context)
                table.add(
                    name,
                    f"{context:,}",
                    *cells(table, f"the decoding of {what}", decoding, is_held),
                    f"{read / bandwidth:.0%}",
                    *cells(table, f"the prompt of {what}", prompt, is_held),
                )
    if arguments.write:
        table.write("decoders")
    sys.exit("\n".join(table.misses) or None)


if __name__ == "__main__":
    main()
