"""Generate questions about numbered orders, with a small retrieval system that answers them.

The phrases are model-written, and no order is real.
"""

from functools import cache
from typing import Any

import pandas as pd

from testonce.data.examples import order_questions
from testonce.runtime.language.huggingface import HuggingFace
from testonce.runtime.language.interface import Decoding
from testonce.runtime.language.model import LanguageModel
from testonce.runtime.pretrained import Pretrained

_ORDERS, _FIRST_NUMBER = 200, 1000
_UNANSWERABLE_EVERY = 6


@cache
def _list_notes() -> dict[str, str]:
    notes = order_questions.generate(_ORDERS)["note"]
    return {str(_FIRST_NUMBER + row): note for row, note in enumerate(notes)}


def generate(rows: int = _ORDERS) -> pd.DataFrame:
    """Generate up to 200 questions, with the answers of two simple systems.

    Every sixth question asks about an order that does not exist, and so has no answer.
    """
    records = []
    asked = order_questions.generate(_ORDERS).iloc[:rows]
    for row, each in enumerate(asked.to_dict("records")):
        exists = (row + 1) % _UNANSWERABLE_EVERY != 0
        question = f"Order {_FIRST_NUMBER + row + (0 if exists else 5000)}: {each['question']}"
        sentences = each["note"].removesuffix(".").split(". ")
        # One system quotes the right sentence. The other guesses where the answer stands in it.
        quoted = next(sentence for sentence in sentences if each["answer"] in sentence)
        records.append(
            {
                "question": question,
                "topic": each["topic"],
                "answers": [each["answer"]] if exists else [],
                "last_word": quoted.split()[-1] if exists else "",
                "sentence": f"{quoted}.",
            }
        )
    return pd.DataFrame(records)


def answer(question: str, reader: str = "google/flan-t5-small") -> dict[str, Any]:
    """Look up the note on the order that a question names, and let a language model read it."""
    passages = [note for number, note in _list_notes().items() if number in question]
    if not passages:
        return {"text": "", "passages": [], "prompt_tokens": 0}
    prompt = f"{passages[0]}\n\nQuestion: {question.partition(': ')[2] or question}\nAnswer:"
    model = LanguageModel(HuggingFace(Pretrained.find(reader)))
    [reply] = model.generate([prompt], Decoding(max_tokens=8))
    counts = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens}
    return {"text": reply.text, "passages": passages, **counts}
