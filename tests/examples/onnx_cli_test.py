"""Tests the onnx example through its command line. Usage: onnx_cli_test.py ONNX"""

import array
import math
import random
import sys
import unittest
from pathlib import Path

from cli import CliCase
from onnx_files import BOOL, INT64, STRING, declared, external, graph, model, node, tensor
from tensor_files import read_tensors, write_tensors

WIDTH, HEADS = 8, 2
SHAPES = {name: [WIDTH, WIDTH] for name in ("wq", "wk", "wv", "up")} | {"gain": [WIDTH], "bias": [WIDTH]}
RUN = ("run", "model.onnx", "--inputs", "in", "--outputs", "out")
TRAIN = ("train", "model.onnx", "--batches", "batches", "--loss", "mse", "--weight-decay", 0, "--clip", 0)


def noise(seed, *shape):
    draw = random.Random(seed)
    return array.array("f", (draw.uniform(-1, 1) for _ in range(math.prod(shape))))


WEIGHTS = {name: list(noise(name, *shape)) for name, shape in SHAPES.items()}


def block(stored=None):
    """A transformer's layer, with shape arithmetic, attention and GELU as an exporter writes them."""
    nodes = [node("shape = Shape x"), node("front = Slice shape zero two")]
    nodes.append(node("split = Concat front heads", axis=0))
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [node(f"{name}0 = MatMul x w{name}"), node(f"{name}1 = Reshape {name}0 split")]
        nodes.append(node(f"{name} = Transpose {name}1", perm=order))
    nodes += map(node, ["qk = MatMul q k", "s = Mul qk half", "p = Softmax s", "mixed = MatMul p v"])
    nodes.append(node("turned = Transpose mixed", perm=[0, 2, 1, 3]))
    rest = "a = Reshape turned shape; b = Add a x; n = LayerNormalization b gain bias; h = MatMul n up;"
    rest += "c = Div h root; d = Erf c; e = Add d one; f = Mul h e; y = Mul f half"
    nodes += map(node, rest.split(";"))
    constants = [tensor("zero", [1], [0]), tensor("two", [1], [2]), tensor("heads", [2], [HEADS, -1])]
    constants += [tensor(name, [], [x]) for name, x in (("half", 0.5), ("one", 1.0), ("root", 2**0.5))]
    stored = stored or [tensor(name, SHAPES[name], values) for name, values in WEIGHTS.items()]
    return model(nodes, [declared("x", ["batch", "seq", WIDTH])], constants + stored)


def dot(a, b):
    return sum(x * y for x, y in zip(a, b))


def by_hand(w, x, length):
    def times(row, name):
        return [dot(row, w[name][j::WIDTH]) for j in range(WIDTH)]

    results = []
    for start in range(0, len(x), length * WIDTH):
        rows = [x[start + i * WIDTH :][:WIDTH] for i in range(length)]
        queries, keys, values = ([times(row, name) for row in rows] for name in ("wq", "wk", "wv"))
        for row, query in zip(rows, queries):
            b = []
            for j in range(WIDTH):
                head = slice(j // 4 * 4, j // 4 * 4 + 4)
                p = [math.exp(dot(query[head], key[head]) / 2) for key in keys]
                b.append(row[j] + dot(p, [value[j] for value in values]) / sum(p))
            b = [value - sum(b) / WIDTH for value in b]
            deviation = math.sqrt(dot(b, b) / WIDTH + 1e-5)
            n = [value / deviation * gain + bias for value, gain, bias in zip(b, w["gain"], w["bias"])]
            results += [h * (1 + math.erf(h / 2**0.5)) / 2 for h in times(n, "up")]
    return results


def nodes_of(lines):
    return [node(line) for line in lines.split(";")]


class Onnx(CliCase):
    def put(self, content, *shape):
        (self.folder / "model.onnx").write_bytes(content)
        write_tensors(self.folder / "in", {"x": (list(shape), x := noise(1, *shape))})
        return x

    def result(self, *flags, path="model.onnx"):
        self.log("run", path, *RUN[2:], *flags)
        return read_tensors(self.folder / "out")["y"][1]

    def put_batch(self, x):
        labels = noise(2, len(x))
        shape = [1, 2, 3, WIDTH]
        write_tensors(self.folder / "batches", {"x": (shape, x), "labels": (shape, labels)})
        return lambda w: sum((a - b) ** 2 for a, b in zip(by_hand(w, x, 3), labels)) / len(x)

    def test_a_layer_has_its_values_at_any_size_and_on_any_mesh(self):
        for rows, length, mesh in ((1, 1, "dp=1"), (3, 5, "dp=1"), (3, 5, "batch=2"), (2, 7, "seq=3")):
            with self.subTest(rows=rows, length=length, mesh=mesh):
                x = self.put(block(), rows, length, WIDTH)
                self.assert_close(self.result("--mesh", mesh), by_hand(WEIGHTS, x, length), 1e-5)
        self.assert_close(self.result("--dtype", "bf16"), by_hand(WEIGHTS, x, 7), 0.1)
        self.assert_close(self.result("--weights", "int8"), by_hand(WEIGHTS, x, 7), 0.1)
        self.refusal("no input has a dimension of that name", *RUN, "--mesh", "tp=2")

    def test_a_chosen_mesh_gives_the_values_of_one_rank(self):
        # Ranks so slow that even this model is worth splitting.
        (self.folder / "slow.json").write_text('{"flops": 1e6, "memory_bandwidth": 1e6}')
        for rows, length, ranks in ((3, 5, 2), (1, 7, 3), (1, 1, 4)):
            with self.subTest(rows=rows, length=length, ranks=ranks):
                x = self.put(block(), rows, length, WIDTH)
                found = self.result("--mesh", f"auto={ranks}", "--machines", "slow.json")
                self.assert_close(found, by_hand(WEIGHTS, x, length), 1e-5)
        self.put_batch(self.put(block(), 2, 3, WIDTH))
        auto = ("--mesh", "auto=4", "--machines", "slow.json")
        runs = []
        for flags in ((), auto):
            log = self.log(
                *TRAIN, "--optimizer", "sgd", "--lr", 0.1, "--steps", 2, "--save", "tuned.onnx", *flags
            )
            runs.append([line["loss"] for line in log] + list(self.result(path="tuned.onnx")))
        self.assert_close(*runs, 1e-5)
        self.assertIn("chosen: ", self.output("explain", "model.onnx", "--inputs", "in", *auto))

    def test_a_budget_changes_no_value(self):
        self.put(block(), 64, 128, WIDTH)
        expected, free = self.result(), self.plan()["activation_bytes"]
        self.assertLess(free, 64 * HEADS * 128 * 128 * 4, "attention's scores are never whole")
        self.assert_close(self.result("--budget", free // 2), expected, 1e-5)
        self.assertLessEqual(self.plan()["activation_bytes"], free // 2)

    def test_a_convolution_and_a_pool_run_and_are_saved(self):
        w = noise(3, 20, 2, 3, 3)
        nodes = [node("c = Conv x w", pads=[1, 1, 1, 1])]
        nodes.append(node("y = MaxPool c", kernel_shape=[2, 2], strides=[2, 2]))
        x = self.put(model(nodes, [declared("x", [1, 2, 4, 4])], [tensor("w", [20, 2, 3, 3], w)]), 1, 2, 4, 4)

        def conv(c, i, j):
            taps = [(a, b) for a in range(3) for b in range(3) if 0 < i + a < 5 and 0 < j + b < 5]
            places = [
                (k * 9 + a * 3 + b, k * 16 + (i + a - 1) * 4 + j + b - 1) for k in (0, 1) for a, b in taps
            ]
            return sum(w[c * 18 + tap] * x[pixel] for tap, pixel in places)

        corners = [(c, i, j) for c in range(20) for i in (0, 2) for j in (0, 2)]
        expected = [max(conv(c, i + a, j + b) for a in (0, 1) for b in (0, 1)) for c, i, j in corners]
        self.assert_close(self.result(), expected, 1e-6)
        batch = {"x": ([1, 1, 2, 4, 4], x), "labels": ([1, 1, 20, 2, 2], noise(2, 80))}
        write_tensors(self.folder / "batches", batch)
        first, second = (line["loss"] for line in self.log(*TRAIN, "--lr", 0.1, "--steps", 2))
        self.assertLess(second, first)
        self.log(*TRAIN, "--lr", 0.1, "--save", "tuned.onnx")
        errors = [a - b for a, b in zip(self.result(path="tuned.onnx"), noise(2, 80))]
        self.assert_close([dot(errors, errors) / 80], [second], 1e-5)

    def test_resize_rounds_as_pytorch_does(self):
        corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        centers = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
        for size, scale, attributes, producer, places in (
            (10, 0.7, floor, "", [i * 10 // 7 for i in range(7)]),
            (20, 1.1, floor, "", [i * 10 // 11 for i in range(22)]),
            (10, 1.05, floor, "", range(10)),
            (3, 0.5, centers, "", [0]),
            (5, 1.5, corners, "pytorch", [i * 4 / 6 for i in range(7)]),
            (5, 1.5, corners, "", [i * 4 / 6.5 for i in range(7)]),
        ):
            with self.subTest(size=size, scale=scale, producer=producer):
                nodes, stored = [node("y = Resize x _ s", **attributes)], [tensor("s", [1], [scale])]
                self.put(model(nodes, [declared("x", [size])], stored, producer=producer), size)
                write_tensors(self.folder / "in", {"x": ([size], array.array("f", range(size)))})
                self.assert_close(self.result(), places, 1e-6)

    def test_attention_over_pixels_has_its_values(self):
        nodes = [node("k = Reshape x flat"), node("q = Transpose k", perm=[1, 0])]
        nodes += nodes_of("qk = MatMul q k; s = Add qk bias; p = Softmax s; y = MatMul p q")
        for height, width in ((2, 3), (40, 30), (16, 64)):
            count = height * width
            stored = [tensor("flat", [2], [4, -1]), tensor("bias", [count], bias := noise(3, count))]
            x = self.put(model(nodes, [declared("x", [4, height, width])], stored), 4, height, width)
            found = self.result()
            for i in (0, 1, width, count - 1):
                p = [math.exp(dot(x[i::count], x[j::count]) + bias[j]) for j in range(count)]
                expected = [dot(p, x[c * count :]) / sum(p) for c in range(4)]
                self.assert_close(found[4 * i : 4 * i + 4], expected, 1e-5)

    def test_norms_that_are_written_out_have_their_values(self):
        stored = [tensor("gain", [WIDTH], WEIGHTS["gain"]), tensor("last", [1], [-1])]
        numbers = {"one": 1.0, "two": 2.0, "small": 0.25, "minus": -0.5}
        stored += [tensor(name, [], [value]) for name, value in numbers.items()]
        spread = "p = Pow c two; v = ReduceMean p last; e = Add small v; root = Sqrt e"
        for start in ("c = Identity x", "m = ReduceMean x last; c = Sub x m"):
            for factor, end in (
                (1, "n = Div c root"),
                (1, "r = Div one root; n = Mul c r"),
                (2, "r = Div two root; n = Mul c r"),
                (1, "r = Reciprocal root; n = Mul r c"),
                (1, "r = Pow e minus; n = Mul c r"),
            ):
                nodes = nodes_of(f"{start}; {spread}; {end}; y = Mul gain n")
                x, expected = self.put(model(nodes, [declared("x", [3, WIDTH])], stored), 3, WIDTH), []
                for row in (x[i * WIDTH :][:WIDTH] for i in range(3)):
                    c = [value - ("Sub" in start) * sum(row) / WIDTH for value in row]
                    scale = factor / math.sqrt(dot(c, c) / WIDTH + 0.25)
                    expected += [value * scale * gain for value, gain in zip(c, WEIGHTS["gain"])]
                with self.subTest(start=start, end=end):
                    self.assert_close(self.result(), expected, 1e-5)

    def test_a_branch_has_names_of_its_own(self):
        def chosen(then, otherwise, after):
            nodes = [node("c = Cast yes", to=BOOL), node("a = If c", then_branch=then, else_branch=otherwise)]
            stored = [tensor("yes", [], [1]), tensor("w", [], [10.0])]
            return self.put(model([*nodes, node(after)], [declared("x", [2])], stored), 2)

        own = graph([node("t = Mul x w")], [], [tensor("w", [], [2.0])], ["t"])
        x = chosen(own, own, "y = Add a w")
        self.assert_close(self.result(), [2 * value + 10 for value in x], 1e-6)
        unknown = graph(nodes_of("u = Relu x; late = Unknown x"), outputs=["u"])
        chosen(unknown, own, "y = Relu a")
        self.assert_close(self.result(), [max(value, 0) for value in x], 0)
        chosen(graph(nodes_of("u = Relu x; x = Unknown w"), outputs=["u"]), own, "y = Relu a")
        self.refusal("Unknown", *RUN)

    def test_a_mask_is_not_trained(self):
        for hidden in (-math.inf, -3e38):
            stored = [tensor("mask", [3], [0.0, 0.0, hidden]), tensor("bias", [3], [1.0, 2.0, 3.0])]
            nodes = nodes_of("a = Add x bias; b = Add a mask; y = Softmax b")
            x = self.put(model(nodes, [declared("x", [3])], stored), 3)
            write_tensors(self.folder / "batches", {"x": ([1, 3], x), "labels": ([1, 3], x)})
            self.log(*TRAIN[:6], "--lr", 0.1, "--weight-decay", 0.1, "--save", "tuned.onnx")
            saved = (self.folder / "tuned.onnx").read_bytes()
            self.assertEqual([each in saved for each in stored], [True, False])

    def test_constants_that_double_are_not_held(self):
        nodes = [node(f"c{i + 1} = Concat c{i} c{i}", axis=0) for i in range(40)]
        nodes += [node("n = Size c40"), node("y = CastLike n x")]
        self.put(model(nodes, [declared("x", [2])], [tensor("c0", [2], [1, 2])]), 2)
        self.assertEqual(list(self.result()), [2**41])

    def test_a_step_follows_finite_differences_into_the_saved_file(self):
        x = self.put(block(), 2, 3, WIDTH)
        loss = self.put_batch(x)

        def slope(name, i):
            a, b = (
                loss(WEIGHTS | {name: [v + d * (i == j) for j, v in enumerate(WEIGHTS[name])]})
                for d in (1e-5, -1e-5)
            )
            return (a - b) / 2e-5

        after = WEIGHTS | {
            name: [v - 0.5 * slope(name, i) for i, v in enumerate(WEIGHTS[name])] for name in ("wk", "gain")
        }
        self.assertGreater(abs(loss(after) - loss(WEIGHTS)), 0.01)
        for mesh in ("dp=1", "dp=2"):
            flags = (
                "--optimizer",
                "sgd",
                "--lr",
                0.5,
                "--trainable",
                "wk,g*",
                "--mesh",
                mesh,
                "--save",
                "tuned.onnx",
            )
            self.assert_close([line["loss"] for line in self.log(*TRAIN, *flags)], [loss(WEIGHTS)], 1e-5)
            self.assert_close(self.result(path="tuned.onnx"), by_hand(after, x, 3), 1e-4)
        self.refusal("the model", *TRAIN, "--save", "model.onnx")
        self.assertEqual((self.folder / "model.onnx").read_bytes(), block())

    def test_a_batch_norm_keeps_its_statistics(self):
        values = {"gain": [1.0, 2.0], "shift": [3.0, 4.0], "mean": [5.0, 6.0], "variance": [7.0, 8.0]}
        stored = [tensor(name, [2], pair) for name, pair in values.items()]
        x = self.put(
            model([node("y = BatchNormalization x " + " ".join(values))], [declared("x", [3, 2])], stored),
            3,
            2,
        )
        write_tensors(self.folder / "batches", {"x": ([1, 3, 2], x), "labels": ([1, 3, 2], x)})
        self.log(*TRAIN, "--lr", 0.1, "--save", "tuned.onnx")
        saved = (self.folder / "tuned.onnx").read_bytes()
        self.assertEqual([each in saved for each in stored], [False, False, True, True])

    def test_external_data_is_read_and_written(self):
        stored, data = [], b"unused"
        for name, values in WEIGHTS.items():
            stored.append(
                external(name, SHAPES[name], location="data", offset=len(data), length=4 * len(values))
            )
            data += array.array("f", values).tobytes()
        (self.folder / "data").write_bytes(data)
        x = self.put(block(stored), 2, 3, WIDTH)
        self.assert_close(self.result(), by_hand(WEIGHTS, x, 3), 1e-5)
        self.put_batch(x)
        second = self.log(*TRAIN, "--steps", 2)[1]["loss"]
        self.log(*TRAIN, "--save", "tuned.onnx")
        (self.folder / "data").write_bytes(data[:-1])
        self.refusal("data ends before", *RUN)
        self.assert_close([self.log("train", "tuned.onnx", *TRAIN[2:])[0]["loss"]], [second], 1e-6)

    def test_external_data_stays_in_the_folder(self):
        (self.folder / "inner").mkdir()
        (self.folder / "data").write_bytes(bytes(8))
        (self.folder / "inner/link").symlink_to("../data")
        for location in ("../data", self.folder / "data", "link"):
            content = model([node("y = Relu w")], [], [external("w", [2], location=location)])
            (self.folder / "inner/model.onnx").write_bytes(content)
            self.refusal("outside the model's folder", "explain", "inner/model.onnx")

    def test_all_that_cannot_run_is_in_one_message(self):
        nodes = [node("a = NonZero x"), node("b = Relu a", "com.example"), node("y = Add b words")]
        self.put(model(nodes, [declared("x", [2]), declared("words", [2], STRING)]), 2)
        self.refusal("'words'.*NonZero, com.example.Relu", *RUN)
        self.assertRegex(self.output("explain", "model.onnx"), "unsupported: .*NonZero")
        self.assertFalse((self.folder / "out").exists())

    def test_a_faulty_graph_is_named(self):
        x = [declared("x", [2])]
        for cause, content in {
            "cycle": model([node("a = Add x y"), node("y = Relu a")], x),
            "opset 99": model([node("y = Relu x")], x, opset=99),
            "Relu.*slope": model([node("y = Relu x", slope=2.0)], x),
            "Reshape": model([node("y = Reshape x s")], x, [tensor("s", [1], [3])]),
            "Expand": model([node("y = Expand x s")], x, [tensor("s", [3], [1 << 40, 1 << 40, 2])]),
            "bytes, but its shape needs": model([node("y = Add x w")], x, [tensor("w", [2], [1.0])]),
            "training_mode": model([node("y a b c d = BatchNormalization x x x x x")], x, opset=13),
            "ArgMax.*no elements": model(
                [node("e = Expand x s"), node("y = ArgMax e", axis=1)], x, [tensor("s", [2], [0, 2])]
            ),
            "needs 2 dimensions": model([node("y = Relu x")], [declared("x", [2, 2])]),
        }.items():
            with self.subTest(cause):
                self.put(content, 2)
                self.refusal(cause, *RUN)

    def test_a_damaged_file_gives_a_result_or_a_message(self):
        whole, draw = block(), random.Random(0)
        for end in range(0, len(whole) - 4, 97):
            self.put(whole[:end], 2, 3, WIDTH)
            self.refusal("damaged", *RUN)
        for _ in range(150):
            content = bytearray(whole)
            content[draw.randrange(900)] ^= 1 << draw.randrange(8)
            self.put(content, 2, 3, WIDTH)
            self.assertIn(self.attempt(*RUN).returncode, (0, 1))

    def test_explain(self):
        self.put(block(), 2, 3, WIDTH)
        self.assertRegex(self.output("explain", "model.onnx"), r"(?s)x: f32\[batch, seq, 8\].*give --inputs")
        shown = self.output("explain", "model.onnx", "--sizes", "batch=512,seq=512", "--budget", "8.5MiB")
        self.assertRegex(shown, r"(?s)chunk loops: batch or seq by \d+ of 512.*peak of memory: \d+ MiB")
        nodes = nodes_of(
            "a = MatMul x w; b = CumSum a one; c = MatMul b w; d = CumSum c one; y = ReduceSum d"
        )
        stored = [tensor("w", [WIDTH, WIDTH], WEIGHTS["up"]), tensor("one", [], [1])]
        self.put(model(nodes, [declared("x", ["batch", 99999, WIDTH])], stored), 1)
        for rows, name in ((64, "batch"), (WIDTH, r"batch or \(8\)")):
            shown = self.output("explain", "model.onnx", "--sizes", f"batch={rows}", "--budget", "16MiB")
            self.assertRegex(shown, rf"chunk loops: {name} by \d+ of {rows}")
        self.put(model([node("y = Reshape x s")], [declared("x", [2]), declared("s", [2], INT64)]), 2)
        self.assertIn("s: i64[2], fixed at bind", self.output("explain", "model.onnx"))


if __name__ == "__main__":
    Onnx.program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
