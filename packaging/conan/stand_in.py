"""For scripts/check-packages: the headers and libraries beside this file, as a package of any name."""

from typing import ClassVar

from conan import ConanFile
from conan.tools.files import copy

LIBRARIES = {"pcre2": "pcre2-8", "utf8proc": "utf8proc"}
TARGETS = {"pcre2": "PCRE2::8BIT", "xsimd": "xsimd"}


class StandIn(ConanFile):  # type: ignore[misc]
    options: ClassVar = {"header_only": [True]}
    default_options: ClassVar = {"header_only": True}
    exports_sources = ("include/*", "lib/*.so*")

    def configure(self) -> None:
        self.package_type = "shared-library" if self.name in LIBRARIES else "header-library"

    def package(self) -> None:
        for pattern in self.exports_sources:
            copy(self, pattern, self.source_folder, self.package_folder)

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        if self.name in LIBRARIES:
            self.cpp_info.libs = [LIBRARIES[self.name]]
        else:
            self.cpp_info.libdirs = []
        if self.name in TARGETS:
            self.cpp_info.set_property("cmake_target_name", TARGETS[self.name])
        if self.name == "pcre2":
            self.cpp_info.set_property("cmake_file_name", "PCRE2")
