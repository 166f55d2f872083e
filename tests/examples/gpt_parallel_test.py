"""Tests gpt's pipelines, sharded sequences and chosen meshes. Usage: gpt_parallel_test.py GPT [MPIRUN]"""

from __future__ import annotations

import json
import os
import signal
from pathlib import Path

from gpt_cli import CHECKPOINT, ENDLESS, STATEFUL, TrainingCase, evaluate, generate, main, resume, train

LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "max_position_embeddings": 32,
    "vocab_size": 256,
    "tie_word_embeddings": False,
}
# Ranks so slow that even these models are worth splitting.
SLOW = {"flops": 1e7, "memory_bandwidth": 1e7}


class Meshes(TrainingCase):
    def setUp(self) -> None:
        super().setUp()
        self.make_model("model", n_layer=3)
        (self.folder / "llama").mkdir()
        (self.folder / "llama/config.json").write_text(json.dumps(LLAMA))
        (self.folder / "slow.json").write_text(json.dumps(SLOW))

    def test_threads_give_the_results_of_one_rank(self) -> None:
        meshes = [
            ("pp=2",),
            ("pp=3,dp=2", "--zero", 3),
            ("pp=2,tp=2", "--sequence-parallel", "--micro-batches", 3),
            ("pp=2", "--budget", "25%"),
            ("cp=2",),
            ("cp=3,dp=2", "--zero", 2),
            ("pp=2,cp=2,tp=2",),
            ("auto=4", "--machines", "slow.json"),
        ]
        for model in ("model", "llama"):
            words = train(*STATEFUL, "--batch", 5, "--eval-text", "text.txt", model=model)
            expected = self.log(*words)
            for mesh in meshes:
                with self.subTest(model=model, mesh=mesh):
                    self.assert_same_run(self.log(*words, "--mesh", *mesh), expected)

    def test_stages_take_adapters_accumulation_and_layerwise_rules(self) -> None:
        for flags in (("--lora", 2, "--weights", "int8"), ("--accumulate", 2), ("--optimizer", "lamb")):
            with self.subTest(flags=flags):
                words = train(*flags, model="llama")
                self.assert_same_run(self.log(*words, "--mesh", "pp=2,dp=2"), self.log(*words))

    def test_evaluation_and_generation(self) -> None:
        for mesh in ("pp=3", "auto=2"):
            with self.subTest(mesh=mesh):
                flags = ("--mesh", mesh, "--machines", "slow.json")
                self.assert_same_run(self.log(*evaluate(*flags)), self.log(*evaluate()))
                words = generate("--tokens", 8, "--temperature", 0, "--prompt", "A fox")
                tokens = [[line["token"] for line in self.log(*words, *more)] for more in ((), flags)]
                self.assertEqual(tokens[1], tokens[0])

    def test_processes_give_the_results_of_one_rank(self) -> None:
        words = train(*STATEFUL, "--batch", 5, "--machines", "slow.json")
        expected = self.log(*words)
        for count, *mesh in ((3, "pp=3"), (4, "pp=2,dp=2", "--zero", 3), (2, "cp=2"), (3, "auto")):
            with self.subTest(mesh=mesh):
                found = self.log(*words, "--mesh", *mesh, launch=self.processes(int(count)))
                self.assert_same_run(found, expected)

    def test_a_run_that_processes_saved_resumes_on_another_mesh(self) -> None:
        expected = self.log(*train(*STATEFUL, steps=6))
        flags = ("--mesh", "pp=2,dp=2", "--zero", 1, "--micro-batches", 2, "--save", "saved")
        self.output(*train(*STATEFUL, *flags), launch=self.processes(4))
        self.assert_same_run(self.log(*resume("--mesh", "cp=2")), expected[3:])

    def test_a_stage_that_is_killed_ends_the_job_and_leaves_the_checkpoint_whole(self) -> None:
        words = train("--mesh", "pp=2", "--save", "saved", "--save-every", 2, steps=ENDLESS)
        with self.started(*words, launch=self.processes(2)) as job:
            self.wait_for("saved to", job)
            ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            os.kill(int(ranks[-1]), signal.SIGKILL)
            job.communicate()
            self.assertNotEqual(job.returncode, 0)
        self.assertTrue((self.folder / "saved" / CHECKPOINT).exists())
        self.assertEqual(len(self.log(*resume(steps=self.saved_step() + 2))), 2)

    def test_a_dry_run_tells_the_search(self) -> None:
        shown = self.output(*train("--mesh", "auto=6", "--machines", "slow.json", "--dry-run"))
        for words in ("mesh: ", "predicted: ", "runner-up: "):
            self.assertIn(words, shown)

    def test_measuring_gives_a_description_that_is_read(self) -> None:
        measured = self.output("measure", "--ranks", 2)
        self.assertEqual(json.loads(measured)["ranks_per_node"], 2)
        self.assertNotEqual(json.loads(measured)["within_node"]["bandwidth"], 4e9)
        (self.folder / "here.json").write_text(measured)
        self.assertIn("mesh: ", self.output(*train("--mesh", "auto=2", "--machines", "here.json")))


if __name__ == "__main__":
    main(__doc__)
