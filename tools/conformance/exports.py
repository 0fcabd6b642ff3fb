"""Exports functions from JAX, as text and as bytecode, and compares their results with JAX's."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from onnx import numpy_helper

from tools.conformance import jax_factors
from tools.conformance.jax_cases import Case, Varying, cases
from tools.conformance.jax_random import random_cases
from tools.conformance.layout import run_cases, write_data
from tools.zoo.jax_networks import NETWORKS

SIZES = (1, 4, 7)
TIME_LIMIT_SECONDS = 300


def is_varying(argument: Any) -> bool:
    return isinstance(argument, Varying)


def messages(tree: Any) -> list[Any]:
    def plain(leaf: Any) -> Any:
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [numpy_helper.from_array(plain(leaf)) for leaf in jax.tree.leaves(tree)]


def write(case: Case, scratch: Path) -> list[Path]:
    sizes = SIZES if any(map(is_varying, case.arguments)) else SIZES[:1]
    calls = [[x.make(size) if is_varying(x) else x for x in case.arguments] for size in sizes]
    specs = jax.export.symbolic_args_specs(
        calls[0], [x.shape if is_varying(x) else None for x in case.arguments]
    )
    function = jax.jit(case.function, keep_unused=True)
    exported = jax.export.export(function, platforms=[case.platform])(*specs)
    text = exported.mlir_module()
    if case.holds not in text:
        sys.exit(f"{case.name}: JAX no longer exports it with {case.holds}")
    data_sets = [[messages(given), messages(function(*given))] for given in calls]
    forms = {
        "text": ("model.mlir", text.encode()),
        "bytecode": ("model.mlirbc", exported.mlir_module_serialized),
    }
    if case.is_also_serialised:
        forms["whole"] = ("model.mlirbc", exported.serialize())
    if case.is_also_lowered:
        lowered = function.trace(*specs).lower(lowering_platforms=(case.platform,))
        forms["lowered"] = ("model.mlir", lowered.as_text().encode())
    folders = [scratch / f"{case.name}.{form}" for form in forms]
    for folder, (name, contents) in zip(folders, forms.values(), strict=True):
        write_data(folder, data_sets, {"rtol": case.rtol, "atol": case.atol})
        (folder / name).write_bytes(contents)
    return folders


def kernels(binary: Path, model: Path, *flags: str) -> Counter[str]:
    """The calls of each kind of kernel. Pointwise ones differ by how the inputs are laid out."""
    command = [str(binary), "compile", str(model), "--emit=plan", "--json", *flags]
    steps = json.loads(subprocess.check_output(command, timeout=TIME_LIMIT_SECONDS))["steps"]
    return Counter(
        name for step in steps for name in step.get("kernels", []) if name != "pointwise"
    )


def compare_kernels(binary: Path, zoo: Path, name: str, scratch: Path) -> list[str]:
    with jax.enable_x64(False):
        module, weights = NETWORKS[name]().save(scratch)
    own, due = (
        kernels(binary, module, f"--weights={weights}"),
        kernels(binary, zoo / name / "model.onnx"),
    )
    print(f"{name} from JAX calls {dict(own)}")
    return [] if own and own == due else [f"{name} from ONNX calls {dict(due)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--store", type=Path, required=True, help="where the zoo is kept")
    parser.add_argument("--keep", type=Path, help="write the cases into this new folder")
    parser.add_argument("--cases", type=int, default=40, help="how many are drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("words", nargs="*", help="run only cases with one of these in their name")
    arguments = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return any(word in name for word in arguments.words or [""])

    with tempfile.TemporaryDirectory() as temporary:
        scratch, drawn = Path(temporary), random_cases(arguments.cases, arguments.seed)
        chosen = [case for case in [*cases(), *jax_factors.cases(), *drawn] if is_chosen(case.name)]
        folders = [folder for case in chosen for folder in write(case, arguments.keep or scratch)]
        outcomes = run_cases(arguments.binary, folders, ["--symbolic"])
        faults = [
            f"{name}: it {end.status}: {end.detail}"
            for name, end in outcomes.items()
            if end.status != "passes"
        ]
        networks = list(filter(is_chosen, NETWORKS))
        names = [*networks, *(case.name for case in chosen)]
        unmatched = [word for word in arguments.words if not any(word in name for name in names)]
        faults += [f"no case has {word!r} in its name" for word in unmatched]
        for name in networks:
            faults += compare_kernels(arguments.binary, arguments.store / "zoo", name, scratch)
    counts = Counter(outcome.status for outcome in outcomes.values())
    print(*faults, f"{len(chosen)} functions in {len(folders)} files ran: {dict(counts)}", sep="\n")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
