"""Passes if a program does not link with a tgraph::runtime that was compiled with other flags.

Usage: check_mismatch.py LIBRARY COMPILER [FLAG...]
"""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "examples/1_tensors.cpp"
library, *compiler = sys.argv[1:]
flags, missing = ["-DTGRAPH_RUNTIME", "-D_GLIBCXX_DEBUG"], ["glibcxx_debug"]
if platform.machine() == "x86_64":
    flags.append("-march=core2")  # SSSE3, which is neither the default nor any processor's best today
    missing.append("all_kernels<xsimd::ssse3>")
with tempfile.TemporaryDirectory() as scratch:
    command = [*compiler, *flags, str(SOURCE), library, "-o", f"{scratch}/program"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
undefined = [line for line in done.stderr.splitlines() if "undefined" in line]
if done.returncode == 0 or not all(any(name in line for line in undefined) for name in missing):
    sys.exit(f"expected undefined references with {missing}, but got:\n{done.stderr[:4000]}")
