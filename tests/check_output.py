"""Passes if a command succeeds and its output has a match of a pattern, in which a dot matches any character.

Usage: check_output.py PATTERN COMMAND [ARGUMENT...]
"""

import re
import subprocess
import sys

pattern, *command = sys.argv[1:]
result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
print(result.stdout, end="")
if result.returncode != 0:
    sys.exit(f"the exit status is {result.returncode}")
if not re.search(pattern, result.stdout, re.DOTALL):
    sys.exit(f"the output has no match of {pattern}")
