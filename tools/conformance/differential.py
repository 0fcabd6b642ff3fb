"""Compares knok-run with ONNX Runtime on seeded random nodes.

A difference is explained if ONNX's reference evaluator sides with knok-run, or if knok-run does
what the node's caveat demands. Any other one fails the run, and its case is kept.
"""

import argparse
import itertools
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tools.conformance.layout import run_cases, write_case
from tools.conformance.random_nodes import common, microsoft, ml, other, quantised
from tools.conformance.random_nodes.draw import Array, Constant, Draw, Node

SUITES: dict[str, Sequence[Callable[[Draw], Node]]] = {
    "common": common.FAMILIES,
    "other": other.FAMILIES,
    "microsoft": microsoft.FAMILIES,
    "quantised": quantised.FAMILIES,
    "ml": ml.FAMILIES,
}
# The newest is the last that ONNX Runtime reads.
OPSETS = [7, 9, 10, 11, 12, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25]
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
# Results that agree in f32 may round to neighbouring numbers of f16.
F16_TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}

LONGEST_SHOWN = 100

# One compile serves this many nodes. Those of a model that fails are then run one by one.
NODES_IN_A_MODEL = 10


@dataclass
class Case:
    name: str
    opset: int
    node: Node
    expected: Sequence[Array] = ()

    @property
    def is_f16(self) -> bool:
        return any(array.dtype == np.float16 for array in self.node.arrays())


def assemble(cases: Sequence[Case], symbolic: bool) -> tuple[onnx.ModelProto, dict[str, Array]]:
    graph, feeds = onnx.GraphProto(name="nodes"), {}
    for case in cases:
        node = case.node
        inputs = ["" if x is None else f"{case.name}_x{i}" for i, x in enumerate(node.inputs)]
        for name, value in zip(inputs, node.inputs, strict=True):
            if isinstance(value, Constant):
                graph.initializer.append(numpy_helper.from_array(value.array, name))
            elif value is not None:
                feeds[name] = value
                # Sizes of one stay, since only they broadcast in a graph with symbols.
                shape = [f"n{size}" if symbolic and size != 1 else size for size in value.shape]
                element = helper.np_dtype_to_tensor_dtype(value.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, shape))
        wanted = [True] * node.outputs if isinstance(node.outputs, int) else node.outputs
        outputs = [f"{case.name}_y{i}" if flag else "" for i, flag in enumerate(wanted)]
        for names in (inputs, outputs):
            while not names[-1]:
                names.pop()
        graph.node.append(
            helper.make_node(node.operator, inputs, outputs, domain=node.domain, **node.attributes)
        )
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    versions = {"": cases[0].opset, "com.microsoft": 1, "ai.onnx.ml": 4}
    opsets = list(itertools.starmap(helper.make_opsetid, versions.items()))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def by_runtime(case: Case) -> Case | None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model, feeds = assemble([case], symbolic=False)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return replace(case, expected=session.run(None, feeds))
    except Exception:  # Its errors have no common class.
        return None


def by_reference(case: Case) -> Case | None:
    if case.node.domain or case.node.operator == "TfIdfVectorizer":
        return (
            None  # ONNX Runtime defines these, and the reference departs from their specification.
        )
    model, feeds = assemble([case], symbolic=False)
    try:
        return replace(case, expected=ReferenceEvaluator(model).run(None, feeds))
    except Exception:  # It lacks many operators and attributes.
        return None


def by_caveat(case: Case) -> Case | None:
    node = case.node
    if not node.caveat or isinstance(node.caveat.outcome, str):
        return None
    spelled_out = replace(node, attributes=node.attributes | node.caveat.outcome)
    verdict = by_runtime(replace(case, node=spelled_out))
    return verdict and replace(verdict, node=node)


def accepted_cases(suite: str, seed: int) -> Iterator[Case]:
    """Random nodes that ONNX Runtime accepts, with its outputs. A model's nodes share an opset."""
    count = 0
    for attempt in itertools.count():
        draw = Draw([seed, attempt], OPSETS[(seed + count // NODES_IN_A_MODEL * 7) % len(OPSETS)])
        node = draw.one(*SUITES[suite])(draw)
        if case := by_runtime(Case(f"{node.operator}_{count}", draw.opset, node)):
            count += 1
            yield case


@dataclass
class Runner:
    binary: Path
    folder: Path
    sizes: str

    def failures(self, stage: str, models: Sequence[Sequence[Case]]) -> dict[str, str]:
        """What went wrong, for each case of a model that does not pass."""
        folders = [self.folder / stage / cases[0].name for cases in models]
        for folder, cases in zip(folders, models, strict=True):
            model, feeds = assemble(cases, symbolic=self.sizes != "constant")
            expected = [array for case in cases for array in case.expected]
            tolerance = F16_TOLERANCE if cases[0].is_f16 else TOLERANCE
            write_case(folder, model, [(list(feeds.values()), expected)], tolerance)
        outcomes = run_cases(self.binary, folders, ["--symbolic"] * (self.sizes == "symbolic"))
        return {
            case.name: " ".join(outcome)
            for cases in models
            if (outcome := outcomes[cases[0].name]).status != "passes"
            for case in cases
        }

    def upheld(self, judge: Callable[[Case], Case | None], cases: Sequence[Case]) -> set[str]:
        """The names of the cases in which knok-run gives what `judge` expects."""
        judged = [[verdict] for case in cases if (verdict := judge(case))]
        return {case.name for [case] in judged} - set(self.failures(judge.__name__, judged))


def compare(runner: Runner, cases: Sequence[Case]) -> tuple[Counter[str], list[str]]:
    """The explanations with their counts, and the differences that have none."""
    models = [
        model
        for i in range(0, len(cases), NODES_IN_A_MODEL)
        for is_f16 in (False, True)
        if (model := [case for case in cases[i : i + NODES_IN_A_MODEL] if case.is_f16 == is_f16])
    ]
    together = runner.failures("together", models)
    alone = runner.failures("alone", [[case] for case in cases if case.name in together])
    faults = [
        f"{model[0].name} and the nodes after it, only together: {together[model[0].name]}"
        for model in models
        if model[0].name in together and not any(case.name in alone for case in model)
    ]
    differing = [case for case in cases if case.name in alone]
    referenced, spelled = (runner.upheld(judge, differing) for judge in (by_reference, by_caveat))
    explained: Counter[str] = Counter()
    for case in differing:
        operator, caveat, failure = case.node.operator, case.node.caveat, alone[case.name]
        if runner.sizes == "symbolic" and "not pinned" in failure:
            explained[f"{operator} needs a pinned size"] += 1
        elif case.name in referenced:
            explained[f"{operator}: ONNX's reference agrees with knok-run"] += 1
        elif caveat and case.name in spelled:
            explained[f"{operator}: {caveat.reason}"] += 1
        elif caveat and isinstance(caveat.outcome, str) and re.search(caveat.outcome, failure):
            explained[f"{operator}: {caveat.reason}, so it is refused"] += 1
        else:
            given = {k: v for k, v in case.node.attributes.items() if v is not None}
            given = {k: v for k, v in given.items() if len(str(v)) < LONGEST_SHOWN}
            faults.append(f"{case.name}, opset {case.opset}, {given}: {alone[case.name]}")
    return explained, faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--store", type=Path, required=True, help="where the cases are written")
    parser.add_argument("--suite", choices=SUITES, default="common")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--sizes",
        choices=["constant", "named", "symbolic"],
        default="constant",
        help="symbolic sizes must take one compile, and named ones may take one for each shape",
    )
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)

    folder = arguments.store / "differential" / arguments.suite
    shutil.rmtree(folder, ignore_errors=True)
    cases = list(itertools.islice(accepted_cases(arguments.suite, arguments.seed), arguments.cases))
    explained, faults = compare(Runner(arguments.binary, folder, arguments.sizes), cases)
    print("operators:", dict(sorted(Counter(case.node.operator for case in cases).items())))
    for reason, count in sorted(explained.items()):
        print(f"{count:5} explained: {reason}")
    print(*faults, f"{len(cases)} {arguments.suite} cases: {len(faults)} unexplained", sep="\n")
    if faults or not cases:
        sys.exit(f"the cases are in {folder}")


if __name__ == "__main__":
    main()
