"""Passes if a source fails to compile with one short error that holds each of its `// expect: TEXT` lines.

Usage: check_compile_error.py SOURCE COMPILER [FLAG...] [-- FLAG...]

The flags after `--` are for the source alone. Its includes are counted without them.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

LINE_LIMIT = 25


def include_lines(output: str, compiler: list[str]) -> int:
    """Those that would lead to the output's headers from <tgraph/tgraph.hpp>."""
    command = [*compiler, "-xc++", "-", "-M", "-H"]
    tree = subprocess.run(
        command, input="#include <tgraph/tgraph.hpp>", capture_output=True, text=True, check=True
    ).stderr
    depths = {name: len(dots) for dots, name in reversed(re.findall(r"^(\.+) (.*)", tree, re.MULTILINE))}
    shown = re.findall(r"^ *(?:In file included )?from .*:\n([^ :]+):", output, re.MULTILINE)
    return sum(depths.get(name, 0) for name in shown)


def faults(output: str, expected: list[str], includes: int) -> list[str]:
    # The list of includes counts as it does for a user, however the source got its headers.
    lines = [line for line in output.splitlines() if not re.match(r"(In file included| +) from ", line)]
    errors = sum("error:" in line for line in lines)
    found = [f"the output lacks {text!r}" for text in expected if text not in output]
    if not expected:
        found.append("the source has no `// expect:` line")
    if errors != 1:
        found.append(f"there are {errors} errors, not 1")
    if (count := len(lines) + includes) >= LINE_LIMIT:
        found.append(f"the output has {count} lines, and must stay under {LINE_LIMIT}")
    return found


def main() -> None:
    source, *words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    compiler, more = words[:end], words[end + 1 :]
    expected = re.findall(r"// expect: (.*\S)", Path(source).read_text(encoding="utf-8"))
    done = subprocess.run(
        [*compiler, *more, "-fsyntax-only", source],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
        check=False,
    )
    print(done.stdout)
    if done.returncode != 1:
        sys.exit(f"the compiler exited with {done.returncode}, and a refusal is 1")
    if found := faults(done.stdout, expected, include_lines(done.stdout, compiler)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
