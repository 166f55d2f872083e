"""Compiles the C++ snippets of the README and the manual, within a source that gives each its context.

Usage: check_snippets.py SOURCE COMPILER [FLAG...]

The source includes a block as "PAGE/HEADING", or as "PAGE/HEADING-2" if it is the second under that heading.
It may instead include each paragraph, as "PAGE/HEADING.1" and so on. A .cu source has the `cuda` blocks.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def blocks(page: Path, language: str) -> Iterator[tuple[str, str]]:
    heading, count = "", 0
    for title, kind, code in re.findall(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if title:
            heading, count = "-".join(re.findall(r"\w+", title.lower())), 0
        elif kind == language:
            count += 1
            yield f"{page.stem}/{heading}{'' if count == 1 else f'-{count}'}", code


def main(folder: Path, source: Path, compiler: list[str]) -> None:
    included = {
        name for path in source.parent.iterdir() for name in re.findall(r'#include "(.*)"', path.read_text())
    }
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        (folder / page.stem).mkdir()
        for name, code in blocks(page, "cuda" if source.suffix == ".cu" else "cpp"):
            parts = {f"{name}.{number}": part for number, part in enumerate(code.split("\n\n"), 1)}
            if name not in included and not included >= parts.keys():
                sys.exit(f"{source.parent} does not include all of {name}")
            for file, text in {name: code, **parts}.items():
                (folder / file).write_text(text + "\n")
    sys.exit(subprocess.call([*compiler, f"-I{folder}", source]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), Path(sys.argv[1]), sys.argv[2:])
