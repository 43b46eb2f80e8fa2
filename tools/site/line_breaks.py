"""Keeps each number on one line, where a browser would break it after a hyphen."""

import re

_SKIPPED = r"<(pre|script|svg|math)\b.*?</\1>|<[^>]*>"
_NUMBER = r"(?<![\w/.-])(-?\d[\d.]*e-\d+|\d{4}-\d\d-\d\d)\b"
_TOKEN = re.compile(f"{_SKIPPED}|{_NUMBER}", re.DOTALL)


def prevent_number_breaks(page: str) -> str:
    return _TOKEN.sub(lambda m: f'<span class="nowrap">{m[2]}</span>' if m[2] else m[0], page)
