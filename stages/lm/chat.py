"""Text to token ids and back, through a model's chat template."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from schemas.errors import Invalid
from stages.lm import Span, overlap
from stages.lm.settings import Host

_SLOT = "\ue000slot\ue000"
# Some templates write today's date into the prompt, which would change tokens from day to day.
_CLOCK = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_TODAY = date(2026, 1, 1)


class Chat:
    """One user turn and its answer. Only the template itself can produce special tokens."""

    def __init__(self, tokenizer: Any, host: Host) -> None:
        self._tokenizer = tokenizer
        added = self._tokenizer.added_tokens_decoder
        self._special = {token for token, entry in added.items() if entry.special}

        system = [] if host.system is None else [("system", host.system)]
        self._before, self._after = self._around(host, [*system, ("user", _SLOT)])
        _, closing = self._around(host, [*system, ("user", "?"), ("assistant", _SLOT)])
        closers = self._tokenizer.encode(closing.strip(), add_special_tokens=False)
        end = (
            closers[0] if closers and closers[0] in self._special else self._tokenizer.eos_token_id
        )
        if end is None:
            raise Invalid("the model has no token that ends an answer; pin an instruction model")
        self.end_of_turn: int = end

    def prompt(self, text: str) -> list[int]:
        """The template's opening, `text` exactly as given, and the cue for the answer."""
        return [token for token, _ in self._encode(self._before, text, self._after)]

    def hiding(self, text: str, hidden: Span | None) -> list[int | None]:
        """The same prompt, with None for every token that spells any of `text`'s `hidden` part."""
        if hidden is None:
            return list(self.prompt(text))
        first, last = (len(self._before) + edge for edge in hidden)
        encoded = self._encode(self._before, text, self._after)
        return [None if overlap(span, (first, last)) else token for token, span in encoded]

    def answer(self, text: str) -> list[int]:
        """What the model should generate to give `text`: its tokens and the end of the turn."""
        return [*(token for token, _ in self._encode("", text, "")), self.end_of_turn]

    def text(self, tokens: Sequence[int]) -> str:
        """Exactly what `tokens` spell, special ones included."""
        return str(self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))

    def _around(self, host: Host, turns: list[tuple[str, str]]) -> list[str]:
        """What the template writes before and after the slot in the last turn."""
        try:
            template = self._tokenizer.get_chat_template()
            rendered = self._tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns],
                tokenize=False,
                add_generation_prompt=turns[-1][0] == "user",
                chat_template=_CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), template),
                **host.template_options,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise Invalid(
                f"the model's chat template cannot be used: {error}; "
                "check the settings `system` and `template_options`"
            ) from None
        parts = str(rendered).split(_SLOT)
        if len(parts) != 2:
            raise Invalid("the model's chat template does not write each message once; replace it")
        return parts

    def _encode(self, before: str, text: str, after: str) -> list[tuple[int, Span]]:
        whole = before + text + after
        # The template writes BOS if the model wants one, so the tokenizer must not add another.
        encoded = self._tokenizer(
            whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        tokens: list[tuple[int, Span]] = []
        for token, (start, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True):
            if token in self._special and len(before) <= start and end <= len(before) + len(text):
                pieces = self._tokenizer.encode(
                    whole[start:end], add_special_tokens=False, split_special_tokens=True
                )
                tokens += [(piece, (start, end)) for piece in pieces]
            else:
                tokens.append((token, (start, end)))
        return tokens
