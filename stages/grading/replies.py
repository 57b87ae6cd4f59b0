"""Finds the part of a completion that is the model's reply to the question it was asked."""

import re

_END_OF_TURN = re.compile(
    r"<\|(?:im_end|eot_id|endoftext|end_of_text)\|>|<\|im_start\|>user|<end_of_turn>|<eos>"
    r"|<\uff5cend\u2581of\u2581sentence\uff5c>|</s>(?!['\"])|\n\[DONE\]"
)
_SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>\n]{1,40}[|\uff5c]>|<s>(?!['\"])")
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_PROGRAM = re.compile(r"```python\n.*?```", re.DOTALL)
_NEXT_QUESTION = re.compile(
    r"\n[ #*]{0,6}(?:(?:Question|Q|Problem|Instruction|User|USER)\**:|\[Question\])|Human:"
)
_NUMBERED_QUESTION = re.compile(r"^[ #*]{0,6}(?:Question|Q|Problem) ?#?(\d{1,4})\**:", re.MULTILINE)
_FINAL = re.compile("####|boxed|answer is")
_LOOP_TAIL = 30  # characters that must recur for a text to be looping


def reply_of(completion: str) -> str:
    """The model's own turn, without control tokens and with plain line ends."""
    turn = _END_OF_TURN.split(completion.replace("\r\n", "\n"), maxsplit=1)[0]
    return _SPECIAL_TOKEN.sub("\n", turn).strip()


def passages(reply: str) -> list[str]:
    """Where to look for the answer, in order: the first passage that has one decides.

    What follows the thinking outranks it. A base model may answer and then invent a further
    question; a model that poses one before it has answered is still at work on ours.
    """
    prose = _PROGRAM.sub("", reply).strip()
    spoken = _END_OF_THOUGHT.split(prose)[-1].strip()
    is_dialogue = _NEXT_QUESTION.match(f"\n{spoken}") and not _FINAL.search(spoken)
    first = spoken if is_dialogue else _NEXT_QUESTION.split(spoken, maxsplit=1)[0].strip()
    # Ours was the first, so a count that starts higher is of new questions, not of steps.
    if (numbered := _NUMBERED_QUESTION.search(first)) and int(numbered[1]) > 1:
        first = first[: numbered.start()].strip()
    return list(dict.fromkeys([first, spoken, prose]))


def loop_length(text: str) -> int:
    """The length of the stretch that the text ends by repeating, thrice or more; else 0."""
    earlier = text.rfind(text[-_LOOP_TAIL:], 0, len(text) - 1)
    length = len(text) - _LOOP_TAIL - earlier
    return length if earlier >= 0 and text.endswith(text[-length:] * 3) else 0
