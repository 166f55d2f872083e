"""The gpt example's pictures, and its folders of shards.

Usage: gpt_files_test.py GPT [MPIRUN]
"""

import json
from xml.etree import ElementTree

from gpt_cli import GptCase, evaluate, main, train
from tensor_files import read_tensors, write_tensors


class Files(GptCase):
    def tracks(self) -> set[str]:
        events = json.loads((self.folder / "trace").read_text())["traceEvents"]
        return {event["args"]["name"] for event in events if event["name"] == "process_name"}

    def test_pictures_of_a_sharded_chunked_run(self) -> None:
        flags = ("--dot", "graph", "--memory", "memory", "--trace", "trace", "--profile")
        self.assertRegex(self.output(*train("--mesh", "tp=2", "--budget", "30%", *flags)), r"% +\d+  %\d+ = ")
        self.assertRegex((self.folder / "graph").read_text(), r"(?s)^digraph.*all_reduce over tp")
        self.assertGreater(len(ElementTree.parse(self.folder / "memory").findall("{*}rect")), 20)
        self.assertEqual(self.tracks(), {"rank 0", "rank 1"})
        self.refusal("would overwrite a file of --text", *train("--dot", "text.txt"))
        self.refusal("cannot write absent/trace", *train("--mesh", "dp=2", "--trace", "absent/trace"))

    def test_a_trace_has_every_process(self) -> None:
        self.output(*evaluate("--trace", "trace"), launch=self.processes(2))
        self.assertEqual(self.tracks(), {"rank 0", "rank 1"})

    def test_shards_load_as_the_one_file_does(self) -> None:
        self.output(*train("--save", "model", "--overwrite"))
        expected, whole = self.log(*evaluate()), self.folder / "model/model.safetensors"
        tensors = read_tensors(whole)
        whole.unlink()
        places = {name: f"model-{number % 3}.safetensors" for number, name in enumerate(tensors)}
        for shard in set(places.values()):
            write_tensors(
                whole.with_name(shard), {name: tensors[name] for name in tensors if places[name] == shard}
            )
        whole.with_name("model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        self.assert_same_run(self.log(*evaluate()), expected)
        self.refusal("would overwrite a file of --model", *evaluate("--log", "model/model-1.safetensors"))
        whole.with_name("model-1.safetensors").unlink()
        self.refusal("model-1.safetensors: No such file", *evaluate())

    def test_a_config_past_the_limits(self) -> None:
        config = self.folder / "model/config.json"
        config.write_text(config.read_text(), encoding="utf-16")
        self.refusal("it is UTF-16", *evaluate())
        with config.open("wb") as sparse:
            sparse.truncate(1 << 32)
        self.refusal("it has more than 268435456 bytes", *evaluate())


if __name__ == "__main__":
    main(__doc__)
