"""sacreBLEU's tokenizers. Its default is compiled here, since cutting is most of BLEU's work."""

from collections.abc import Callable, Sequence
from functools import cache

from testonce.config.generation import Tokenizer
from testonce.core.errors import InputError
from testonce.metrics.characters import ALONE, DASH, DIGIT, POINT, by_spaces
from testonce.metrics.tokens import Tokens, Words

_KINDS_13A = {
    **dict.fromkeys('!"#$%&()*+/:;<=>?@[\\]^_`{|}~', ALONE),
    **dict.fromkeys("0123456789", DIGIT),
    **dict.fromkeys(".,", POINT),
    "-": DASH,
}
_REPLACED_13A = {
    "<skipped>": "",
    "-\n": "",
    "&quot;": '"',
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
}


def bleu_tokens(texts: Sequence[str], tokenize: Tokenizer) -> Tokens:
    match tokenize:
        case "13a":
            plain = [_replaced(t) if "&" in t or "<" in t or "\n" in t else t for t in texts]
            return Words.cut(plain, _as_13a)
        case "char":
            return Tokens.of_characters(texts)
        case "none":
            return Words.cut(texts, by_spaces)
    spaced = sacrebleu_tokenizer(tokenize)[0]
    return Words.cut([spaced(text.rstrip()) for text in texts], by_spaces)


def tokenizer_signature(tokenize: Tokenizer) -> str:
    """MeCab's words depend on its version and dictionary."""
    return sacrebleu_tokenizer(tokenize)[1] if tokenize.endswith("mecab") else tokenize


@cache
def sacrebleu_tokenizer(name: Tokenizer) -> tuple[Callable[[str], str], str]:
    from sacrebleu.metrics.bleu import BLEU

    try:
        peer = BLEU(tokenize=name)
    except RuntimeError:
        raise InputError(
            f"metrics.tokenize={name} needs MeCab: pip install 'sacrebleu[{name[:2]}]'. "
            "metrics.tokenize=char needs nothing."
        ) from None
    return peer.tokenizer, peer.tokenizer_signature


def _replaced(text: str) -> str:
    text = text.rstrip()
    for old, new in _REPLACED_13A.items():
        text = text.replace(old, new)
    return text


def _as_13a(character: str) -> int:
    return _KINDS_13A.get(character) or by_spaces(character)
