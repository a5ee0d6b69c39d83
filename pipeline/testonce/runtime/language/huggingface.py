"""Define the back end that runs a model of the transformers library in this process."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from testonce.runtime.errors import InputError
from testonce.runtime.language.forward import (
    Scorer,
    Span,
    Tokens,
    by_length,
    shared_length,
    sliding,
)
from testonce.runtime.language.interface import (
    Choice,
    Decoding,
    Replies,
    Reply,
    Windows,
    describe_chat_options,
    require_no_chat_options,
)
from testonce.runtime.pretrained import Pretrained

_MAX_DEFAULT_WINDOW = 2048
_UNLIMITED = 10**9


@dataclass(frozen=True)
class HuggingFace:
    """A `Backend` for a pretrained causal or encoder-decoder model."""

    pretrained: Pretrained
    chat: bool | None = None
    """Whether prompts go through the chat template. None: to generate, if the model has one."""
    batch_size: int = 16
    chat_options: dict[str, Any] | None = None
    """Variables for the chat template."""

    @property
    def label(self) -> str:
        """The model's name and the start of its revision."""
        return self.pretrained.label + describe_chat_options(self.chat_options)

    @property
    def revision(self) -> str:
        """The hub's commit, or a hash of the folder's files."""
        return self.pretrained.revision

    def identity(self) -> list[object]:
        """Return the revision, and whether prompts go through the chat template."""
        return ["huggingface", self.revision, self.chat]

    def render(self, prompt: str, decoding: Decoding) -> str:
        """Return the prompt as the chat template writes it, or as it is if none is used."""
        if self._uses_template():
            return self._as_chat(decoding.messages(prompt))
        require_no_chat_options(self.chat_options)
        return prompt

    def score(self, choices: Sequence[Choice]) -> Replies:
        """Score continuations. A context that is too long loses its beginning."""
        if not self.chat:
            require_no_chat_options(self.chat_options)
        limit, blanks = self._context_length(), []
        spans: list[list[Span]] = []
        for context, endings in choices:
            own = self._spans(context, endings)
            if not all(0 < len(span.targets) <= limit for span in own):
                spans.append([])
                blanks.append(Reply(failure="a continuation is empty, or longer than the context"))
                continue
            room = limit + 1 - max(len(span.targets) for span in own)
            spans.append([replace(span, context=span.context[-room:]) for span in own])
            length = max(len(span.context) for span in spans[-1])
            blanks.append(Reply(truncated=spans[-1] != own, prompt_tokens=length))
        return self._scored(spans, blanks)

    def score_texts(self, texts: Sequence[str], windows: Windows) -> Replies:
        """Score each text in sliding windows."""
        require_no_chat_options(self.chat_options)
        tokenizer, limit = self.pretrained.tokenizer(), self._context_length()
        if self._network().config.is_encoder_decoder:
            raise InputError(
                f"model.name: {self.pretrained.name} is an encoder-decoder, which gives a text no "
                "probability on its own. Choose a causal model."
            )
        size = windows.size or min(limit, _MAX_DEFAULT_WINDOW)
        stride = windows.stride or max(size // 2, 1)
        if not stride <= size <= limit:
            raise InputError(
                f"The stride ({stride:,}) must be at most the window ({size:,}), and that at most "
                f"the model's context ({limit:,}). Set model.params.window and model.params.stride."
            )
        start = self._start() if windows.start_token else ()
        spans, blanks = [], []
        for text in texts:
            tokens = self._tokens(text, special=False)
            spans.append(sliding(start + tokens, size, stride))
            first = "" if start else tokenizer.decode(tokens[:1])
            blanks.append(Reply(unscored_bytes=len(first.encode())))
        for position, reply in self._scored(spans, blanks):
            total = () if reply.failure else (math.fsum(reply.logprobs),)
            yield position, replace(reply, logprobs=total)

    def generate(self, prompts: Sequence[str], decoding: Decoding) -> Replies:
        """Generate texts in batches. A prompt that is too long loses its beginning."""
        network, limit = self._network(), self._context_length()
        room = limit if network.config.is_encoder_decoder else limit - decoding.max_tokens
        if room < 1:
            raise InputError(
                f"model.params.max_tokens={decoding.max_tokens} leaves no room for a prompt in "
                f"the model's context of {limit:,} tokens. Lower it."
            )
        whole = [self._prompt(prompt, decoding) for prompt in prompts]
        kept = [tokens[-room:] for tokens in whole]
        cells = Scorer(network, self.batch_size).cells * 4  # only the last logits are kept
        for batch in by_length([len(tokens) for tokens in kept], self.batch_size, cells):
            start = time.perf_counter()
            seeds = [decoding.seed_for(prompts[i]) for i in batch]
            with _within_memory():
                replies = self._continue([kept[i] for i in batch], seeds, decoding)
            seconds = (time.perf_counter() - start) / len(batch)
            for i, reply in zip(batch, replies, strict=True):
                cost: dict[str, Any] = {"seconds": seconds, "prompt_tokens": len(kept[i])}
                yield i, replace(reply, truncated=len(whole[i]) > room, **cost)

    def _network(self) -> Any:
        config = self.pretrained.config()
        if _looks_ahead(config):
            raise InputError(
                f"{self.pretrained.key}: {self.pretrained.name} is a masked model, which sees the "
                "tokens that it is asked about. Choose a causal model, such as distilgpt2."
            )
        kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        return self.pretrained.network(f"AutoModelFor{kind}", exact=False)

    def _context_length(self) -> int:
        config = self._network().config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None)
        return int(stated or min(self.pretrained.tokenizer().model_max_length, _UNLIMITED))

    def _start(self) -> Tokens:
        tokenizer = self.pretrained.tokenizer()
        return tuple(t for t in (tokenizer.bos_token_id, tokenizer.eos_token_id) if t is not None)[
            :1
        ]

    def _tokens(self, text: str, *, special: bool) -> Tokens:
        tokenizer = self.pretrained.tokenizer()
        return tuple(tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])

    def _as_chat(self, messages: list[dict[str, str]]) -> str:
        from jinja2 import TemplateError

        tokenizer, options = self.pretrained.tokenizer(), self.chat_options or {}
        for name in options:
            if not re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template or "")):
                raise InputError(
                    f"inference.chat_options.{name}: the chat template of {self.pretrained.name} "
                    "has no such variable. Check its spelling, or remove it."
                )
        try:
            return str(
                tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True, **options
                )
            )
        except (TemplateError, ValueError) as error:
            raise InputError(
                f"model.name: {self.pretrained.name} has no chat template that takes these "
                "messages. Set inference.chat=false."
            ) from error

    def _uses_template(self) -> bool:
        if self.chat is None:
            return self.pretrained.tokenizer().chat_template is not None
        return self.chat

    def _prompt(self, prompt: str, decoding: Decoding) -> Tokens:
        if self._uses_template():
            return self._tokens(self._as_chat(decoding.messages(prompt)), special=False)
        return self._tokens(decoding.plain(prompt), special=True) or self._start()

    def _spans(self, context: str, endings: Sequence[str]) -> list[Span]:
        if self.chat or self._network().config.is_encoder_decoder:
            # The reply starts afresh, so no token can straddle the border.
            before = self._prompt(context, Decoding())
            return [Span(before, self._tokens(end.lstrip(), special=False)) for end in endings]
        before, spans = self._tokens(context.rstrip(), special=True), []
        for ending in endings:
            whole = self._tokens(context + ending, special=True)
            # A token that straddles the border counts to the continuation.
            border = shared_length([before, whole])
            spans.append(Span(whole[:border] or self._start(), whole[border:]))
        return spans

    def _scored(self, spans: list[list[Span]], blanks: list[Reply]) -> Replies:
        """Fill in each blank reply as soon as all its spans are scored."""
        yield from ((position, blanks[position]) for position, own in enumerate(spans) if not own)
        places = [(position, i) for position, own in enumerate(spans) for i in range(len(own))]
        found: dict[int, dict[int, tuple[float, float]]] = {}
        scorer = Scorer(self._network(), self.batch_size)
        with _within_memory():
            for place, logprob, seconds in scorer.score([span for own in spans for span in own]):
                position, i = places[place]
                found.setdefault(position, {})[i] = logprob, seconds
                if len(found[position]) < len(spans[position]):
                    continue
                logprobs, times = zip(
                    *dict(sorted(found.pop(position).items())).values(), strict=True
                )
                tokens = sum(len(span.targets) for span in spans[position])
                blank = blanks[position]
                yield position, replace(blank, logprobs=logprobs, tokens=tokens, seconds=sum(times))

    def _continue(self, prompts: list[Tokens], seeds: list[int], decoding: Decoding) -> list[Reply]:
        import torch
        from transformers import GenerationConfig

        network, tokenizer = self._network(), self.pretrained.tokenizer()
        own = network.generation_config
        ends = [own.eos_token_id] if isinstance(own.eos_token_id, int) else own.eos_token_id or []
        ends = [*ends, *([] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id])]
        width, is_causal = max(map(len, prompts)), not network.config.is_encoder_decoder

        def padded(rows: list[Tokens]) -> Any:
            gaps = [(0,) * (width - len(row)) for row in rows]
            both = zip(gaps, rows, strict=True) if is_causal else zip(rows, gaps, strict=True)
            return torch.tensor([left + right for left, right in both], device=network.device)

        def has_stopped(tokens: Any, scores: Any) -> Any:
            texts = tokenizer.batch_decode(tokens[:, width if is_causal else 1 :])
            return tokens.new_tensor([decoding.until_stop(t) != t for t in texts], dtype=torch.bool)

        # The checkpoint's own penalties and beams would be settings that no report shows.
        network.generation_config = GenerationConfig(  # type: ignore[no-untyped-call]
            max_new_tokens=decoding.max_tokens,
            eos_token_id=ends or None,
            pad_token_id=ends[0] if ends else 0,
            decoder_start_token_id=own.decoder_start_token_id,
            forced_bos_token_id=own.forced_bos_token_id,
        )
        try:
            with torch.inference_mode():
                output = network.generate(
                    input_ids=padded(prompts),
                    attention_mask=padded([(1,) * len(prompt) for prompt in prompts]),
                    logits_processor=[_Sampler(decoding, seeds)] if decoding.temperature else [],
                    stopping_criteria=[has_stopped] if decoding.stop else [],
                )
        finally:
            network.generation_config = own
        replies = []
        for tokens in output[:, width if is_causal else 1 :].tolist():
            count = next((i for i, token in enumerate(tokens) if token in ends), len(tokens))
            whole = tokenizer.decode(tokens[:count], skip_special_tokens=True)
            text = decoding.until_stop(whole)
            unfinished = count == decoding.max_tokens and text == whole
            replies.append(Reply(text=text, tokens=count, unfinished=unfinished))
        return replies


def _looks_ahead(config: Any) -> bool:
    """Return whether it is a masked model, which transformers would load as a causal one."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    decodes = any(getattr(config, f, False) for f in ("is_encoder_decoder", "is_decoder", "causal"))
    named = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    return named or (not decodes and type(config) in MODEL_FOR_MASKED_LM_MAPPING)


class _Sampler:
    """A logits processor that makes greedy search sample, by the Gumbel-max trick.

    Unlike the library's own sampling, it gives each row a generator of its own.
    """

    def __init__(self, decoding: Decoding, seeds: Sequence[int]) -> None:
        import torch

        self._decoding = decoding
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, tokens: Any, scores: Any) -> Any:
        import torch
        from transformers import TopPLogitsWarper

        scores = scores / self._decoding.temperature
        if self._decoding.top_p < 1:
            scores = TopPLogitsWarper(self._decoding.top_p)(tokens, scores)
        uniform = [torch.rand(scores.shape[1], generator=each) for each in self._generators]
        return scores - torch.stack(uniform).log().neg().log().to(scores.device)


@contextmanager
def _within_memory() -> Iterator[None]:
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU ran out of memory. Lower inference.batch_size; finished work is cached."
        ) from error
