"""Counts the instructions in the CUDA GEMV's loop, as NVRTC compiles it for sm_90.

It needs no GPU, and exits with 1 if a target is missed.
"""

import ctypes
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from report import Suite, Target, main, row, table
from session import constants

KERNELS = Path(__file__).resolve().parent.parent / "src/backend/gpu/cuda/kernels"
TOOLKIT = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
# The weights that a thread takes in one pass: one round or two, of a chunk of four columns.
WEIGHTS = {"F32": 32, "F16": 64, "Q8_0": 128, "Q4_0": 128, "Q4_K": 128, "Q6_K": 128}
BOUNDS = {"F16": 4, "Q8_0": 3, "Q4_K": 3}


class Architecture(NamedTuple):
    sm: int


def listing(dtype: int, sm: int) -> str:
    for builtins in TOOLKIT.glob("lib/libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(f"{TOOLKIT}/lib/libnvrtc.so.13")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    given = [f"-arch=sm_{sm}", "--std=c++17", f"-I{KERNELS}", f"-DDTYPE={dtype}", "-DROWS=1"]
    options = (ctypes.c_char_p * len(given))(*map(str.encode, given))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), b'#include "gemv.cu"', None, 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, len(options), options):
        raise RuntimeError(f"NVRTC could not compile the GEMV for sm_{sm}")
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin.raw)
        return subprocess.check_output([TOOLKIT / "bin/nvdisasm", "-c", file.name], text=True)


def multiply_adds(sass: str) -> int:
    return sass.count("FFMA") + 4 * sass.count("IDP.4A")


def main_loop(sass: str) -> int:
    """The length of the loop, among those with one branch, that has the most multiply-adds."""
    loops = re.finditer(r"^(\.L_\w+):\n(?:(?!.*BRA).*\n)*.*BRA.*\(\1\)", sass, re.M)
    return max((loop[0] for loop in loops), key=multiply_adds).count(";") + 1


def instructions(architectures: Sequence[Architecture], _: int) -> list[Target]:
    if not (TOOLKIT / "lib/libnvrtc.so.13").exists():
        print("Skipped CUDA's instructions: PyTorch came without NVRTC", file=sys.stderr)
        return []
    table("CUDA's instructions for each weight, in a product with one row", "GPU", *WEIGHTS)
    targets = []
    for (sm,) in architectures:
        counts = {
            name: main_loop(listing(constants(name)[0], sm)) / weights
            for name, weights in WEIGHTS.items()
        }
        row(f"sm_{sm}", *(f"{count:.1f}" for count in counts.values()))
        for name, bound in BOUNDS.items():
            measure = f"CUDA's instructions for a weight in {name.lower()}, on sm_{sm}"
            targets.append(Target(measure, counts[name], bound, "", True))
    return targets


SUITE = Suite("sass", (instructions,), "architectures", [Architecture(90)], Architecture)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
