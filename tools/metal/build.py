#!/usr/bin/python3 -IS
"""Compiles one of IREE's Metal executables for this CPU, as a library for IREE's local device.

It reads the executable from standard input, and writes the library to standard output. The shaders
are compiled as C++ with fast math, as Metal's driver has it. With KNOK_METAL_ASAN set, they are
built with AddressSanitizer, whose runtime must be preloaded.
"""

import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator

HERE = os.path.dirname(os.path.realpath(__file__))
COMPILER = os.environ.get("KNOK_METAL_CLANG", "clang++-22")
FLAGS = [
    *["-std=c++20", "-O2", "-march=native", "-ffast-math", "-fsigned-char", "-fno-strict-aliasing"],
    *[
        "-fno-exceptions",
        "-fno-threadsafe-statics",
        "-fPIC",
        "-shared",
        "-nostdlib",
        "-fvisibility=hidden",
        "-w",
        f"-I{HERE}/include",
    ],
]
# IREE's own header comes before the FlatBuffer.
HEADER_BYTES = 64
# What IREE's driver and Apple's GPUs take.
MOST_BUFFERS, MOST_CONSTANTS, MOST_THREADS = 16, 64, 1024


class Table:
    """A FlatBuffers table. Fields go by their position in metal_executable_def.fbs."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self.data = data
        self.start = self.target(pointer)

    def read(self, form: str, at: int) -> int:
        return int(struct.unpack_from(f"<{form}", self.data, at)[0])

    def target(self, pointer: int) -> int:
        return pointer + self.read("I", pointer)

    def field(self, position: int) -> int:
        """Zero if it is absent."""
        layout, slot = self.start - self.read("i", self.start), 4 + 2 * position
        offset = self.read("H", layout + slot) if slot < self.read("H", layout) else 0
        return offset and self.start + offset

    def number(self, position: int, word: int = 0) -> int:
        return self.field(position) and self.read("I", self.field(position) + 4 * word)

    def length(self, position: int) -> int:
        return self.field(position) and self.read("I", self.target(self.field(position)))

    def text(self, position: int) -> str:
        start = self.target(self.field(position)) + 4
        return self.data[start : start + self.length(position)].decode()

    def tables(self, position: int) -> Iterator["Table"]:
        start = self.target(self.field(position)) + 4
        return (Table(self.data, start + 4 * number) for number in range(self.length(position)))


def as_cpp(source: str) -> str:
    """Rewrites what a header cannot express."""
    # Its methods differ only in their address spaces.
    source = re.sub(r"(?s)template<[^>]*>\s*struct spvUnsafeArray.*?\n};", "", source)
    source = re.sub(r"#include <.*>", "", source)
    source = re.sub(r"(?<![\w.])\d+\.\d+(e[-+]?\d+)?(?![\w.])", r"\g<0>f", source)
    source = re.sub(r"\.([xyzw]{2,4})\b", lambda m: f".swizzle({str([*m[1]])[1:-1]})", source)
    shared = r"(?m)^\s*threadgroup (.*?) (\w+)((?:\[\d+\])*);"
    source = re.sub(shared, r"static \1 \2\3; harness::share(&\2, sizeof \2);", source)
    helpers, kernel = source.split("kernel void ")
    if "threadgroup_barrier" not in kernel:
        return f"{helpers}inline void {kernel}"
    return f"{helpers}harness::Coroutine {kernel.replace('return;', 'co_return;')}"


def translate(number: int, pipeline: Table, source: str) -> tuple[str, str]:
    """The shader in a namespace of its own, and its row for the library's table."""
    entry, name = pipeline.text(1), pipeline.text(8)
    sizes = [pipeline.number(3, axis) for axis in range(3)]
    constants, buffers = pipeline.number(5), pipeline.length(6)
    slots = [int(slot) for slot in re.findall(r"\[\[id\((\d+)\)\]\]", source)]
    if slots != list(range(buffers)):
        sys.exit(f"{name} takes the buffers {slots}, and is given {buffers}")
    threads = sizes[0] * sizes[1] * sizes[2]
    if buffers > MOST_BUFFERS or constants > MOST_CONSTANTS or threads > MOST_THREADS:
        sys.exit(f"{name} has {buffers} buffers, {constants} constants and {threads} threads")
    signature = source.split("kernel void ")[1].split("\n")[0]
    roles = [re.sub(r"\W", "", role) for role in re.findall(r"\[\[(.*?)\]\]", signature)]
    arguments = ", ".join(f"own.{role}" for role in roles)
    code = f"""namespace shader{number} {{
        {as_cpp(source)}
        int run(const void*, const harness::Dispatch* dispatch, const uint* group) {{
            auto start = [](const harness::Thread& own) {{ return {entry}({arguments}); }};
            return harness::run("{name}", *dispatch, group, uint3({str(sizes)[1:-1]}), start);
        }}
    }}"""
    return code, f'{{shader{number}::run, "{name}", {constants}, {buffers}}}'


def main() -> None:
    executable = Table(sys.stdin.buffer.read(), HEADER_BYTES)
    sources = [Table(own.data, own.field(0)).text(1) for own in executable.tables(1)]
    pipelines = enumerate(executable.tables(0))
    parts = [translate(number, own, sources[own.number(0)]) for number, own in pipelines]
    codes, rows = zip(*parts, strict=True)
    text = "\n".join(['#include "harness.h"', *codes, f"HARNESS_LIBRARY({', '.join(rows)})"])
    flags = FLAGS + ["-fsanitize=address"] * ("KNOK_METAL_ASAN" in os.environ)
    # The sanitizer's runtime is for the process that runs the shaders.
    os.environ.pop("LD_PRELOAD", None)
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "shaders.so")
        command = [COMPILER, *flags, "-x", "c++", "-", "-o", library]
        if subprocess.run(command, input=text.encode(), check=False).returncode:
            sys.exit("clang refused a shader")
        with open(library, "rb") as file:
            sys.stdout.buffer.write(file.read())


if __name__ == "__main__":
    main()
