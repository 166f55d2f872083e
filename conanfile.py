"""The Conan 2 recipe. It installs tgraph's own CMake package, with its components and flags."""

from typing import Any, ClassVar

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout


class Tgraph(ConanFile):  # type: ignore[misc]
    name = "tgraph"
    version = "0.1.0"
    description = "Typed neural-network graphs in header-only C++20"
    license = "MIT"
    package_type = "header-library"
    settings: Any = ("os", "arch", "compiler", "build_type")
    options: Any = {name: [True, False] for name in ("io", "onnx", "text", "mpi")}  # noqa: RUF012
    default_options: ClassVar = {
        "io": True,
        "onnx": False,
        "text": False,
        "mpi": False,
        "boost/*:header_only": True,
    }
    exports_sources = ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*")
    test_package_folder = "packaging/conan/test_package"

    def requirements(self) -> None:
        self.requires("boost/[>=1.81 <2]")
        self.requires("xsimd/[>=14 <15]")
        if self.options.io or self.options.text:
            self.requires("nlohmann_json/[>=3.11 <4]")
        if self.options.io:
            self.requires("xxhash/[>=0.8 <1]")
        if self.options.onnx:
            self.requires("protobuf/[>=3.21]")
        if self.options.text:
            self.requires("pcre2/[>=10.45 <11]")
            self.requires("utf8proc/[>=2.9 <3]")
        if self.options.mpi:
            self.requires("openmpi/[>=4.1]")

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.settings.clear()
        self.info.requires.clear()

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables.update(TGRAPH_PROGRAMS=False, TGRAPH_IO=bool(self.options.io))
        toolchain.generate()
        CMakeDeps(self).generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()

    def package_info(self) -> None:
        self.cpp_info.bindirs, self.cpp_info.libdirs = [], []
        self.cpp_info.builddirs = ["share/tgraph"]
        self.cpp_info.set_property("cmake_find_mode", "none")
        # For other generators than CMake's.
        gcc_flags = ["-fconstexpr-ops-limit=17179869184", "-fconstexpr-loop-limit=16777216"]
        self.cpp_info.cxxflags = (
            gcc_flags if self.settings.compiler == "gcc" else ["-fconstexpr-steps=2147483647"]
        )
        self.cpp_info.system_libs = ["pthread"]
