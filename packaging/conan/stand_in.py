"""For scripts/check-packages: the headers beside this file, as a package of any name."""

from typing import ClassVar

from conan import ConanFile
from conan.tools.files import copy


class StandIn(ConanFile):  # type: ignore[misc]
    package_type = "header-library"
    options: ClassVar = {"header_only": [True]}
    default_options: ClassVar = {"header_only": True}
    exports_sources = "include/*"

    def package(self) -> None:
        copy(self, "include/*", self.source_folder, self.package_folder)

    def package_info(self) -> None:
        self.cpp_info.bindirs, self.cpp_info.libdirs = [], []
        if self.name == "xsimd":
            self.cpp_info.set_property("cmake_target_name", "xsimd")
