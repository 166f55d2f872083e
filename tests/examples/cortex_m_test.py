"""Builds the Cortex-M firmware, runs it under qemu, and compares what it prints with the host's values.

Usage: cortex_m_test.py HOST QEMU CMAKE [CMAKE_FLAG...]

The linker script refuses firmware of more than 64 KiB, and one that needs a heap.
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/cortex_m"
HOST, QEMU, CMAKE, *FLAGS = sys.argv[1:]


def printed(*command):
    """The numbers by name. qemu writes the board's console to its standard error."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    numbers = {}
    for line in subprocess.run(command, text=True, timeout=200, check=True, **streams).stdout.splitlines():
        name, number = line.split()
        numbers.setdefault(name, []).append(int(number))
    return numbers


class Firmware(unittest.TestCase):
    def test_it_learns_as_the_host_does_in_a_quarter_of_the_memory(self):
        with tempfile.TemporaryDirectory() as folder:
            weights = Path(folder, "weights.safetensors")
            host = printed(HOST, weights)
            toolchain = ["--toolchain", EXAMPLE / "toolchain.cmake", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]
            subprocess.run(
                [CMAKE, "-S", EXAMPLE, "-B", folder, *toolchain, f"-DWEIGHTS={weights}", *FLAGS], check=True
            )
            subprocess.run([CMAKE, "--build", folder], check=True)
            board = printed(
                QEMU, "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel", f"{folder}/firmware"
            )
        for name, count in (("loss", 40), ("score", 16)):
            self.assertEqual((len(host[name]), len(board[name])), (count, count))
            for ours, theirs in zip(board[name], host[name]):
                self.assertAlmostEqual(ours, theirs, delta=100)  # millionths
        self.assertLess(sum(board["loss"][-4:]), sum(board["loss"][:4]) / 4)
        (ram,), (arena,), (untiled,) = board["ram"], board["arena"], board["untiled"]
        self.assertLessEqual(ram, (ram - arena + untiled) / 4)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
