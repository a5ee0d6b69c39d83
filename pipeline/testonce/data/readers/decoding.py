"""From bytes to text."""

import codecs
import re

from testonce.core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "mac_roman"]
_LEGACY_ASIAN = ["cp932", "cp949", "gb18030", "big5"]
_ENOUGH_TO_GUESS = 300
# Other encodings, read as Windows-1252, give runs of accents, or signs and capitals inside words.
_NOT_WESTERN = re.compile(
    r"[À-ÿ¡-¿ƒ†‡ˆ‰Š‹ŒŽ˜š›œžŸ]{4}|[ƒ‚„†‡ˆ‰‹][^ -~]|[a-z][¡-³µ¶¸-¿ƒ†‡ˆ‰ŠŽŸ‚][a-z]"
)


def decode(content: bytes, name: str, stated: str | None) -> tuple[str, list[str]]:
    """The text without byte-order marks, and a note if its encoding was a guess."""
    marked = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None)
    known = marked or stated or _unmarked_utf16(content)
    notes = []
    try:
        text = content.decode(known or "utf-8")
    except UnicodeError as error:
        if known is not None or _is_mostly_utf8(content):
            before = content[: getattr(error, "start", 0)].decode(known or "utf-8", "replace")
            line = before.count("\n") + 1
            raise InputError(
                f"{name}, line {line}: these bytes are not {known or 'utf-8'}. "
                "Set data.encoding, or repair the line."
            ) from None
        _refuse_binary(content.decode("latin-1"), name)
        encoding = _legacy_encoding(content, name)
        text = content.decode(encoding)
        notes = [f"{name} is not UTF-8 and was read as {encoding}; data.encoding overrides that."]
    _refuse_binary(text, name)
    # Files that were joined together keep a mark at the start of each.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n"), notes


def _unmarked_utf16(content: bytes) -> str | None:
    head = content[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 10, 5 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_mostly_utf8(content: bytes) -> bool:
    text = content.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    sound = len(text) - len(text.encode("ascii", "ignore")) - broken
    return sound >= 2 * broken


def _refuse_binary(text: str, name: str) -> None:
    head = text[:4096]
    if len(re.findall("[\x02-\x08\x0e-\x19]", head)) > max(len(head) / 50, 1):
        raise InputError(
            f"{name} is not CSV, TSV, JSON Lines, Parquet or Excel. "
            "For another format, name a function that reads it in data.loader."
        )


def _legacy_encoding(content: bytes, name: str) -> str:
    lines = [line for line in content.splitlines() if not line.isascii()]
    telling = b"\n".join(lines[:2000])
    western = telling.decode("cp1252", "replace")
    odd = len(_NOT_WESTERN.findall(western))
    if odd <= min(len(lines), 2000) // 20 and _decodes(content, "cp1252"):
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(telling, cp_isolation=["cp1252", *_LEGACY, *_LEGACY_ASIAN]).best()
    evidence = sum(byte > 127 for byte in telling)
    if best and evidence >= _ENOUGH_TO_GUESS and _decodes(content, best.encoding):
        return best.encoding
    guess = f" (perhaps it is {best.encoding})" if best else ""
    raise InputError(f"{name} is not UTF-8, and its encoding is unclear{guess}. Set data.encoding.")


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeError:
        return False
    return True
