"""Text with `$...$` mathematics, escaped for Matplotlib, HTML and LaTeX."""

import html
import re
from collections.abc import Callable
from xml.etree.ElementTree import tostring

from latex2mathml.converter import convert_to_element
from matplotlib.mathtext import MathTextParser
from pylatexenc.latexencode import unicode_to_latex

_MATH = re.compile(r"(?<!\\)\$(?=\S)([^$&]+)(?<=[^\s\\])\$(?!\d)")
# Matplotlib does not parse the argument of \text, but LaTeX would run a command in it.
_COMMAND_IN_TEXT = re.compile(r"\\text\s*\{[^}]*[^\w ,.}-]")


def _convert_text(text: str, convert_plain: Callable, convert_math: Callable) -> str:
    """A formula is what Matplotlib can typeset, which excludes every command with a side effect."""
    parts = _MATH.split(text)
    try:
        for formula in parts[1::2]:
            MathTextParser("path").parse(f"${formula}$")
        parts = [text] if _COMMAND_IN_TEXT.search(text) else parts
        return "".join((convert_math if i % 2 else convert_plain)(p) for i, p in enumerate(parts))
    except ValueError:
        return convert_plain(text)


def convert_to_mathml(formula: str, display: str = "inline") -> str:
    element = convert_to_element(formula, display=display)
    for node in element.iter():  # latex2mathml leaves character references in the text
        node.text = node.text and html.unescape(node.text)
    return tostring(element, encoding="unicode")


def escape_matplotlib(text: str) -> str:
    return _convert_text(text, lambda plain: plain.replace("$", r"\$"), "${}$".format)


def escape_html(text: str) -> str:
    """Return `text` as HTML, with its formulas as MathML."""
    return _convert_text(text, html.escape, convert_to_mathml)


def escape_latex(text: str) -> str:
    def encode(plain: str) -> str:
        return unicode_to_latex(re.sub(r"[\r\n]+", " ", plain), unknown_char_warning=False)

    # After a row's closing \\, LaTeX would read a leading [ or * as its argument.
    return "{}" * text.startswith(("[", "*")) + _convert_text(text, encode, "${}$".format)
