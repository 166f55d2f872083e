"""Passes if a source fails to compile with one short error that holds each of its `// expect: TEXT` lines.

Usage: check_compile_error.py SOURCE COMPILER [FLAG...]
"""

import os
import re
import subprocess
import sys
from pathlib import Path

LINE_LIMIT = 25


def faults(output: str, expected: list[str]) -> list[str]:
    lines = output.splitlines()
    errors = sum("error:" in line for line in lines)
    found = [f"the output lacks {text!r}" for text in expected if text not in output]
    if not expected:
        found.append("the source has no `// expect:` line")
    if errors != 1:
        found.append(f"there are {errors} errors, not 1")
    if len(lines) >= LINE_LIMIT:
        found.append(f"the output has {len(lines)} lines, and must stay under {LINE_LIMIT}")
    return found


def main() -> None:
    source, *compiler = sys.argv[1:]
    expected = re.findall(r"// expect: (.*\S)", Path(source).read_text(encoding="utf-8"))
    output = subprocess.run(
        [*compiler, "-fsyntax-only", source],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
        check=False,
    ).stdout
    print(output)
    if found := faults(output, expected):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
