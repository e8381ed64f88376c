"""`--grid` and `--block`: up to three sizes, each a number, or `n`, `rows` or `cols` over one."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ulpwatch.reference.errors import UsageError

MOST_THREADS = 1024
UNLIMITED = 2**62
_TERM = re.compile(r"(n|rows|cols|[1-9]\d{0,8})(?:/([1-9]\d{0,8}))?")


class SizeTerm(NamedTuple):
    of: str  # a number, or the name of one
    divisor: int


@cache
def terms(text: str) -> tuple[SizeTerm, ...]:
    found = [_TERM.fullmatch(each) for each in text.split(",")]
    if not all(found) or len(found) > 3:
        raise UsageError(
            "A grid or a block is up to three sizes, each a whole number, n, rows or cols, with an "
            f"optional /K, as in n/256 or rows,cols/128. It cannot be {text[:40]!r}."
        )
    return tuple(SizeTerm(each[1], int(each[2] or 1)) for each in found if each)


def parse_grid(given: str | int) -> str:
    text = re.sub(r"\s*([,/])\s*|\s+", lambda gap: gap[1] or ",", str(given).lower().strip("() "))
    terms(text)
    return text


def parse_block(given: str | int) -> str | int:
    text = "0" if given in (0, "0") else parse_grid(given)
    if text == "0" or _fixed(text) > MOST_THREADS:
        raise UsageError(f"A block has 1 to 1,024 threads, not {text}.")
    return int(text) if text.isdigit() else text


def sizes(text: str, values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(-(-(values.get(of) or int(of)) // divisor) for of, divisor in terms(text))


def _fixed(text: str) -> int:
    return math.prod(-(-int(of) // divisor) for of, divisor in terms(text) if of.isdigit())


def most(name: str, grid: str, block: str, most_blocks: int, most_threads: int) -> int:
    """The largest `n`, `rows` or `cols` that a GPU could launch in this way."""
    threads = most_threads // _fixed(block)
    limits = (most_blocks, 65535, 65535), (threads, threads, min(threads, 64))
    return min(
        (
            limit * term.divisor
            for text, each in zip((grid, block), limits, strict=True)
            for term, limit in zip(terms(text), each, strict=False)
            if term.of == name
        ),
        default=UNLIMITED,
    )
