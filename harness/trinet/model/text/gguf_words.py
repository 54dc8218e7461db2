"""How llama.cpp cuts text into words, for each name that a GGUF file may give. The patterns apply in turn."""

from typing import NamedTuple


class WordRule(NamedTuple):
    patterns: tuple[str, ...]
    whole_words: bool = False
    """Whether a word that is a token skips the merges. Such models also take a start token by default."""


SPACES = r"\s+(?!\S)|\s+"
SUFFIX = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
LEAD = r"[^\r\n\p{L}\p{N}]?"
GPT2 = rf"'(?:[stmd]|re|ve|ll)| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|{SPACES}"
DIGIT, PUNCTUATION = r"\p{N}", r"[\p{P}$+<=>^~|`]+"
EASTERN = r"[\u0800-\u9fa5\uac00-\ud7ff&&\S]+"
# DeepSeek lists the letters that have case, less these.
CASED = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\uab68"
    r"\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1df2a}]]"
)


def llama3_words(digits: str = DIGIT + "{1,3}", letter: str = r"\p{L}") -> str:
    return rf"{SUFFIX}|{LEAD}[{letter}]+|{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{SPACES}"


def _tekken(upper: str, lower: str) -> str:
    words = f"{LEAD}{upper}*{lower}+|{LEAD}{upper}+{lower}*"
    return rf"{words}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|{SPACES}"


_RULES = {
    "default": WordRule((r"[\p{P}$+<=>^~|]+", GPT2, DIGIT + "+", "[0-9]{3}")),
    "gpt-2 mpt olmo": WordRule((GPT2,)),
    "smollm starcoder refact command-r minerva-7b": WordRule((DIGIT, GPT2)),
    "falcon": WordRule((PUNCTUATION, GPT2, "[0-9]{3}")),
    "llama-bpe llama3 llama-v3 falcon3": WordRule((llama3_words(),), whole_words=True),
    "smaug-bpe dbrx": WordRule((llama3_words(),)),
    "qwen2 deepseek-r1-qwen": WordRule((llama3_words(DIGIT),)),
    "qwen35": WordRule((llama3_words(DIGIT, r"\p{L}\p{M}"),)),
    # llama.cpp knows the case of ASCII letters only.
    "tekken": WordRule((_tekken(r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"),), whole_words=True),
    "deepseek-coder": WordRule((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", EASTERN, DIGIT)),
    "deepseek-llm": WordRule(
        (
            r"[\r\n]",
            rf"\s?{CASED}+",
            r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
            r"\s+\z",
            EASTERN,
            DIGIT + "+",
        )
    ),
    # Only bitnet.cpp has this name. The rule is that of Falcon-E's tokenizer.json.
    "falcon_e": WordRule(
        (PUNCTUATION, _tekken(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"), "[0-9]")
    ),
}
WORD_RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
