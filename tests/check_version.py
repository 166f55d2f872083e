"""Passes if the header, the recipe and the manifests have CMake's version.

Usage: check_version.py VERSION
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

found = {
    name: re.findall(r'version"?\s*[:=] "([\d.]+)"', (ROOT / name).read_text())
    for name in ("conanfile.py", "vcpkg.json", "packaging/vcpkg/tgraph/vcpkg.json")
}
found["version.hpp"] = [
    ".".join(re.findall(r"_[A-Z]+ (\d+)", (ROOT / "include/tgraph/core/version.hpp").read_text()))
]
if others := {name: versions for name, versions in found.items() if versions != sys.argv[1:]}:
    sys.exit(f"not {sys.argv[1]}: {others}")
