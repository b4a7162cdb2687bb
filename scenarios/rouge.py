"""ROUGE-L, the default judge of an answer."""

import unicodedata

import regex

from dpaudit.core.correctness import correctness
from dpaudit.core.types import Question

# Scripts that are written without spaces count one letter, with its marks, as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)


@correctness("rouge-l")
def best_rouge_l(answer: str, question: Question) -> float | None:
    """The best ROUGE-L F against any reference answer."""
    return max((rouge_l(answer, reference) for reference in question.answers), default=None)


def rouge_l(answer: str, reference: str) -> float:
    """2·LCS / (m + n), where LCS is the longest common subsequence of the m and n words."""
    first, second = (_WORD.findall(unicodedata.normalize("NFKC", t).casefold()) for t in (answer, reference))
    lengths = [0] * (len(second) + 1)
    for word in first:
        above = lengths.copy()
        for i, other in enumerate(second):
            lengths[i + 1] = above[i] + 1 if word == other else max(above[i + 1], lengths[i])
    return 2 * lengths[-1] / (len(first) + len(second)) if lengths[-1] else 0.0
