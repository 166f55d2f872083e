"""Passes if the tables of docs/cuda.md say of every built-in op and every option that it runs or is refused.

Usage: check_table.py ROOT
"""

import re
import sys
from pathlib import Path

# The rows of docs/reference.md that name no ops.
NOT_OPS = {"numbers", "dimensions", "values", "data", "running", "static programs", "graphs as types"}
NOT_OPS |= {"meshes", "placements", "eager calls", "declaring an op", "its kernels", "an application"}


def functions(text: str) -> set[str]:
    return set(re.findall(r"`([a-z][a-z0-9_]*)`", text))


def ops(root: Path) -> set[str]:
    rows = re.findall(
        r"^\| \[(.*?)\]\(.* \| (.*) \|$", (root / "docs/reference.md").read_text(), re.MULTILINE
    )
    found = set()
    for topic, names in rows:
        if "tgraph/nn/" in topic or not (topic.startswith("`") or topic in NOT_OPS):
            found |= functions(names)
    # Those that bring their own kernels. The conformance suite compares the tables of all the others.
    for header in (root / "include/tgraph").rglob("*.hpp"):
        found |= set(re.findall(r': CustomOp \{\s+static [^;]* name = "(\w+)"', header.read_text()))
    return found


def options(root: Path) -> set[str]:
    struct = (root / "include/tgraph/tensor/options.hpp").read_text().split("struct Options {")[1]
    return set(re.findall(r"^  [^/\n]*?(\w+)(?: = .*)?;", struct, re.MULTILINE))


def main() -> None:
    root = Path(sys.argv[1])
    page = (root / "docs/cuda.md").read_text()
    faults = []
    for heading, names, known in (("Ops", ops(root), "cached_attention"), ("Options", options(root), "mesh")):
        section = page.split(f"\n### {heading}\n")[1].split("\n#")[0]
        listed = functions(" ".join(re.findall(r"^\| (.*?) \| (?:runs?|refused)\b", section, re.MULTILINE)))
        if known not in names:
            faults.append(f"{known} was not found among the library's {heading.lower()}")
        faults += [f"docs/cuda.md: {name} is not under '{heading}'" for name in sorted(names - listed)]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
