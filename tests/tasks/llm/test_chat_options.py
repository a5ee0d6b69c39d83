"""Options of a chat template, the cache under them, and the count of tokens."""

import pytest

from testonce.core.errors import InputError
from testonce.runtime.language.connection import Connection
from testonce.runtime.language.endpoint import Endpoint
from testonce.runtime.language.huggingface import HuggingFace
from testonce.runtime.language.interface import Decoding, Reply
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.pretrained import Pretrained
from testonce.tasks.llm.adapter import count_usage
from tests.tasks.llm.stand_in_server import StandIn
from tests.tasks.llm.tiny_models import save_tiny


@pytest.mark.slow
def test_a_local_models_cache_follows_the_rendered_prompt(neural, tmp_path, monkeypatch):
    pretrained = Pretrained.find(save_tiny(tmp_path / "model"))

    def prompt_tokens(template, **options):
        monkeypatch.setattr(pretrained.tokenizer(), "chat_template", template)
        model = LanguageModel(HuggingFace(pretrained, chat_options=options), str(tmp_path))
        return model.generate(["w1 w2"], Decoding(max_tokens=1))[0].prompt_tokens

    thinking = "{{ messages[0].content }}{% if think %} w3{% endif %}"
    assert [prompt_tokens(thinking), prompt_tokens(thinking, think=True)] == [2, 3]
    assert prompt_tokens(f"w7 w8 {thinking}") == 4  # as when a template writes today's date
    assert prompt_tokens(thinking, think=True) == 3
    with pytest.raises(InputError, match=r"chat_options\.thnik: .* no such variable"):
        prompt_tokens(thinking, thnik=True)
    with pytest.raises(InputError, match="has no effect"):
        prompt_tokens(None, think=True)


@pytest.mark.slow
def test_an_endpoint_gets_the_options_and_is_asked_again_for_others(neural, tmp_path):
    with StandIn() as server:
        for options in (None, {"think": False}, {"think": False}):
            backend = Endpoint(Connection(server.url), "m", chat_options=options)
            [reply] = LanguageModel(backend, str(tmp_path)).generate(["Hi"], Decoding())
    assert [r.body.get("chat_template_kwargs") for r in server.requests] == [None, {"think": False}]
    assert (reply.prompt_tokens, reply.tokens) == (1, 1)


def test_usage_counts_scored_tokens_as_read_and_leaves_out_failures():
    written = Reply("Yes", tokens=2, prompt_tokens=10, seconds=0.1)
    scored = Reply(logprobs=(-1.0,), tokens=1, prompt_tokens=5, seconds=0.3)
    usage = count_usage([written, scored, Reply(failure="HTTP 500")])
    assert (usage.requests, usage.prompt_tokens, usage.completion_tokens) == (2, 16, 2)
    assert usage.latency_ms["median"] == pytest.approx(200)
    assert count_usage([written, Reply("No")]).prompt_tokens is None
