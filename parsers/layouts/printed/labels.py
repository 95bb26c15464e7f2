"""The text around a printed tensor: what a logger put there, the rank, the name and a shape."""

import re
from typing import NamedTuple

from probe_tui.parsers.model.dtypes import canonical_name
from probe_tui.parsers.model.lazy import Shape
from probe_tui.parsers.printouts import NUMBER, read_shape

MAX_LABEL_CHARS = 400

# What differs from run to run. All of a line up to the last of these belongs to the logger.
_LOGGERS_MARK = re.compile(
    r"""(?<![0-9])(?:[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?(?:Z|[-+][0-9]{2}:?[0-9]{2}|\ [AP]M\b)?
        | [0-9]{2}:[0-9]{2}<[^\]]{1,200}\])                                 # tqdm
    | \b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b
        (?::[\w.]{1,100}:(?=\S) | \ -\ [\w.]{1,100}(?=\ -\ ) | \ +\|\ [\w.:<>]{1,200}(?=\ -\ ))?
    | \.py(?::\ ?(?:line\ ?)?|,\ line\ )[0-9]{1,6}(?::\w{1,100}(?=\]))?
    | \bpid[=:\ ]\ ?[0-9]{1,9}(?:,\ ip=[0-9.]{7,15})?
    | ^(?:\[\ {0,9}[0-9]{1,10}\.[0-9]{3,9}s?(?=\]\s+\S) | [0-9]{10}\.[0-9]{1,9}(?=\s))   # seconds
    | <std(?:out|err)>
    | ^[\w.-]{1,100}-[0-9]{1,3}\ {1,40}\|                                   # docker compose
    """,
    re.VERBOSE,
)
_AFTER_MARK = re.compile(r"\)?(?:[\s:|>\]]|-(?=\s))*")
_RANK = re.compile(
    r"""[\[(]?(?<![\w./])(?:(?:local_|global_)?rank[ _=:-]{0,2}|(?<=\[)default|(?<=\[)[0-9],(?=[0-9]+\]<std))
        ([0-9]{1,6})(?:/[0-9]{1,6})?(?![\w.])[\])]?[:,]?""",
    re.VERBOSE | re.IGNORECASE,
)
_WORKER = re.compile(r"(?<![A-Za-z])TP([0-9]{1,6})(?=\]| pid=)")  # SGLang and vLLM
_LENGTHS = r"[0-9]{1,18}(?:,\s?[0-9]{1,18}){0,31},?"
_SHAPE = re.compile(
    rf"""(?:[._]?(?<![a-z])(?:shape|size(?:\(\))?)\s?(?:[=:]|is)?\s*)?torch\.Size\(\[((?:{_LENGTHS})?)\]\)
    | [._]?(?<![a-z])(?:shape|size)\s?(?:[=:]|is)?\s*[(\[]((?:{_LENGTHS})?)[)\]]
    | (?<!\w)\(((?=[0-9]+,){_LENGTHS})\)
    | (?<![^\s=:])\[((?=[0-9]+,){_LENGTHS})\]""",
    re.VERBOSE | re.IGNORECASE,
)
_DTYPE = re.compile(
    r"(?:\.?dtype\s?[=:]?\s*|(?<![^\s,(]))(?:torch\.)?(b?float(?:16|32|64)|u?int(?:8|16|32|64)|bool)(?![^\s,):])"
)
_NOT_OF_THE_NAME = re.compile(
    rf"""Parameter\ containing: | DTensor\(local_tensor= | <class\ '[\w.]{{1,100}}'>
    | (?:device\s?[=:]\s*)?(?<![\w.])(?:(?:cuda|npu|xpu|mps):[0-9]{{1,3}}) | device\s?[=:]\s*\w{{1,10}}
    | \b(?:mean|std|var|min|max|sum|norm|absmax)\s?[=:\ ]\s?{NUMBER}(?![\w.])
    | \b\w{{1,40}}=(?=-?[0-9]+[.e]){NUMBER}(?![\w.])""",
    re.VERBOSE,
)
_AFTER_NOTES = re.compile(r"[\s,](?:values?|data|tensor|cpu)$")
_FIELD = re.compile(r"""['"]?([\w.]{1,200})['"]?\s?[:=]\s*[(\[]*$""")
_OPENING = re.compile(r"(?:\b[A-Z]\w{0,100})?[({](?![^(){}]*[)}])")
_EDGES = " \t\n:=,;|->#*'\"([{"


class Label(NamedTuple):
    name: str
    shape: Shape | None = None
    dtype: str = ""
    holder: str | None = None  # the name of the dict or the model output that it is the first field of


def rank_of(text: str) -> int | None:
    found = _RANK.search(text) or _WORKER.search(text)
    return int(found[1]) if found else None


def without_prefix(text: str) -> str:
    """What the program itself printed, less the rank."""
    if marks := list(_LOGGERS_MARK.finditer(text, 0, MAX_LABEL_CHARS)):
        end = marks[-1].end()
        if text.count("[", 0, end) > text.count("]", 0, end):
            end = max(end, text.find("]", end, MAX_LABEL_CHARS))
        text = text[rest.end() if (rest := _AFTER_MARK.match(text, end)) else end :]
    return _RANK.sub("", text[:MAX_LABEL_CHARS]) + text[MAX_LABEL_CHARS:]


def read_label(text: str) -> Label:
    """The name is what remains without the notes on a tensor, which may differ between healthy runs."""
    whole = text = text[-MAX_LABEL_CHARS:]
    stated, typed = _SHAPE.search(text), _DTYPE.search(text)
    shape = read_shape(stated[stated.lastindex or 0]) if stated else None
    for notes in (_SHAPE, _DTYPE, _NOT_OF_THE_NAME):
        text = notes.sub(" ", text)
    name, holder = _tidy(text), None
    if text != whole:
        name = _tidy(_AFTER_NOTES.sub("", name))
    if (opening := _OPENING.search(text)) and (field := _FIELD.search(text, opening.end())):
        holder = _tidy(text[: opening.start()])
        name = f"{holder}.{field[1]}".lstrip(".")
    return Label(name, shape, canonical_name(typed[1]) if typed else "", holder)


def field_name(text: str) -> str:
    """Of a later field of a dict or a model output."""
    return found[1] if (found := _FIELD.search(text[-MAX_LABEL_CHARS:])) else ""


def _tidy(text: str) -> str:
    name = " ".join(re.sub(r"\([\s,]*\)|\[[\s,]*\]", " ", text).split()).rstrip(_EDGES)
    name = name.lstrip(_EDGES.replace("[", "").replace("(", "") + ")]}")
    return name[1:-1] if re.fullmatch(r"\[[^\[\]]+\]", name) else name
