"""Tests the propagate example on cases worked out by hand. Usage: propagate_cli_test.py PROPAGATE"""

from __future__ import annotations

import json
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any

from cli import HANG_SECONDS, CliCase

# An op, its attributes, and then as JSON: shapes; dims mappings; the answer's in; out; partial.
CASES: list[tuple[str, dict[str, Any], str]] = [
    ("matmul", {"trans_x": True}, "[[6,4],[6,8]]; [[0,1],[-1,-1]]; [[0,1],[0,-1]]; [[1,-1]]; [0]"),
    ("matmul", {"trans_y": True}, "[[6],[2,8,6]]; [[1],[-1,0,-1]]; [[1],[-1,0,1]]; [[-1,0]]; [1]"),
    ("matmul", {}, "[[1,4,6],[2,6,8]]; [[0,-1,-1],[1,-1,-1]]; [[-1,-1,-1],[1,-1,-1]]; [[1,-1,-1]]; []"),
    ("matmul", {}, "[[4,6],[6,8]]; [[0,-1],[-1,0]]; [[0,-1],[-1,-1]]; [[0,-1]]; []"),
    ("einsum", {"equation": "...j,jk"}, "[[4,6],[6,8]]; [[0,1],[-1,-1]]; [[0,1],[1,-1]]; [[0,-1]]; [1]"),
    ("einsum", {"equation": "i,j,j->i"}, "[[4],[6],[6]]; [[0],[-1],[1]]; [[0],[1],[1]]; [[0]]; [1]"),
    ("einsum", {"equation": "ii->i"}, "[[4,4]]; [[0,-1]]; [[0,-1]]; [[0]]; []"),
    ("elementwise_unary", {}, "[[]]; [[]]; [[]]; [[]]; []"),
    ("elementwise_binary", {}, "[[4,1],[6]]; [[0,1],[1]]; [[0,-1],[1]]; [[0,1]]; []"),
    ("elementwise_binary", {}, "[[12],[12]]; [[0],[1]]; [[[0,1]],[[0,1]]]; [[[0,1]]]; []"),
    ("where", {}, "[[6],[4,6],[]]; [[1],[0,-1],[]]; [[1],[0,1],[]]; [[0,1]]; []"),
    ("max", {"axis": -1, "keepdim": True}, "[[4,6]]; [[0,1]]; [[0,1]]; [[0,-1]]; [1]"),
    ("softmax", {"axis": 0}, "[[4,6]]; [[0,1]]; [[0,1]]; [[0,1]]; []"),
    ("layer_norm", {}, "[[4,6,2],[12]]; [[0,1,-1],[-1]]; [[0,1,-1],[1]]; [[0,1,-1]]; []"),
    ("embedding", {}, "[[4],[10,6]]; [[0],[-1,1]]; [[0],[-1,1]]; [[0,1]]; []"),
    (
        "cross_entropy_with_softmax",
        {"soft_label": True},
        "[[4,6],[4,6]]; [[-1,1],[0,-1]]; [[0,1],[0,1]]; [[0,-1]]; []",
    ),
    ("transpose", {"perm": [-1, 0, 1]}, "[[2,4,6]]; [[0,-1,1]]; [[0,-1,1]]; [[1,0,-1]]; []"),
    ("reshape", {"shape": [0, -1, 1, 2]}, "[[4,12]]; [[0,1]]; [[0,1]]; [[0,1,-1,-1]]; []"),
    ("reshape", {"shape": [4, 6]}, "[[6,4]]; [[0,1]]; [[0,-1]]; [[0,-1]]; []"),
    ("reshape", {"shape": [3, 2]}, "[[2,3]]; [[0,1]]; [[-1,-1]]; [[-1,-1]]; []"),
    ("flatten", {"start_axis": -2}, "[[2,4,6]]; [[-1,0,1]]; [[-1,0,-1]]; [[-1,0]]; []"),
    ("squeeze", {}, "[[1,4,1]]; [[1,0,-1]]; [[-1,0,-1]]; [[0]]; []"),
    ("unsqueeze", {"axis": [-1, 0]}, "[[4]]; [[0]]; [[0]]; [[-1,0,-1]]; []"),
    ("split", {"sections": [2, -1], "axis": 1}, "[[4,6]]; [[0,1]]; [[0,-1]]; [[0,-1],[0,-1]]; []"),
    ("split_with_num", {"num": 2}, "[[4,6]]; [[0,1]]; [[-1,1]]; [[-1,1],[-1,1]]; []"),
    ("gather", {"axis": 1}, "[[4,5],[6,1]]; [[0,-1],[1,-1]]; [[0,-1],[1,-1]]; [[0,1]]; []"),
]


def question(op: str, attrs: dict[str, Any], shapes: object, mappings: object) -> bytes:
    return json.dumps({"op": op, "attrs": attrs, "mesh": [2, 3], "shapes": shapes, "in": mappings}).encode()


class Propagate(CliCase):
    def answers(self, lines: list[bytes]) -> list[Any]:
        done = subprocess.run(
            [self.program], input=b"\n".join(lines), capture_output=True, timeout=HANG_SECONDS, check=True
        )
        self.assertEqual(len(done.stdout.splitlines()), len(lines))
        return [json.loads(line) for line in done.stdout.splitlines()]

    def test_each_op_is_placed_as_its_rules_say(self) -> None:
        for op, attrs, row in CASES:
            with self.subTest(op=op, row=row):
                shapes, given, wanted, out, partial = map(json.loads, row.split(";"))
                found = self.answers([question(op, attrs, shapes, given)])
                self.assertEqual(found, [{"in": wanted, "out": out, "partial": partial}])

    def test_a_bad_line_gets_an_error_and_the_next_an_answer(self) -> None:
        bad = [b"", b"{", b"[]", b"{}", b'"\xff"', b"[" * 100_000 + b"]" * 100_000]
        bad += [question("conv", {}, [], []), question("matmul", {}, [[4]], [[0]])]
        bad += [question("matmul", {}, [[4], shape], [[0], [-1] * len(shape)]) for shape in ([5], [])]
        bad += [question("softmax", {}, [[4, 6]], [given]) for given in ([0], [0, 0], [2, -1], [0.5, -1])]
        bad += [question("softmax", {}, [s], [[-1] * len(s)]) for s in ([0], [2**40] * 2, [2] * 40, [])]
        mistakes: list[tuple[str, dict[str, Any]]] = [
            ("softmax", {"axis": 2}),
            ("reshape", {"shape": [5, -1]}),
            ("reshape", {"shape": [-1, -1]}),
            ("reshape", {"shape": [0, 0, 0]}),
            ("transpose", {"perm": [0, 0]}),
            ("flatten", {"start_axis": 1, "stop_axis": 0}),
            ("split", {"sections": []}),
            ("split", {"sections": [-1, -1]}),
            ("split_with_num", {"num": 3}),
            ("einsum", {"equation": "ij->k"}),
            ("einsum", {"equation": "ij->ii"}),
            ("einsum", {"equation": "ij,jk"}),
        ]
        bad += [question(op, attrs, [[4, 6]], [[0, 1]]) for op, attrs in mistakes]
        *refusals, last = self.answers([*bad, question("softmax", {}, [[4]], [[-1]])])
        self.assertEqual([line for i, line in enumerate(bad) if set(refusals[i]) != {"error"}], [])
        self.assertEqual(last["out"], [[-1]])


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
