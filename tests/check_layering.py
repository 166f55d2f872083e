"""Passes if each folder of the library includes only itself and the folders below it.

Usage: check_layering.py INCLUDE_DIR
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "core",
    "graph",
    "ops",
    "autodiff",
    "shard",
    "optim",
    "flow",
    "lower",
    "plan",
    "pipeline",
    "search",
    "comm",
    "device",
    "cpu",
    "cuda",
    "record",
    "tensor",
    "custom",
    "train",
    "run",
    "static",
    "bind",
    "eager",
    "source",
    "nn",
    "io",
    "host",
    "builder",
    "onnx",
    "text",
    "lm",
]
# The libraries that the core must not need, and the folders that may include them.
OPTIONAL = {"nlohmann/": ["io", "text", "lm"], "pcre2": ["text"], "utf8proc": ["text"], "xxhash": ["io"]}
OPTIONAL["google/protobuf"] = ["onnx"]
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def layer_of(header: Path, library: Path) -> str:
    """The umbrella header counts as the last layer before io, from which on more libraries are needed."""
    if header == library / "io/onnx.hpp":
        return "onnx"
    return "nn" if header.parent == library else header.relative_to(library).parts[0]


def faults(header: Path, library: Path) -> Iterator[str]:
    layer = layer_of(header, library)
    if layer not in LAYERS:
        yield f"{layer}/ is not a known layer"
        return
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for delimiter, name in INCLUDE.findall(header.read_text(encoding="utf-8")):
        beside = header.parent / name
        included = (beside if delimiter == '"' and beside.exists() else library.parent / name).resolve()
        users = next((folders for start, folders in OPTIONAL.items() if name.startswith(start)), LAYERS)
        if layer not in users:
            yield f"only {' and '.join(users)} may include {name}"
        elif included.is_relative_to(library) and layer_of(included, library) not in allowed:
            yield f"{name} is in a later layer"


def main() -> None:
    library = Path(sys.argv[1], "tgraph").resolve()
    headers = sorted(path for path in library.rglob("*") if path.is_file())
    if not headers:
        sys.exit(f"there are no headers in {library}")
    if found := [f"{header}: {fault}" for header in headers for fault in faults(header, library)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
