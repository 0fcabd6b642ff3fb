"""Keeps the table of the operators that ONNX Runtime's CPU provider has and knok-run lacks."""

import os
import re
import sys
from itertools import groupby

from onnxruntime.capi import _pybind_state

from tools import ROOT

PAGE = ROOT / "docs" / "operators.md"
HEADER = "| Domain | Only in ONNX Runtime 1.32 |\n| --- | --- |\n"
# ONNX Runtime puts these between devices, and no file holds them.
INTERNAL = {"MemcpyFromHost", "MemcpyToHost"}


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    # A test keeps that page's first table equal to the importer's.
    rows = re.findall(r"^\| (?:`(\S+)` )?\d+(?: to \d+)? \| (.*) \|$", page, re.MULTILINE)
    supported = {(domain, name) for domain, names in rows for name in names.split(", ")}
    kernels = [
        own
        for own in _pybind_state.get_all_opkernel_def()
        if own.provider == "CPUExecutionProvider"
    ]
    lacking = sorted(
        {(own.domain, own.op_name) for own in kernels if own.op_name not in INTERNAL} - supported
    )
    table = "".join(
        f"| `{domain or 'ai.onnx'}` | {', '.join(name for _, name in own)} |\n"
        for domain, own in groupby(lacking, lambda pair: pair[0])
    )
    current, found = re.subn(rf"{re.escape(HEADER)}(\|.*\n)*", HEADER + table, page)
    if "KNOK_UPDATE_DOCS" in os.environ:
        PAGE.write_text(current, encoding="utf-8")
    elif current != page or not found:
        sys.exit(f"{PAGE.name} is stale: run this again with KNOK_UPDATE_DOCS=1")


if __name__ == "__main__":
    main()
