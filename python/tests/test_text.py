"""`Generator` and `Embedder`."""

import json
import pickle

import knok_run
import numpy as np
import pytest
import tokenizers
from numpy.testing import assert_allclose

from models import model, noise

WORDS = "zero one two three four".split()


def saved(folder, output, table):
    """A model that gives each token its row of `table`."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "zero")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    text = f"""g (int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, 5] {output}) {{
        {output} = Gather(table, input_ids)
    }}"""
    (folder / "model.onnx").write_bytes(model(text, table=table))
    return folder / "model.onnx"


@pytest.fixture
def counter(tmp_path):
    """It counts on from the last word, and its chat template adds `two`."""
    template = "{{ messages[-1].content }} two"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return knok_run.Generator(saved(tmp_path, "logits", np.roll(np.eye(5, dtype="f"), 1, axis=1)))


def test_generate(counter):
    done = counter.generate("zero", raw=True, max_tokens=3, temperature=0)
    assert (done.text.split(), done.token_ids, done.finish_reason) == (
        WORDS[1:4],
        [1, 2, 3],
        "length",
    )
    chat = [{"role": "user", "content": "zero"}]
    again = pickle.loads(pickle.dumps(counter))
    assert again.generate(chat, temperature=0, stop="one").text.split() == ["three", "four", "zero"]


def test_stream(counter):
    pieces = counter.stream("zero", max_tokens=1 << 40, temperature=0)
    assert [next(pieces).strip() for _ in range(3)] == ["three", "four", "zero"]
    pieces.close()
    with pytest.raises(knok_run.OptionError, match="temperature"):
        list(counter.stream("zero", temperature=-1))


def test_embed(tmp_path):
    table = noise(5, 5)
    path = saved(tmp_path, "last_hidden_state", table)
    with pytest.raises(knok_run.Error, match="pooling"):
        knok_run.Embedder(path)
    embedder = knok_run.Embedder(path, pooling="mean", normalize=False, max_length=2)
    with pytest.warns(match="1 of 2 texts"):
        vectors = embedder.embed(["one two three", "four"])
    assert_allclose(vectors, [table[1:3].mean(0), table[4]], atol=1e-6)
    assert_allclose(embedder.embed("four"), table[4], atol=1e-6)
