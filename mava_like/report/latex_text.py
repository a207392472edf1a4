"""Spells any text or number in ASCII that LaTeX prints with no package, under any engine."""

import re
import unicodedata

from mava_like.report import style

_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_LETTERS = dict(zip("ßæÆøØœŒłŁ", ["ss", "ae", "AE", "o", "O", "oe", "OE", "l", "L"], strict=True))
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True))
_MATH |= {"±": "pm", "\N{MULTIPLICATION SIGN}": "times", "≤": "leq", "≥": "geq"}
_MATH |= {"→": "rightarrow", "∞": "infty"}
_SPELLINGS = {
    **{each: f"\\{each}" for each in "#$%&_{}"},
    **{each: f"\\{name}{{}}" for each, name in _LETTERS.items()},
    **{each: f"$\\{name}$" for each, name in _MATH.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # The default text font has no straight quotes.
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
}
_LIGATURE = re.compile(r"([-',])(?=\1)")  # Two of these would print as one other sign.


def text(given: str) -> str:
    """A character that the default fonts lack is shown by its code, as [U+65E5]."""
    characters = unicodedata.normalize("NFC", style.printable(given))
    return _LIGATURE.sub(r"\1\\kern0pt ", "".join(map(_character, characters)))


def number(value: float) -> str:
    digits, _, exponent = style.number(value).replace(",", "{,}").partition("e")
    return f"${digits} \\times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


def _character(character: str) -> str:
    if character in _SPELLINGS or character.isascii():
        return _SPELLINGS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"[U+{ord(character):04X}]"
