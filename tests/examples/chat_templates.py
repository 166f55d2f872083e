"""Chat templates in the styles of the supported families, and what each makes of a conversation.

scripts/check-chat has transformers confirm the texts.
"""

from __future__ import annotations

MARKERS = [
    "<s>",
    "</s>",
    "<|im_start|>",
    "<|im_end|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
]
TALK = [
    ("user", " Hi\n"),
    ("assistant", "\nHo "),
    ("user", "é?"),
    ("assistant", "<think>\nhm\n</think>\n\nNo"),
]
ASK = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
TURN = "{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>' + '\\n' }}"
HEADED = "{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\\n\\n' + m.content | trim + '<|eot_id|>' }}"
HEADED_ASK = (
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>{{ '\\n\\n' }}{% endif %}"
)
LIFT = (
    "{% if messages[0].role == 'system' %}{% set system_message = messages[0].content %}"
    "{% set messages = messages[1:] %}{% endif %}"
)


def chatml(*turns: tuple[str, str]) -> str:
    return "".join(f"<|im_start|>{role}\n{words}<|im_end|>\n" for role, words in turns)


def headed(*turns: tuple[str, str]) -> str:
    heads = (
        f"<|start_header_id|>{role}<|end_header_id|>\n\n{words.strip()}<|eot_id|>" for role, words in turns
    )
    return "<s>" + "".join(heads)


DATES = "Cutting Knowledge Date: May 2020\nToday Date: 02 Jan 2021\n\n"
LAST = TALK[3][1]

# A template, its text for TALK, and that with the system message "Be brief" in front.
TEMPLATES: dict[str, tuple[str, str, str | None]] = {
    "chatml": (
        "{% for m in messages %}" + TURN + "{% endfor %}" + ASK,
        chatml(*TALK),
        chatml(("system", "Be brief"), *TALK),
    ),
    "chatml with a default": (
        "{% if tools %}{{ '<|im_start|>system\\nUse these: ' }}{{ tools | tojson }}"
        "{% elif messages[0].role != 'system' %}"
        '{{ "<|im_start|>system\\nYou\'re kind.<|im_end|>\\n" }}{% endif %}'
        "{% for m in messages %}" + TURN + "{% endfor %}" + ASK,
        chatml(("system", "You're kind."), *TALK),
        chatml(("system", "Be brief"), *TALK),
    ),
    "llama3": (
        "{{ bos_token }}{% for m in messages %}" + HEADED + "{% endfor %}" + HEADED_ASK,
        headed(*TALK),
        headed(("system", "Be brief"), *TALK),
    ),
    "llama3 with dates": (
        "{{ bos_token }}{% set date_string = '02 Jan 2021' %}{% set system_message = '' %}"
        + LIFT
        + "{{ '<|start_header_id|>system<|end_header_id|>\\n\\n' }}"
        "{{ 'Cutting Knowledge Date: May 2020\\n' }}"
        "{{ 'Today Date: ' + date_string + '\\n\\n' + system_message | trim + '<|eot_id|>' }}"
        "{% for m in messages %}" + HEADED + "{% endfor %}" + HEADED_ASK,
        headed(("system", "?"), *TALK).replace("?", DATES, 1),
        headed(("system", DATES + "Be brief"), *TALK),
    ),
    "mistral with no system": (
        "{{ bos_token }}{% for message in messages %}{% if message.role == 'user' %}"
        "{{ '[INST] ' + message.content + ' [/INST]' }}{% elif message.role == 'assistant' %}"
        "{{ message.content + eos_token + ' ' }}{% else %}{{ raise_exception('No such role') }}{% endif %}"
        "{% endfor %}",
        f"<s>[INST]  Hi\n [/INST]\nHo </s> [INST] é? [/INST]{LAST}</s> ",
        None,
    ),
    "mistral": (
        LIFT + "{{ bos_token }}{% for message in messages %}{% if message.role == 'assistant' %}"
        "{{ ' ' + message.content | trim + eos_token }}{% elif loop.first and system_message is defined %}"
        "{{ ' [INST] ' + system_message + '\\n\\n' + message.content + '[/INST]' }}"
        "{% else %}{{ ' [INST] ' + message.content + '[/INST]' }}{% endif %}{% endfor %}",
        f"<s> [INST]  Hi\n[/INST] Ho</s> [INST] é?[/INST] {LAST}</s>",
        f"<s> [INST] Be brief\n\n Hi\n[/INST] Ho</s> [INST] é?[/INST] {LAST}</s>",
    ),
}
