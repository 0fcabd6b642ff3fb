"""Random nodes of `ai.onnx.ml`, and of the operators on strings."""

from functools import partial
from typing import Any

import numpy as np
from onnx import numpy_helper

from tools.conformance.random_nodes.draw import Array, Draw, Node, ints

ml = partial(Node, domain="ai.onnx.ml")
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, 2.0, -1.0, 1e-42, np.inf, -np.inf]
WORDS = ["a", "B", "ab", "Ab c", "", " ", "é", "Straße", "x_1, yy;z", "a b  a b", " ab ab c "]
FEATURES = 4
# A leaf adds to all targets, to that of its tree, or to any one.
FORMS = ["dense", "boosted", "sparse"]


def some(d: Draw, choices: list[Any], *shape: int, dtype: Any = object) -> Array:
    return np.array(np.array(choices, dtype)[d.integers(shape, 0, len(choices) - 1)], dtype)


def numbers(d: Draw, count: int) -> list[float]:
    return [float(x) for x in d.floats(count)]


def samples(d: Draw) -> Array:
    return d.floats(d.number(1, 20), FEATURES).astype(
        d.one(np.float32, np.float32, np.float64, np.int64)
    )


def labels(d: Draw, count: int, integers: str) -> dict[str, Any]:
    return d.one({integers: [7, -3, 0, 2, 9][:count]}, {"classlabels_strings": WORDS[:count]})


def transform(d: Draw) -> dict[str, Any]:
    return {"post_transform": d.one("NONE", "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")}


def trees(d: Draw, role: str, targets: list[int], is_positive: bool, form: str) -> dict[str, Any]:
    nodes: list[list[Any]] = []
    weights: list[list[Any]] = []
    modes = d.one(MODES, MODES[:1], MODES[1:2])

    def grow(tree: int, depth: int) -> int:
        number, row = len(nodes), [tree, len(nodes), 0, "LEAF", 0.0, 0, 0, 0]
        nodes.append(row)
        if depth and d.number(0, 4):
            row[2:5] = d.number(0, FEATURES - 1), d.one(*modes), d.one(*EDGES, *numbers(d, 5))
            row[5:] = grow(tree, depth - 1), grow(tree, depth - 1), d.flag()
            return number
        own = {
            "dense": targets,
            "boosted": [targets[tree % len(targets)]],
            "sparse": [d.one(*targets)],
        }
        for target, weight in zip(own[form], numbers(d, 9), strict=False):
            weights.append([tree, number, target, abs(weight) / 9 if is_positive else weight])
        return number

    for tree in range(d.number(len(targets), 19)):
        grow(tree, d.number(1, 5))
    names = (
        "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    )
    lists = [f"nodes_{name}" for name in names.split()] + [
        f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(
        zip(lists, map(list, [*zip(*nodes, strict=True), *zip(*weights, strict=True)]), strict=True)
    )


def tree_samples(d: Draw) -> Array:
    return d.one(
        samples(d),
        some(
            d,
            [*EDGES, np.nan, -np.nan],
            d.number(1, 40),
            FEATURES,
            dtype=d.one(np.float32, np.float64),
        ),
    )


def tree_regressor(d: Draw) -> Node:
    targets, form = d.one(1, 1, 3, 9), d.one(*FORMS)
    attributes = trees(d, "target", list(range(targets)), False, form) | transform(d)
    # ONNX Runtime drops the base value of a target that no leaf adds to.
    base = None if form == "sparse" else d.maybe(numbers(d, targets))
    attributes |= {"n_targets": targets, "base_values": base}
    attributes["aggregate_function"] = d.one("SUM", "SUM", "AVERAGE", "MIN", "MAX")
    return ml("TreeEnsembleRegressor", [tree_samples(d)], attributes)


def tree_classifier(d: Draw) -> Node:
    classes = d.one(2, 2, 3, 5)
    # For two classes, ONNX Runtime is right only with these forms, which the converters use.
    scored = d.one([0], [0], [1]) if classes == 2 else list(range(classes))
    attributes = (
        trees(d, "class", scored, bool(d.flag()), d.one(*FORMS))
        | transform(d)
        | labels(d, classes, "classlabels_int64s")
    )
    attributes["base_values"] = None if scored == [1] else d.maybe(numbers(d, len(scored)))
    return ml("TreeEnsembleClassifier", [tree_samples(d)], attributes, 2)


def linear(d: Draw) -> Node:
    rows = d.number(1, 4)
    attributes = {
        "coefficients": numbers(d, rows * FEATURES),
        "intercepts": numbers(d, rows),
        **transform(d),
    }
    return d.one(
        ml("LinearRegressor", [samples(d)], {**attributes, "targets": rows}),
        ml(
            "LinearClassifier",
            [samples(d)],
            attributes | labels(d, max(rows, 2), "classlabels_ints"),
            2,
        ),
    )


def svm(d: Draw) -> Node:
    sizes = d.numbers(d.number(2, 5), 1, 3)
    count, pairs = sum(sizes), len(sizes) * (len(sizes) - 1) // 2
    kernel = {
        "kernel_type": d.one("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.2, 3.0],
        **transform(d),
    }
    vectors = {**kernel, "support_vectors": numbers(d, count * FEATURES)}
    classifier = {
        "vectors_per_class": sizes,
        "coefficients": numbers(d, count * (len(sizes) - 1)),
        "rho": numbers(d, pairs),
    }
    classifier |= d.one({}, {"prob_a": numbers(d, pairs), "prob_b": numbers(d, pairs)})
    regressor = {
        "n_supports": count,
        "coefficients": numbers(d, count),
        "rho": [0.2],
        "one_class": d.flag(),
    }
    plain = {
        **kernel,
        "coefficients": numbers(d, len(sizes) * FEATURES),
        "rho": numbers(d, d.number(1, 2)),
    }
    named = labels(d, len(sizes), "classlabels_ints")
    return d.one(
        *[ml("SVMClassifier", [samples(d)], vectors | classifier | named, 2)] * 3,
        ml("SVMClassifier", [samples(d)], plain | named, 2),
        ml("SVMRegressor", [samples(d)], vectors | regressor),
        ml(
            "SVMRegressor",
            [samples(d)],
            {**kernel, "coefficients": numbers(d, FEATURES), "rho": [0.2]},
        ),
    )


def features(d: Draw) -> Node:
    x, count = d.one(samples(d), samples(d)[0]), d.one(1, FEATURES)
    gaps, missing = some(d, [np.nan, 0.0, 1.5], 5, FEATURES, dtype=np.float32), d.one(np.nan, 0.0)
    return d.one(
        ml("Scaler", [x], {"offset": numbers(d, count), "scale": numbers(d, count)}),
        ml("Normalizer", [x], {"norm": d.one("MAX", "L1", "L2")}),
        ml("Binarizer", [x], {"threshold": d.maybe(0.4)}),
        ml(
            "Imputer",
            [gaps],
            {"imputed_value_floats": numbers(d, count), "replaced_value_float": missing},
        ),
        ml(
            "Imputer",
            [d.integers([3, FEATURES], 0, 2)],
            {"imputed_value_int64s": d.numbers(count, 5, 9), "replaced_value_int64": 1},
        ),
        ml(
            "ArrayFeatureExtractor",
            [d.one(x, some(d, WORDS, 2, 3, FEATURES)), ints(d.one([2], [[3, 0]], 1))],
        ),
        ml("FeatureVectorizer", [gaps, gaps[:, :2]], {"inputdimensions": d.numbers(2, 1, 5)}),
    )


def encoders(d: Draw) -> Node:
    kinds: dict[str, tuple[list[Any], Any]] = {
        "string": (WORDS, object),
        "int64": (d.one(list(range(-2, 7)), [(-7) ** power for power in range(20)]), np.int64),
        "float": ([np.nan, *EDGES[1:]], np.float32),
    }
    key, value, count = d.one(*kinds), d.one(*kinds), d.number(1, 8)
    (keys, dtype), values = kinds[key], kinds[value][0]
    x, keys = (
        some(d, keys, *d.shape(), dtype=dtype),
        [keys[i] for i in d.random.permutation(len(keys))[:count]],
    )
    mapping = {
        f"keys_{key}s": keys,
        f"values_{value}s": values[:count],
        f"default_{value}": d.maybe(values[-1]),
    }
    tensors = {
        "keys_tensor": np.array(keys, dtype),
        "values_tensor": d.floats(count).astype(np.float64),
        "default_tensor": np.array([4.0]),
    }
    categories = {"cats_strings": keys} if key == "string" else {"cats_int64s": [2, 0, -1, 49]}
    both = {
        "cats_strings": WORDS[:4],
        "cats_int64s": [1, -7, 3, 0],
        "default_int64": 5,
        "default_string": "?",
    }
    return d.one(
        ml("LabelEncoder", [x], mapping),
        ml(
            "LabelEncoder",
            [x],
            {name: numpy_helper.from_array(own) for name, own in tensors.items()},
        ),
        ml("OneHotEncoder", [samples(d) * 2 if key == "float" else x], categories),
        ml("CategoryMapper", [x], both),
    )


def text(d: Draw) -> Node:
    x, row = (
        some(d, WORDS, *d.numbers(d.number(1, 2), 1, 4)),
        some(d, WORDS, *d.one([], [1]), d.number(1, 6)),
    )
    normalise = {
        "case_change_action": d.one("NONE", "LOWER", "UPPER"),
        "is_case_sensitive": d.flag(),
        "stopwords": d.maybe(["A", "ab", "É"]),
        "locale": "C.UTF-8",
    }
    patterns = [
        "[a-zA-Z0-9_]+",
        r"\b\w\w+\b",
        "a|ab",
        r"\S*",
        r"[^\s,]+",
        r"\pL+",
        "(?i)ab.*",
        "[[:alpha:]&]+",
        ".",
    ]
    tokenise: dict[str, Any] = d.one(
        {"tokenexp": d.one(*patterns)}, {"separators": d.one([""], [" "], ["[,;]", " +"])}
    )
    tokenise |= {"mark": d.flag(), "pad_value": "#", "mincharnum": d.number(1, 2)}
    return d.one(
        Node("StringNormalizer", [row], normalise),
        *[Node("Tokenizer", [x], tokenise, domain="com.microsoft")] * 2,
        Node("RegexFullMatch", [x], {"pattern": d.one(*patterns)}),
        Node(
            "StringSplit",
            [x],
            {"delimiter": d.one(None, " ", "b"), "maxsplit": d.maybe(d.number(0, 2))},
            2,
        ),
        Node("StringConcat", [x, some(d, WORDS, *d.one([], x.shape[-1:]))]),
        Node("Equal", [x, some(d, WORDS, *x.shape)]),
        Node("Concat", [x, some(d, WORDS, *x.shape)], {"axis": -1}),
    )


def tf_idf(d: Draw) -> Node:
    pool, dtype = d.one(("pool_strings", object), ("pool_int64s", np.int64))
    tokens: list[Any] = WORDS[:4] if dtype is object else [3, -1, 10**12, 7]
    grams = [
        sorted({tuple(some(d, tokens[:3], length)) for _ in range(d.number(1, 6))})
        for length in (1, 2, 3)
    ]
    items, count, shortest = (
        [[token for gram in own for token in gram] for own in grams],
        sum(map(len, grams)),
        d.number(1, 3),
    )
    attributes: dict[str, Any] = {
        pool: [token for own in items for token in own],
        "ngram_counts": [0, len(items[0]), len(items[0]) + len(items[1])],
    }
    attributes |= {
        "min_gram_length": shortest,
        "max_gram_length": d.number(shortest, 3),
        "max_skip_count": d.number(0, 2),
    }
    attributes |= {
        "mode": d.one("TF", "IDF", "TFIDF"),
        "weights": d.maybe(numbers(d, count)),
        "ngram_indexes": d.random.permutation(count).tolist(),
    }
    return Node(
        "TfIdfVectorizer",
        [some(d, tokens, *d.one([], [3]), d.number(1, 30), dtype=dtype)],
        attributes,
    )


FAMILIES = [tree_regressor, tree_classifier, linear, svm, features, encoders, text, text, tf_idf]
