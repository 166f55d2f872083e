"""Builds and runs the downstream project against the package."""

from pathlib import Path

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, cmake_layout


class Downstream(ConanFile):  # type: ignore[misc]
    settings = ("os", "arch", "compiler", "build_type")
    generators = ("CMakeDeps", "CMakeToolchain", "VirtualRunEnv")

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self, src_folder="../../downstream")

    def build(self) -> None:
        options = self.dependencies["tgraph"].options
        cmake = CMake(self)
        cmake.configure(
            {"COMPONENTS": ";".join(name for name in ("io", "text", "mpi") if options.get_safe(name))}
        )
        cmake.build()

    def test(self) -> None:
        if can_run(self):
            for program in ("train", "train_quickly"):
                self.run(f'"{Path(self.build_folder, program)}"', env="conanrun")
