"""Brings the many ways of writing one value to one spelling, and reads numbers exactly."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

_SYMBOLS = str.maketrans(
    dict.fromkeys("\u2212\u2013\u2014", "-")
    | dict.fromkeys("\u00d7\u00b7\u22c5", r"\cdot ")
    | dict.fromkeys('$€£¥₹¢`"\u201c\u201d\u3002', "")
    | {"÷": "/", "\u2044": "/", "π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "\u222a": r"\cup "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in ", "θ": r"\theta "}
    | {"°": r"^\circ ", "√": r"\sqrt", "∅": r"\emptyset ", "~": " ", "⟨": "(", "⟩": ")"}
)
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_ARGUMENT = rf"\s*({_GROUP}|\\[a-z]+|\w)"
_TEXT = r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)\s*"
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\(?:\[\w+\])?", " ;; "),  # a matrix's row break, out of the way of what follows
        (r"(?<=\d)(?:\{,\s?\}|,\\!\s*|\\,|\\ )(?=\d{3}(?!\d))", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|[lL]arge)(?![a-zA-Z])\.?", ""),
        (r"\\(?:[,;: ]|q?quad)|\\[()\[\]]", " "),
        (r"\\!|\\(?=%)|\\(?:pounds|euro|textdollar)|\bRs\.?|\bUSD\b", ""),
        (r"(?<![\w)])\*\*|\*\*(?![\w(])|^[*_]+|[*_]+$|__", ""),
        (r"\*\*", "^"),
        (r"\\(?:text)?color\{\w+\}", ""),
        (r"\\pmod\s*\{\d+\}$|\\(?:begin|end)\{aligned\}", ""),
        (r"_(\d+)", r"_{\1}"),
        (r"(?<=[a-z]ty) (?=one|two|three|four|five|six|seven|eight|nine)", "-"),
        (
            r"\\(?:math(?:bf|it|sf)|boldsymbol|bm|boxed|underline)\s*\{((?:[^{}]|\{[^{}]*\})*)\}",
            r"\1",
        ),
        (rf"{_TEXT}\{{\s*([ie])\s*\}}", r"\1"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\times|\*", r"\\cdot "),
        (r"\\([lgn]e)q(?:slant)?", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\varnothing", r"\\emptyset"),
        (r"(?<![\\a-z])(?:infinity|inf|oo)\b", r"\\infty "),
        (r"\+\s*(?=\\infty)", ""),
        (r"(?<=[)\]])\s*U\s*(?=[(\[])", r"\\cup "),
        (r"(?<![\\a-zA-Z])(pi|sqrt|sin|cos|tan|cot|sec|csc|log|ln)(?![a-zA-Z])", r"\\\1"),
        (r"\\sqrt\s*(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"\^\s*(?:\(([^()]*)\)|(-?\d+))", r"^{\1\2}"),
        (r"\^\s*(?:\{\s*\\circ\s*\}|\\circ)|\\degree", " degrees "),
        (r"[(\[]\s*\\begin\{(?:array|matrix)\}(?:\{[lcr|]+\})?", r"\\begin{pmatrix}"),
        (r"\\end\{(?:array|matrix)\}\s*[)\]]", r"\\end{pmatrix}"),
        (r"\{bmatrix\}", "{pmatrix}"),
    ]
]
_FRACTION = re.compile(rf"\\frac{_ARGUMENT}{_ARGUMENT}")
_WORDS = re.compile(rf"{_TEXT}({_GROUP})")
# Without the dollar sign, such a K or M may be kelvins or a molarity.
_SHORT_PRICE = re.compile(rf"(\\\$[\d.]+){_TEXT}\{{([kKMB])\}}")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?![\d/]|,\d)")

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL)} | {
    f"{tens}{f'-{_SMALL[ones]}' if ones else ''}": 10 * count + ones
    for count, tens in enumerate(_TENS, 2)
    for ones in range(10)
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_UNIT_NAMES = """cent,cents dollar,dollars degree,degrees,deg radian,radians,rad am pm mm
    cm,centimeter,centimeters m,meter,meters,metres km,kilometer,kilometers inch,inches
    ft,foot,feet yard,yards mile,miles g,gram,grams kg,kilograms s,second,seconds
    min,minute,minutes h,hr,hour,hours day,days week,weeks year,years"""
_UNITS = {name: names for names in _UNIT_NAMES.split() for name in names.split(",")}
# Words that change a value cannot be dropped as its unit.
_NOT_A_UNIT = re.compile(
    r"^(?:squared|cubed|factorial|plus|minus|root)\b"
    r"|\b(?:or|half|halves|(?:third|fourth|fifth|sixth|eighth|tenth)s?$|at (?:least|most))\b"
)
_UNIT = re.compile(
    r"(?:(?<=[\d})a-z%])|(?<=\d[KMB]))"
    r"(?:\s+(?=[A-Za-z]{2}|[a-z]/[a-z]|[A-Za-z]-[a-z]{3}|a [a-z]{3})"
    r"|(?<=\d)\s+(?=[mgshLNJWVCFK]\b)"
    r"|(?<=\d)(?=(?:[ckm]m|kg|m[lL]|mph|ft|lbs?|oz|min|hrs?|st|nd|rd|th|[ap]m)\b)"
    r"|/(?=[a-z]{3})|\s*\0)"
    r"((?:[A-Za-z\s\0/.'-]|\^\{[23]\}|\([a-z ]+\))+)$"
)
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\s*(?:
      (?:(?P<whole>\d+)(?:\s+|(?=\\)))?
      (?:(?P<top>{_DECIMAL})\s*/\s*(?P<bottom>-?{_DECIMAL})
        |\\frac\{{(?P<top2>-?{_DECIMAL})\}}\{{(?P<bottom2>-?{_DECIMAL})\}})
    | (?P<head>\d*\.\d*)\\overline\{{(?P<period>\d+)\}}
    | (?P<digits>{_DECIMAL})(?:[eE](?P<e>[-+]?\d{{1,3}})|\s*\\cdot\s*10\^\{{(?P<e2>-?\d{{1,3}})\}})?
    )""",
    re.VERBOSE | re.ASCII,
)


class Quantity(NamedTuple):
    magnitude: str
    unit: str  # "%", a unit that we know, or ""
    scale: int = 1  # "million"


def tidy(text: str) -> str:
    """One spelling of LaTeX. NUL marks where a \\text began, because units hide there."""
    if text.isascii() and text.isdigit():
        return text
    text = _SHORT_PRICE.sub(r"\1\2", text)
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text.replace("\\$", "").replace("\0", ""))
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", text)
    text = re.sub("[₀-₉]+", r"_{\g<0>}", text)
    text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS).strip()
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = _WORDS.sub(lambda found: f"\0{found[1][1:-1]} ", text)
    text = _FRACTION.sub(lambda found: "\\frac" + "".join(map(_braced, found.groups())), text)
    text = re.sub(r"\0(?=\s*[-\d(])", " ", text)
    if not re.match(r"[^=]*=?\s*(?<![a-z ] )(?:[(\[]|\\\{)", text):
        text = _THOUSANDS.sub(lambda found: re.sub("[, ]", "", found[0]), text)
    text = " ".join(text.split()).rstrip(" .,:")
    return text[1:-1].strip() if re.fullmatch(_GROUP, text) else text


def _braced(argument: str) -> str:
    return f"{{{argument[1:-1].strip()}}}" if argument.startswith("{") else f"{{{argument}}}"


def quantity(text: str) -> Quantity:
    """Separate a tidy value from the unit or other words after it."""
    text = text.strip(" \0")
    first, space, rest = text.partition(" ")
    if first.lower() in _NUMBER_WORDS:
        text = f"{_NUMBER_WORDS[first.lower()]}{space}{rest}"
    found = _UNIT.search(text)
    words = re.findall("[a-z]+", found[1].lower().replace(".", "")) if found else []
    # In "\cos xy" and "a \cdot bc" the letters are an operand.
    if found and not _NOT_A_UNIT.search(" ".join(words)):
        head = text[: found.start()].strip()
        if not re.search(r"\\(?!pi)[a-z]+$", head) and not (words and words[0] in _NUMBER_WORDS):
            text = head
    else:
        words = []
    if text.endswith("%") or words[:1] == ["percent"] or words[:2] == ["per", "cent"]:
        return Quantity(text.rstrip("% "), "%")
    scale = _SCALES.get(words[0], 1) if words else 1
    known = (_UNITS[word] for word in words[:2] if word in _UNITS)
    return Quantity(text, next(known, ""), scale)


def number(text: str) -> Fraction | None:
    """The exact value of a numeral: an integer, decimal, fraction or mixed number."""
    found = _NUMBER.fullmatch(text)
    if not found:
        return None
    if found["digits"]:
        value = Fraction(found["digits"]) * Fraction(10) ** int(found["e"] or found["e2"] or 0)
    elif found["period"]:
        head, period = found["head"], found["period"]
        shift = 10 ** len(head.partition(".")[2])
        value = Fraction(f"0{head}0") + Fraction(int(period), (10 ** len(period) - 1) * shift)
    elif bottom := Fraction(found["bottom"] or found["bottom2"]):
        value = int(found["whole"] or 0) + Fraction(found["top"] or found["top2"]) / bottom
    else:
        return None
    return -value if found["sign"] == "-" else value


def is_number_word(word: str) -> bool:
    return word.lower() in _NUMBER_WORDS


def is_unit(word: str) -> bool:
    return word in _UNITS


def words_of(text: str) -> list[str]:
    """The words and brackets of a text, whatever their case, markup and punctuation."""
    text = re.sub(rf"{_TEXT}|\\math[a-z]+", " ", unicodedata.normalize("NFKC", text)).casefold()
    words = re.findall(r"[^\W_]+", text) or re.findall(r"[][(){}<>]", text)
    return words[1:] if words[1:] and words[0] in ("a", "an", "the") else words
