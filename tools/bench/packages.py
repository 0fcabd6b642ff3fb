"""Jobs of other people's packages that use ONNX Runtime. As a program, it serves one of them.

It runs the job for each line of its input, and prints the milliseconds and the answer as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tools import ROOT

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Interest rates rose again in the second quarter.",
    "Please call back before nine on Tuesday morning.",
]

# What must be equal, and the numbers that must be close.
Answer = tuple[Any, Any]
Job = Callable[[], Answer]


def piper(store: Path) -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    model, config = (hf_hub_download(VOICE[0], VOICE[1] + end) for end in ("", ".json"))
    voice = PiperVoice.load(model, config)
    # No two runtimes draw the same noise.
    settings = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def speak() -> Answer:
        chunks = [own.audio_float_array for own in voice.synthesize(" ".join(SENTENCES), settings)]
        return [len(own) for own in chunks], np.concatenate(chunks)

    return speak


def silero_vad(store: Path) -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, speech = load_silero_vad(onnx=True), torch.from_numpy(np.load(store / "speech.npy"))
    return lambda: (get_speech_timestamps(speech, model), [])


def rapidocr(store: Path) -> Job:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page, engine = Image.new("RGB", (900, 400), "white"), RapidOCR()
    ImageDraw.Draw(page).text((30, 30), "\n".join(SENTENCES * 2), "black", font_size=34, spacing=24)

    def read() -> Answer:
        found = engine(np.asarray(page))
        return [found.txts, found.boxes.tolist()], found.scores

    return read


def magika(store: Path) -> Job:
    from magika import Magika

    files, engine = (
        [*ROOT.glob("scripts/*"), *ROOT.glob("docs/*"), *ROOT.glob("src/*.rs")],
        Magika(),
    )

    def identify() -> Answer:
        found = engine.identify_paths(files)
        return [str(own.output.label) for own in found], [own.score for own in found]

    return identify


def fastembed(store: Path) -> Job:
    from fastembed import TextEmbedding

    from tools.preprocessing.embeddings import mixed_texts
    from tools.zoo import language

    folder, texts = language.sentence_encoder(store), mixed_texts(64)
    model = TextEmbedding(language.SENTENCE_ENCODER, specific_model_path=str(folder))
    return lambda: (len(texts), np.concatenate(list(model.embed(texts))))


def one_node(store: Path) -> Job:
    import onnx.parser
    import onnxruntime

    text = '<ir_version: 10, opset_import: ["": 21]> g (float[4] x) => (float[4] y) { y = Neg(x) }'
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    feeds = {"x": np.arange(4, dtype=np.float32)}

    def call_often() -> Answer:
        for _ in range(100_000):
            outputs = session.run(None, feeds)
        return len(outputs), outputs[0]

    return call_often


# Silero listens to what Piper has said.
JOBS = {
    piper: "Speaks three sentences",
    silero_vad: "Finds the speech in them, said six times",
    rapidocr: "Reads six lines of a picture",
    magika: "Identifies the files of three folders",
    fastembed: "Embeds 64 texts",
    one_node: "100,000 calls",
}


def turn_off_graph_optimisations() -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession

    def unoptimised(model: Any, sess_options: Any = None, **keywords: Any) -> Any:
        options = sess_options or onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return session(model, options, **keywords)

    onnxruntime.InferenceSession = unoptimised


def main() -> None:
    name, runtime, store = sys.argv[1:]
    start = time.perf_counter()
    if runtime == "knok-run":
        import knok_run

        knok_run.replace_onnxruntime()
    elif runtime == "unoptimised":
        turn_off_graph_optimisations()
    job = next(own for own in JOBS if own.__name__ == name)(Path(store))
    while True:
        equal, close = job()
        milliseconds = 1e3 * (time.perf_counter() - start)
        print(json.dumps([milliseconds, equal, np.asarray(close).tolist()]), flush=True)
        if not sys.stdin.readline():
            return
        start = time.perf_counter()


if __name__ == "__main__":
    main()
