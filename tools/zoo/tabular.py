"""scikit-learn, LightGBM and XGBoost, as skl2onnx and onnxmltools write them by default."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

from tools import ROOT
from tools.zoo.family import write
from tools.zoo.inputs import Feeds

Made = tuple[str, onnx.ModelProto, Feeds]
ROWS = 150


def of_sklearn(name: str, model: Any, x: Any, y: Any) -> Made:
    model.set_params(**{key: 0 for key in model.get_params() if key.endswith("random_state")})
    converted = to_onnx(model.fit(x, y), x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    if isinstance(x, pd.DataFrame):
        return name, converted, {column: x[[column]].to_numpy() for column in x}
    return name, converted, {"X": x}


def numeric() -> Iterator[Made]:
    x, classes = datasets.load_wine(return_X_y=True)
    x, names = (
        preprocessing.scale(x).astype(np.float32),
        np.array(["red", "rosé", "white"])[classes],
    )
    amount, is_first = x[:, 0] * 3 + x[:, 1] ** 2, classes == 0
    for name, model, y in [
        ("tree", tree.DecisionTreeClassifier(), names),
        ("forest", ensemble.RandomForestClassifier(25), classes),
        ("forest_binary", ensemble.RandomForestClassifier(25), is_first * 5),
        ("forest_regressor", ensemble.ExtraTreesRegressor(20), np.stack([amount, x[:, 2]], 1)),
        ("boosting", ensemble.GradientBoostingClassifier(n_estimators=20), names),
        ("boosting_binary", ensemble.GradientBoostingClassifier(n_estimators=20), is_first * 1),
        ("adaboost", ensemble.AdaBoostClassifier(n_estimators=4), classes),
        ("isolation", ensemble.IsolationForest(n_estimators=3), None),
        (
            "logistic",
            make_pipeline(preprocessing.RobustScaler(), linear_model.LogisticRegression()),
            names,
        ),
        ("logistic_binary", linear_model.LogisticRegression(), is_first * 1),
        (
            "ridge",
            make_pipeline(preprocessing.Normalizer(), decomposition.PCA(4), linear_model.Ridge()),
            amount,
        ),
        ("svc", svm.SVC(), classes),
        ("svc_binary", svm.SVC(kernel="poly"), is_first * 1),
        ("svc_calibrated", CalibratedClassifierCV(svm.LinearSVC(), cv=2), names),
        ("svr", svm.SVR(), amount),
        ("one_class", svm.OneClassSVM(), None),
        ("bayes", make_pipeline(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), classes),
        ("neighbours", neighbors.KNeighborsClassifier(), names),
        ("kmeans", cluster.KMeans(3), None),
        ("perceptron", neural_network.MLPClassifier([8], solver="lbfgs"), classes),
    ]:
        name, converted, _ = of_sklearn(name, model, x, y)
        # Samples that it was fitted to can lie exactly on a boundary.
        yield name, converted, {"X": (x + x[::-1] * np.float32(0.31))}


def boosted() -> Iterator[Made]:
    random = np.random.default_rng(0)
    x, digits = datasets.load_digits(return_X_y=True)
    x = np.where(random.random(x.shape) < 0.05, np.nan, x).astype(np.float32)
    port = [("X", FloatTensorType([None, x.shape[1]]))]
    for task, y in [("classes", digits), ("binary", digits % 2), ("regressor", digits * 0.5)]:
        kind = "Regressor" if task == "regressor" else "Classifier"
        light = getattr(lightgbm, f"LGBM{kind}")(n_estimators=15, verbose=-1)
        light.fit(x, y, categorical_feature=[20, 21, 36])
        yield f"lightgbm_{task}", onnxmltools.convert_lightgbm(light, initial_types=port), {"X": x}
        extreme = getattr(xgboost, f"XGB{kind}")(n_estimators=15).fit(x, y)
        yield f"xgboost_{task}", onnxmltools.convert_xgboost(extreme, initial_types=port), {"X": x}


def with_strings() -> Iterator[Made]:
    random = np.random.default_rng(0)
    lines = [
        line for line in (ROOT / "LICENSE").read_text(encoding="utf-8").splitlines() if line.strip()
    ][:ROWS]
    labels = np.array(["short", "long"])[[int("the" in line) for line in lines]]
    columns = {
        "age": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(40, 9, ROWS)).astype(
            np.float32
        ),
        "port": random.choice(["Cork", "Köln", "東京"], ROWS),
        "deck": random.choice(list("ABCD"), ROWS),
        "tier": random.integers(1, 4, ROWS),
    }
    encoders = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["port", "tier"]),
        (preprocessing.OrdinalEncoder(), ["deck"]),
    )
    name, model, feeds = of_sklearn(
        "table",
        make_pipeline(encoders, ensemble.RandomForestClassifier(11)),
        pd.DataFrame(columns),
        labels,
    )
    yield name, model, feeds | {"port": np.where(feeds["port"] == "Cork", "Oslo", feeds["port"])}
    for name, vectoriser in [
        ("tf_idf", TfidfVectorizer(ngram_range=(1, 2))),
        ("counts", CountVectorizer(stop_words=["the", "of"])),
    ]:
        name, model, feeds = of_sklearn(
            name,
            make_pipeline(vectoriser, linear_model.LogisticRegression()),
            np.array(lines, object),
            labels,
        )
        for node in model.graph.node:
            # ONNX Runtime's default is a locale that few containers have.
            if node.op_type == "StringNormalizer" and all(
                own.name != "locale" for own in node.attribute
            ):
                node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
        yield name, model, feeds


def build(folder: Path, _: Path) -> None:
    for name, model, feeds in [*numeric(), *boosted(), *with_strings()]:
        calls = [
            {key: value[rows] for key, value in feeds.items()}
            for rows in (slice(ROWS), slice(3, 4))
        ]
        write(folder / name, model, calls)
