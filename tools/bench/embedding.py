"""Times `knok-run embed` against fastembed, on texts of mixed lengths."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from fastembed import TextEmbedding

from tools.bench.report import Table
from tools.bench.runners import interleave, ratio
from tools.preprocessing.embeddings import embed, mixed_texts
from tools.zoo import language

TEXTS = 512
BATCHES = [1, 4, 256]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--store", type=Path, required=True, help="the folder for the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the results into the docs")
    arguments = parser.parse_args()
    folder, texts = language.sentence_encoder(arguments.store), mixed_texts(TEXTS)
    peer = TextEmbedding(
        language.SENTENCE_ENCODER, threads=arguments.threads, specific_model_path=str(folder)
    )
    length = peer.model.tokenizer.truncation["max_length"]
    # The tokenizer's file pads every text to 128 tokens, which is not fastembed's best.
    peer.model.tokenizer.enable_padding()

    def own_rate() -> float:
        flags = [f"--threads={arguments.threads}", f"--max-length={length}"]
        return float(embed(arguments.binary, folder, texts, *flags)[1]["texts_per_second"])

    def peer_rate(batch: int) -> float:
        start = time.perf_counter()
        return len(list(peer.embed(texts, batch_size=batch))) / (time.perf_counter() - start)

    runners: dict[str, Callable[[], float]] = {"own": own_rate}
    runners |= {str(batch): partial(peer_rate, batch) for batch in BATCHES}
    rates = interleave(runners, arguments.rounds)
    own = rates.pop("own")
    table = Table(["fastembed's batch", "knok-run, texts/s", "fastembed, texts/s", "Ratio"])
    for batch, other in rates.items():
        figure = table.at_least(f"the ratio at a batch of {batch}", ratio(own, other), 1.3)
        table.add(batch, f"{median(own):.0f}", f"{median(other):.0f}", figure)
    if arguments.write:
        table.write("embedding")
    sys.exit("\n".join(table.misses) or None)


if __name__ == "__main__":
    main()
