"""The build's own rules: which nvcc it takes, what the core does without, and that a test can fail.

Usage: build_rules_test.py CMAKE [ARGUMENT...]
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CMAKE = sys.argv[1:]
Result = subprocess.CompletedProcess[str]


class BuildRules(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def fake(self, name: str, line: str) -> None:
        (self.folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.folder / name).chmod(0o755)

    def fake_nvcc(self, release: str) -> None:
        self.fake("nvcc", f"echo 'Cuda compilation tools, release {release}, V{release}.140'")

    def run_command(self, *command: str | Path, **variables: str) -> Result:
        environment = {name: value for name, value in os.environ.items() if "CUDA" not in name}
        environment |= {"PATH": f"{self.folder}:{os.environ['PATH']}", **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def build_script(self, **variables: str) -> Result:
        """Runs a copy of scripts/build that installs nothing, with a cmake that prints its arguments."""
        scripts = self.folder / "scripts"
        scripts.mkdir(exist_ok=True)
        shutil.copy(ROOT / "scripts/build", scripts)
        (scripts / "common.sh").write_text("root=.\nuse_dependencies() { :; }\n")
        self.fake("cmake", 'echo "$@"')
        result = self.run_command(scripts / "build", **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def configure(self, *options: str) -> Result:
        """Configures tgraph alone. An empty stand-in for xsimd spares it a search."""
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\nadd_library(xsimd INTERFACE)\n"
            f'add_subdirectory("{ROOT}" tgraph)\n'
        )
        quick = ["-DTGRAPH_IO=OFF", "-DFETCHCONTENT_FULLY_DISCONNECTED=ON"]
        quick += ["-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
        return self.run_command(*CMAKE, "-S", self.folder, "-B", self.folder / "build", *quick, *options)

    def test_an_old_nvcc_leaves_cuda_off_with_a_notice(self) -> None:
        for release in ("9.2", "11.8", "12.0", "12.3"):
            self.fake_nvcc(release)
            result = self.build_script()
            self.assertIn("-DTGRAPH_CUDA=OFF", result.stdout)
            self.assertRegex(result.stderr, f"CUDA is left off.* 12.4 .* {release}")
        self.assertIn("-DTGRAPH_CUDA=ON", self.build_script(TGRAPH_CUDA="ON").stdout)

    def test_a_new_nvcc_turns_cuda_on(self) -> None:
        for release in ("12.4", "12.10", "13.0"):
            self.fake_nvcc(release)
            result = self.build_script()
            self.assertIn("-DTGRAPH_CUDA=ON", result.stdout)
            self.assertEqual(result.stderr, "")

    def test_asking_for_cuda_with_an_old_nvcc_names_both_releases(self) -> None:
        self.fake_nvcc("12.2")
        result = self.configure("-DTGRAPH_CUDA=ON")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("needs CUDA 12.4 or later, but nvcc is of 12.2", " ".join(result.stderr.split()))

    def test_the_core_does_not_look_for_the_libraries_of_text(self) -> None:
        result = self.configure()
        self.assertEqual(result.returncode, 0, result.stderr)
        cache = (self.folder / "build/CMakeCache.txt").read_text()
        self.assertNotRegex(cache, "(?im)^(FETCHCONTENT_SOURCE_DIR_)?(pcre2|utf8proc|nlohmann)")

    def test_the_right_output_does_not_excuse_a_failure(self) -> None:
        def status(script: str) -> int:
            return self.run_command(
                sys.executable, ROOT / "tests/check_output.py", "a.b", "sh", "-c", script
            ).returncode

        self.assertEqual(status("echo a; echo b"), 0)
        self.assertEqual(status("echo a; echo b; exit 3"), 1)
        self.assertEqual(status("echo a"), 1)
        rules = (ROOT / "tests/CMakeLists.txt").read_text()
        self.assertNotRegex(rules, r"(?m)^[^#\n]*(PASS|SKIP)_REGULAR_EXPRESSION")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
