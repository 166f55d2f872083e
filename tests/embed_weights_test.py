"""Tests the headers that tgraph_embed_weights makes. Usage: embed_weights_test.py CMAKE COMPILER [FLAG...]"""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parent.parent / "cmake/EmbedWeights.cmake"
CMAKE, *COMPILER = sys.argv[1:]
READER = """
#include "stored.hpp"
namespace tg = tgraph;
struct Row : tg::Dim<"row", 2> {};
struct Inner {
  BOOST_HANA_DEFINE_STRUCT(Inner, (tg::Value<tg::f32, Row>, brain), (tg::Value<tg::i32>, count));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Value<tg::f32, Row>, full), (tg::Value<tg::f32, Row>, half),
                           (Inner, inner));
};
constexpr auto w = tg::embedded_weights<Net, stored>();
static_assert(w.at<"full">()[0] == 0.1F && w.at<"full">()[1] == -3);
static_assert(w.at<"half">()[0] == 0.5F && w.at<"half">()[1] == -2);
static_assert(w.at<"inner.brain">()[0] == 1 && w.at<"inner.brain">()[1] == -1.5F);
static_assert(w.at<"inner.count">()[0] == -7);
"""


def file_of(header, data=b""):
    text = json.dumps(header, indent=1, ensure_ascii=False).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    header, data = {"__metadata__": {"note": 'a; "b"'}}, b""
    for name, (dtype, shape, values) in tensors.items():
        header[name] = {"shape": shape, "data_offsets": [len(data), len(data) + len(values)], "dtype": dtype}
        data += values
    return file_of(header, data)


class Embedding(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="with space ")
        self.addCleanup(folder.cleanup)
        self.header = Path(folder.name, "stored.hpp")

    def embed(self, contents):
        file = self.header.with_name("weights.safetensors")
        file.write_bytes(contents)
        command = [CMAKE, "-Dname=stored", f"-Dfile={file}", f"-Dheader={self.header}", "-P", SCRIPT]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_the_values_of_each_type_arrive(self):
        tensors = {
            "inner.count": ("I64", [], struct.pack("<q", -7)),
            "half": ("F16", [2], struct.pack("<2e", 0.5, -2)),
            "full": ("F32", [2], struct.pack("<2f", 0.1, -3)),
            "inner.brain": ("BF16", [2], struct.pack("<2H", 0x3F80, 0xBFC0)),
        }
        self.assertEqual(self.embed(safetensors(tensors)).stderr, "")
        source = self.header.with_name("reader.cpp")
        source.write_text(READER)
        subprocess.run([*COMPILER, "-fsyntax-only", source], check=True)

    def test_a_name_stays_text(self):
        name = 'a";}; ${b} é\\'
        self.assertEqual(self.embed(safetensors({name: ("F32", [], b"1234")})).stderr, "")
        self.assertIn("".join(f"\\x{byte:02x}" for byte in name.encode()), self.header.read_text())

    def test_a_bad_file_is_refused_and_leaves_the_header(self):
        good = safetensors({"a": ("F32", [1], b"1234")})
        self.embed(good)
        before = self.header.read_text()
        for cause, contents in (
            ("not a safetensors file", b""),
            ("not a safetensors file", b"version https://git-lfs"),
            ("ends within its header", good[:20]),
            ("outside the file", good[:-1]),
            ("not a JSON object", file_of([1])),
            ("no tensors", file_of({})),
            ("needs a dtype and a shape", file_of({"a": {"dtype": 'F32"', "shape": []}})),
            ("no valid shape", safetensors({"a": ("F32", [-1], b"")})),
            ("the limit is", good + bytes(5 << 20)),
        ):
            with self.subTest(cause):
                done = self.embed(contents)
                self.assertNotEqual(done.returncode, 0)
                self.assertIn(cause, " ".join(done.stderr.split()))
                self.assertEqual(self.header.read_text(), before)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
