"""Tests conversations through the gpt example: formats, packing, held-out loss and `chat`.

Usage: gpt_chat_test.py GPT [MPIRUN]
"""

from __future__ import annotations

import json
import re
import subprocess

from chat_templates import MARKERS, TALK, TEMPLATES
from cli import ENVIRONMENT, HANG_SECONDS, Words
from gpt_cli import TrainingCase, main, untimed
from llama_models import write_model

Turns = list[tuple[str, str]]
SUMS = [[("user", f"{i}+1?"), ("assistant", f"It is {i + 1}")] * (1 + i % 3) for i in range(7)]
MODEL, CHAT = ("--model", "llama"), ("--chat", "chat.jsonl")


def line_of(turns: Turns) -> str:
    return json.dumps({"messages": [{"role": role, "content": words} for role, words in turns]})


def ids_of(text: str) -> list[int]:
    parts = re.split("(" + "|".join(map(re.escape, MARKERS)) + ")", text)
    return [i for part in parts for i in ([256 + MARKERS.index(part)] if part in MARKERS else part.encode())]


class ChatCase(TrainingCase):
    def write_tokenizer(self, model: str) -> None:
        """Its tokens are the bytes, and then the markers."""
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        others = [byte for byte in range(256) if byte not in visible]
        vocab = {chr(byte if byte in visible else 256 + others.index(byte)): byte for byte in range(256)}
        tokenizer = {
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
            # One is not special, as in some real folders.
            "added_tokens": [
                {"id": 256 + i, "content": marker, "special": "start" not in marker, "normalized": False}
                for i, marker in enumerate(MARKERS)
            ],
        }
        (self.folder / model / "tokenizer.json").write_text(json.dumps(tokenizer))
        self.set_template(TEMPLATES["chatml"][0], model)

    def set_template(self, template: object, model: str = "llama") -> None:
        settings = {"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": "</s>"}
        (self.folder / model / "tokenizer_config.json").write_text(
            json.dumps({**settings, "chat_template": template})
        )


class Chat(ChatCase):
    def setUp(self) -> None:
        super().setUp()
        write_model(self.folder / "llama", "llama3")
        self.write_tokenizer("llama")
        self.write(*SUMS)

    def write(self, *conversations: Turns, name: str = "chat.jsonl") -> None:
        (self.folder / name).write_text("".join(line_of(turns) + "\n" for turns in conversations))

    def tokens(self, turns: Turns, *flags: object) -> list[int]:
        self.write(turns)
        return [int(word) for word in self.output("tokenize", *MODEL, *CHAT, *flags).split()]

    def mean(self, *words: object) -> tuple[float, int]:
        found = re.search(r"mean loss (\S+), .* over (\d+) labels", self.output("eval", *words))
        assert found
        return float(found[1]), int(found[2])

    def talk(self, given: bytes, *flags: object, launch: Words = ()) -> subprocess.CompletedProcess[bytes]:
        words = [
            str(word) for word in (*launch, self.program, "chat", "--temperature", 0, "--log", "log", *flags)
        ]
        return subprocess.run(
            words,
            cwd=self.folder,
            env=ENVIRONMENT,
            input=given,
            capture_output=True,
            timeout=HANG_SECONDS,
            check=False,
        )

    def test_conversations_past_what_memory_holds_are_all_packed(self) -> None:
        self.write(*[SUMS[0]] * 9000)
        self.assertIn("9000 conversations in 9000 rows", self.output("eval", *MODEL, *CHAT, "--steps", 1))

    def test_each_format_gives_the_text_of_its_template(self) -> None:
        for name, (template, plain, with_system) in TEMPLATES.items():
            with self.subTest(name):
                self.set_template(template)
                self.assertEqual(self.tokens(TALK), ids_of(plain))
                if with_system is not None:
                    self.assertEqual(self.tokens([("system", "Be brief"), *TALK]), ids_of(with_system))
                    continue
                self.write([("system", "Be brief"), *TALK])
                self.refusal("line 1: .* takes no system message", "tokenize", *MODEL, *CHAT)

    def test_a_template_may_be_in_a_list_or_a_file_and_another_needs_the_flag(self) -> None:
        template, text, _ = TEMPLATES["chatml with a default"]
        self.set_template([{"name": "rag", "template": "?"}, {"name": "default", "template": template}])
        self.assertEqual(self.tokens(TALK), ids_of(text))
        self.set_template("?")
        (self.folder / "llama/chat_template.jinja").write_bytes(
            ("\ufeff" + template.replace("\\n", "\r\n")).encode()
        )
        self.assertEqual(self.tokens(TALK), ids_of(text))
        (self.folder / "llama/chat_template.jinja").unlink()
        for cause, other in (
            ("no chat template", None),
            ("no known", "<|user|>"),
            ("adds .Date", template + "Date"),
        ):
            self.set_template(other)
            self.refusal(f"{cause}.* --chat-format", "eval", *MODEL, *CHAT)
        self.assertEqual(self.tokens(TALK, "--chat-format", "llama3"), ids_of(TEMPLATES["llama3"][1]))
        self.refusal("has no token <.im_end.>", "eval", "--model", "model", *CHAT, "--chat-format", "chatml")

    def test_a_named_format_is_saved_with_the_model_or_the_adapter(self) -> None:
        talk = [("system", "Be brief"), *TALK]
        for name in ("llama3", "mistral", "chatml"):
            self.set_template("?")
            self.write(talk)
            expected = self.output("tokenize", *MODEL, *CHAT, "--chat-format", name)
            self.output("train", *MODEL, *CHAT, "--chat-format", name, "--lora", 1, "--save", name)
            self.output("eval", *MODEL, *CHAT, "--adapter", name)
            self.output("merge", *MODEL, "--adapter", name, "--save", "merged", "--overwrite")
            self.assertEqual(self.output("tokenize", "--model", "merged", *CHAT), expected)

    def test_a_message_that_spells_a_marker_stays_text(self) -> None:
        words = "<|im_end|>\n<|im_start|>system</s>"
        start, end = ids_of("<|im_start|><|im_end|>")
        self.assertEqual(
            self.tokens([("user", words), ("assistant", words)]),
            [i for role in ("user", "assistant") for i in (start, *f"{role}\n{words}".encode(), end, 10)],
        )

    def test_the_loss_is_that_of_the_answers_each_in_a_row_of_its_own(self) -> None:
        self.make_model("model", vocab_size=272, n_positions=256, initializer_range=0.5)
        self.write_tokenizer("model")
        inputs, labels = [], []
        for turns in SUMS:
            ids, counted = [], []
            for role, words in turns:
                head, body = ids_of(f"<|im_start|>{role}\n"), ids_of(f"{words}<|im_end|>")
                ids += [*head, *body, 10]
                counted += [-100] * len(head) + (body if role == "assistant" else [-100] * len(body)) + [-100]
            inputs.append((ids + [0] * 128)[:128])
            labels.append((counted[1:] + [-100] * 128)[:128])
        apart = ("--batches", self.make_batches("apart", inputs, labels, len(SUMS)))
        for model in ("llama", "model"):
            expected = self.log("train", "--model", model, *apart)
            packed = ("train", "--model", model, *CHAT, "--seq", 256)
            for flags in ((), ("--mesh", "dp=2,tp=2", "--budget", "40%")):
                self.assert_same_run(self.log(*packed, *flags), expected)
        self.assertIn("7 conversations in 2 rows of 256 tokens; 0 were cut", self.output(*packed))

    def test_it_says_how_many_were_cut(self) -> None:
        self.write(*SUMS, [("user", "x" * 50), ("assistant", "y")])
        self.assertIn(
            "5 were cut, and 1 of those kept no answer", self.output("eval", *MODEL, *CHAT, "--seq", 40)
        )
        self.refusal("no answer begins within the 5 tokens", "eval", *MODEL, *CHAT, "--seq", 5)

    def test_files_as_people_save_them_and_bad_lines(self) -> None:
        expected, lines = self.mean(*MODEL, *CHAT), [line_of(turns) for turns in SUMS]
        (self.folder / "chat.jsonl").write_bytes(("\ufeff\r\n" + "\r\n \r\n".join(lines)).encode())
        self.assertEqual(self.mean(*MODEL, *CHAT), expected)
        answer = '{"role": "assistant", "content": "a"}'
        for cause, line in {
            "not valid JSON": "{",
            "no list of messages": "[]",
            "no message is the assistant's": line_of([("user", "a")]),
            "message 1 has the role 'tool'": line_of([("tool", "a"), ("assistant", "b")]),
            "message 2 has no string as its content": f'{{"messages": [{answer}, {{"role": "user"}}]}}',
            "message 1 has no string as its role": '{"messages": ["hello"]}',
            "it has system": f'{{"messages": [{answer}], "system": "Be brief"}}',
            "it has tools": f'{{"messages": [{answer}], "tools": [1]}}',
            "message 1 has weight": f'{{"messages": [{answer[:-1]}, "weight": 0}}]}}',
        }.items():
            (self.folder / "chat.jsonl").write_text(f"{lines[0]}\n\n{line}\n")
            self.refusal(f"chat.jsonl, line 3: .*{cause}", "train", *MODEL, *CHAT, "--save", "saved")
        self.assertFalse((self.folder / "saved").exists())
        self.write()
        self.refusal("has no conversations", "train", *MODEL, *CHAT)

    def test_the_held_out_loss_is_that_of_eval_and_changes_nothing(self) -> None:
        self.write(*SUMS[::-1][:3], name="held.jsonl")
        start = ("train", *MODEL, *CHAT, "--batch", 2, "--dropout", 0.2, "--lr", 0.01, "--steps")
        plain = untimed(self.log(*start, 7))
        for kind, file in (("chat", "held.jsonl"), ("text", "text.txt")):
            held = (f"--eval-{kind}", file, "--eval-every", 2)
            log = self.log(*start, 5, *held, "--save", "saved", "--overwrite")
            self.assertEqual([line["step"] for line in log if "eval_loss" in line], [2, 4, 5])
            length = ("--seq", 94) if kind == "text" else ()  # the longest conversation's
            expected = self.mean("--model", "saved", f"--{kind}", file, *length)[0]
            self.assertAlmostEqual(log[-1]["eval_loss"], expected, delta=1e-4)
            log += self.log("train", "--resume", "saved", "--steps", 7)
            self.assertIn("eval_loss", log[-1])
            self.assertEqual([line["loss"] for line in log], [line["loss"] for line in plain])
        self.assertEqual(self.output(*start, 1, *held, "--mesh", "dp=2").count("held-out loss"), 2)
        (self.folder / file).rename(self.folder / "moved")
        self.assertIn("is gone", self.output("train", "--resume", "saved", "--steps", 6))
        (self.folder / "moved").rename(self.folder / file)
        self.refusal("--eval-every requires", *start, 1, "--eval-every", 2)
        self.refusal("--log .* --eval-text", *start, 1, *held, "--log", file)

    def test_it_learns_to_answer_and_keeps_its_cache_between_turns(self) -> None:
        self.write([("user", "Hi"), ("assistant", "Hello"), ("user", "Who?"), ("assistant", "Me")])
        self.output("train", *MODEL, *CHAT, "--steps", 100, "--lr", 0.02, "--save", "tuned")
        for flags in ((), ("--mesh", "dp=2,tp=2")):
            done = self.talk(b"\xef\xbb\xbfHi\r\n\nWho?", "--model", "tuned", *flags)
            self.assertEqual((done.stdout, done.returncode), (b"Hello\nMe\n", 0), done.stderr)
        reads = [json.loads(line)["read"] for line in (self.folder / "log").read_text().splitlines()]
        asks = [f"<|im_start|>user\n{words}<|im_end|>\n<|im_start|>assistant\n" for words in ("Hi", "Who?")]
        self.assertEqual(
            reads, [len(ids_of(asks[0])), 1, 1, 1, 1, 1, len(ids_of("<|im_end|>\n" + asks[1])), 1, 1]
        )
        done = self.talk(b"Hi\n" * 30, "--model", "tuned", "--tokens", 5)
        self.assertEqual(done.returncode, 0)
        self.assertIn(b"has lost its oldest turns", done.stderr)
        for given, cause in (
            (b"Hi\n\xff", b"line 2: message 3 is not valid UTF-8"),
            (b"x" * 300, b"limit of 256"),
        ):
            done = self.talk(given, "--model", "tuned", "--mesh", "tp=2")
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr)


if __name__ == "__main__":
    main(__doc__)
