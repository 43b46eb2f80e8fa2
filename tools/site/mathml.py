"""Typesets TeX as MathML while the site is built, so that pages need no script for it."""

import html
import re

from math_core import LatexToMathML

_CONVERTER = LatexToMathML()
_MATH_ELEMENT = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# Symbols whose position site.css corrects, with their CSS classes.
_REPOSITIONED_SYMBOLS = {"′": "prime", "ˆ": "hat"}


def typeset_math(page: str) -> str:
    """Replaces the TeX that the Arithmatex extension has marked in a page's HTML."""

    def convert_element(match: re.Match) -> str:
        display = match[1] == "div"
        # Chromium drops a sized bracket off the baseline when it carries an exponent.
        tex = re.sub(r"\\big[lr]", "", html.unescape(match[2]))
        mathml = _CONVERTER.convert_with_local_state(tex, displaystyle=display)
        for symbol, name in _REPOSITIONED_SYMBOLS.items():
            mathml = mathml.replace(f">{symbol}</mo>", f' class="{name}">{symbol}</mo>')
        return f'<div class="equation">{mathml}</div>' if display else mathml

    return _MATH_ELEMENT.sub(convert_element, page)
