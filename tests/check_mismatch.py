"""Passes if a program does not link with a tgraph::runtime that was compiled for other instructions.

Usage: check_mismatch.py LIBRARY COMPILER [FLAG...]
"""

import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77
SOURCE = Path(__file__).resolve().parent.parent / "examples/1_tensors.cpp"
library, *compiler = sys.argv[1:]
if platform.machine() != "x86_64":
    sys.exit(SKIPPED)
with tempfile.TemporaryDirectory() as scratch:
    # SSSE3, which is neither the default nor any processor's best today.
    command = [
        *compiler,
        "-DTGRAPH_RUNTIME",
        "-march=core2",
        str(SOURCE),
        library,
        "-o",
        f"{scratch}/program",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
if done.returncode == 0 or not re.search("undefined .*all_kernels<xsimd::ssse3>", done.stderr):
    sys.exit(f"expected all_kernels to be undefined, but got:\n{done.stderr[:4000]}")
