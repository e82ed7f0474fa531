"""Parsing of cells into numbers, labels and split codes. An ambiguous cell raises `InputError`."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal

from graphtune.datasets.config import Task
from graphtune.datasets.io.bounds import parse_bound, strip_relation
from graphtune.datasets.io.tables import Table, normalize_column_name
from graphtune.errors import InputError, quote_text

TRAIN, VAL, TEST = range(3)
SPLITS = ("train", "val", "test")
MAX_CLASSES = 1000

_MISSING_VALUES = {
    "",
    "nan",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "null",
    "nd",
    "n.d.",
    "-",
    "--",
    "?",
    "\u2013",
    "\u2014",
}
_TRUE_VALUES = {"yes", "y", "true", "t", "positive", "pos", "active", "wahr", "vrai"}
_FALSE_VALUES = {"no", "n", "false", "f", "negative", "neg", "inactive", "falsch", "faux"}
_SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation", "dev"), VAL)
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_COMMA_NUMBER_PATTERN = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?", re.ASCII)
_GROUPED_PATTERNS = {
    decimal_mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{decimal_mark}\d{{3}})+(\{other}\d+)?")
    for decimal_mark, other in (",.", ".,")
}
_QUANTITY_PATTERN = re.compile(r"([<>]= )?[^\w]{0,3}\d")  # starts like a number, as ">10" and "4.5 %" do
_CODE_PATTERN = re.compile(r"\d+-?[A-Za-z]+\d")  # as the enzyme 2D6
_LOCANT = re.compile(r"\(?\d[\d,'RSEZH]*\)?-[(\[]?[^\W\d_]")  # as in 1-butanol and 1,4-dioxane
_NUMBER_AND_UNIT = re.compile(r"([-+\u2212]?[.,]?\d[\d.,]*+(?:[eE][-+]?\d+)?+)\s*((?:[%°\u2103]|[^\W\d_]).{0,15})")
_ELEMENTS = {"Na", "Nd"}  # which differ from NA and ND only in case
_MINUS_SIGNS = {"-", "\u2212", "\u2013"}
_CHECK_MARKS = {"x", "X", "+", "\u2713", "\u2714"}


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_VALUES and text not in _ELEMENTS


def is_quantity(text: str) -> bool:
    is_name = _CODE_PATTERN.match(text) or _LOCANT.match(text)
    return bool(_QUANTITY_PATTERN.match(text) and (not is_name or _NUMBER_PATTERN.fullmatch(text)))


def split_unit(text: str) -> tuple[str, str]:
    """Split `25 °C` into `25` and `°C`. Any other `text` is returned whole, with an empty unit."""
    match = _NUMBER_AND_UNIT.fullmatch(text)
    return (match[1], match[2]) if match and is_quantity(text) else (text, "")


def normalize_unit(unit: str) -> str:
    """Return one spelling of `unit`. Case matters (mPa, MPa), except in the litre."""
    symbols = "".join(unit.split()).replace("\xb5", "\u03bc").replace("\xba", "°").replace("\u2103", "°C")
    return re.sub(r"\b([mdn\u03bc]?)l\b", r"\1L", symbols)


def find_shared_unit(texts: Iterable[str]) -> str:
    """Return the unit that every number in `texts` has, or an empty string. Bounds do not count."""
    units = set()
    for text in texts:
        if unit := split_unit(text)[1]:
            units.add(unit)
        elif _NUMBER_PATTERN.fullmatch(text.replace(",", ".").replace("\u2212", "-")):
            return ""
    return min(units) if len(set(map(normalize_unit, units))) == 1 else ""


def strip_unit(text: str, unit: str) -> str:
    """Return `text` without `unit`. Raise `InputError` if `unit` is not empty and `text` has another."""
    if not unit:
        return text
    number_text, actual_unit = split_unit(text)
    if actual_unit and normalize_unit(actual_unit) != normalize_unit(unit):
        raise InputError(f"{quote_text(text)} has the unit {quote_text(actual_unit)}, expected {quote_text(unit)}")
    return number_text


def convert_to_trained_unit(text: str, unit: str | None, is_workbook: bool) -> str:
    """Return the number in `text` for a model whose training cells had `unit`.

    A model whose `unit` is None recorded no units, and learnt a workbook's 90% as the stored 0.9.
    """
    if unit is None and is_workbook and text.endswith("%") and _NUMBER_PATTERN.fullmatch(text[:-1]):
        return str(Decimal(text[:-1]).scaleb(-2))
    return strip_unit(text, unit or "")


def expand_label_symbols(texts: list[str]) -> list[str]:
    """Rewrite a label column of `+` and `-`, or of check marks and blanks, as `yes` and `no`.

    Among grades such as `+` and `++`, a minus sign becomes the class `(-)`. Other `texts` are returned unchanged.
    """
    distinct_texts = set(texts)
    symbols = {text for text in distinct_texts - _MINUS_SIGNS if not is_missing(text)}
    if symbols and symbols <= _CHECK_MARKS:
        replacements = dict.fromkeys(symbols, "yes") | dict.fromkeys(distinct_texts & _MINUS_SIGNS or {""}, "no")
    elif "+" in symbols:
        replacements = dict.fromkeys(_MINUS_SIGNS, "(-)")
    else:
        return texts
    return [replacements.get(text, text) for text in texts]


def are_binary_labels(texts: Collection[str]) -> bool:
    """Return whether `texts`, the distinct cells of a column, spell out both a positive and a negative label."""
    if len(texts) > len(_MISSING_VALUES):
        return False
    labels = [text for text in expand_label_symbols(list(texts)) if not is_missing(text)]
    return len(labels) > 1 and all(is_boolean(text) or re.fullmatch(r"(0|-?1)([.,]0+)?", text) for text in labels)


def is_boolean(text: str) -> bool:
    return text.casefold() in _TRUE_VALUES or text.casefold() in _FALSE_VALUES


def is_split(text: str) -> bool:
    return normalize_column_name(text) in _SPLIT_NAMES


def is_categorical(counts: Counter[str]) -> bool:
    """Return whether most non-missing cells in `counts` are not numbers."""
    filled_counts = {text: count for text, count in counts.items() if not is_missing(text)}
    return 2 * sum(count for text, count in filled_counts.items() if is_quantity(text)) < sum(filled_counts.values())


def detect_decimal_mark(table: Table, column: int) -> str:
    """Return the decimal mark of `column`: a point or a comma."""
    cells = [text for text in table.value_counts[column] if "," in text or "." in text]
    texts = [split_unit(strip_relation(text))[0].replace("\u2212", "-") for text in cells]
    comma_count = sum(
        1 for text in texts if _COMMA_NUMBER_PATTERN.fullmatch(text) and not _GROUPED_PATTERNS[","].fullmatch(text)
    )
    point_count = sum(
        1 for text in texts if _NUMBER_PATTERN.fullmatch(text) and not _GROUPED_PATTERNS["."].fullmatch(text)
    )
    comma_count += sum(1 for text in texts if "," in text and _GROUPED_PATTERNS["."].fullmatch(text))
    point_count += sum(1 for text in texts if "." in text and _GROUPED_PATTERNS[","].fullmatch(text))
    if comma_count or point_count:
        return "," if comma_count > point_count else "."
    # An ambiguous bound, such as >10,000, does not stop the search. It is unreadable, and its row is dropped.
    exact_texts = (text for text, cell in zip(texts, cells, strict=True) if not parse_bound(cell))
    ambiguous_text = min(filter(_GROUPED_PATTERNS[","].fullmatch, exact_texts), default=None)
    if ambiguous_text and table.separator != ";":
        location = f"{table.name}, column {quote_text(table.header[column])}"
        raise InputError(
            f"{location}: {quote_text(ambiguous_text)} may have a decimal comma or a thousands comma. "
            "Write it without a comma"
        )
    return "," if ambiguous_text else "."


def parse_number(text: str, decimal_mark: str = ".") -> float:
    digits = text.replace("\u2212", "-")
    thousands_separator = "," if decimal_mark == "." else "."
    if thousands_separator in digits:
        # A lone 1.234 among decimal commas could be either.
        digits = (
            digits.replace(thousands_separator, "")
            if decimal_mark in digits and _GROUPED_PATTERNS[thousands_separator].fullmatch(digits)
            else ""
        )
    digits = digits.replace(decimal_mark, ".")
    if _NUMBER_PATTERN.fullmatch(digits) and math.isfinite(value := float(digits)):
        return value + 0.0  # -0 is 0
    explanation = ": it is a bound, which only a numeric target may be" if parse_bound(text) else ""
    raise InputError("no value" if is_missing(text) else f"{quote_text(text)} is not a plain number{explanation}")


def parse_binary_label(text: str, decimal_mark: str = ".") -> float:
    if is_boolean(text):
        return float(text.casefold() in _TRUE_VALUES)
    if (is_missing(text) or is_quantity(text)) and (value := parse_number(text, decimal_mark)) in (-1, 0, 1):
        return float(value == 1)
    raise InputError(f"{quote_text(text)} is neither yes nor no")


def parse_class_name(text: str) -> str:
    if is_missing(text):
        raise InputError("no value")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def parse_split_code(text: str) -> float:
    if not is_split(text):
        raise InputError(f"{quote_text(text)} is not train, val or test")
    return _SPLIT_NAMES[normalize_column_name(text)]


def infer_task(texts: Collection[str], default_task: Task) -> Task:
    """Return the task for the target cells `texts`. `default_task` determines whether integers are classes."""
    filled_counts = {text: count for text, count in Counter(texts).items() if not is_missing(text)}
    quantities = {text: count for text, count in filled_counts.items() if is_quantity(text)}
    boolean_count = sum(count for text, count in filled_counts.items() if is_boolean(text))
    plain_numbers = {text.replace(",", ".").replace("\u2212", "-") for text in quantities}
    numbers = {float(text) for text in plain_numbers if _NUMBER_PATTERN.fullmatch(text)}
    if 2 * (boolean_count + sum(quantities.values())) < sum(filled_counts.values()) or (
        default_task == "multiclass" and quantities and not numbers
    ):
        return "multiclass"
    if boolean_count > sum(quantities.values()) or (numbers and (numbers <= {0, 1} or numbers <= {-1, 1})):
        return "binary"
    are_integers = bool(numbers) and all(value.is_integer() for value in numbers)
    has_few_values = len(numbers) <= {"multiclass": MAX_CLASSES, "binary": 10, "regression": 0}[default_task]
    return "multiclass" if are_integers and has_few_values else "regression"
