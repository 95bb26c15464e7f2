"""What is done to a tensor before it is compared, and how a mapping file writes that."""

import re
from typing import NamedTuple

from probe_tui.parsers.errors import DumpError


class Cut(NamedTuple):
    axis: int  # -1 is the last, however many there are
    start: int
    stop: int
    groups: int = 1  # the axis is this many equal groups, and the slice is taken from each


class Reshape(NamedTuple):
    shape: tuple[int, ...]


class Permute(NamedTuple):
    axes: tuple[int, ...]
    is_permute: bool = True  # so that it never equals a Reshape of the same numbers


class Tokens(NamedTuple):
    """Some tokens of [batch, token, ...], as [token, ...]."""

    which: str  # "unpadded": all that the attention mask keeps; "last_token": each sample's last of those


class Trim(NamedTuple):
    """The first tokens of [batch, token, ...], or the last if the count is negative."""

    count_kept: int


Step = Cut | Reshape | Permute | Tokens | Trim
Steps = tuple[Step, ...]
TRANSPOSE, UNPADDED, LAST_TOKEN = Permute((1, 0)), Tokens("unpadded"), Tokens("last_token")

_NUMBERS = r"\((?P<numbers>-?[0-9]{1,12}(?:,-?[0-9]{1,12})*),?\)"
_STEP = re.compile(
    r"\[(?P<before>(?::,)*|\.\.\.,)(?P<start>[0-9]{0,12}):(?P<stop>[0-9]{1,12})"
    r"(?:of(?P<groups>[1-9][0-9]{0,11})groups)?\]"
    rf"|\.(?P<method>reshape|permute|trim){_NUMBERS}"
    r"|\.(?P<word>T|unpadded|last_token)\b"
)
_SIDE = re.compile(r'\s*(golden|test)([^+"]*)(?:\+\s*"(.+)")?\s*')


class SideView(NamedTuple):
    steps: Steps = ()
    added: str = ""  # the name of a second tensor, which is added to the first before the steps

    def text(self, side: str) -> str:
        return side + steps_text(self.steps) + f' + "{self.added}"' * bool(self.added)


def steps_text(steps: Steps) -> str:
    """Such as `[:, 64:96].T`."""
    return "".join(map(_step_text, steps))


def _step_text(step: Step) -> str:
    match step:
        case Cut(axis, start, stop, groups):
            span = f"{start}:{stop}" + f" of {groups} groups" * (groups > 1)
            return f"[{'..., ' if axis < 0 else ':, ' * axis}{span}]"
        case Reshape(shape):
            return f".reshape({', '.join(map(str, shape))})"
        case Permute(axes):
            return ".T" if step == TRANSPOSE else f".permute({', '.join(map(str, axes))})"
        case Trim(count):
            return f".trim({count})"
        case Tokens(which):
            return f".{which}"


def view_text(golden: SideView, test: SideView) -> str:
    return f"{golden.text('golden')} = " * (golden != SideView()) + test.text("test")


def parse_view(text: str) -> tuple[SideView, SideView]:
    """The reverse of `view_text`. Nothing in it is run."""
    sides = {}
    for part in re.split(r"=(?=\s*(?:golden|test)\b)", text):
        if (found := _SIDE.fullmatch(part)) is None or found[1] in sides:
            raise DumpError(f"`{text}` is no rearrangement; write for example `test[:, 0:64].T`")
        sides[found[1]] = SideView(_parse_steps("".join(found[2].split())), found[3] or "")
    return sides.get("golden", SideView()), sides.get("test", SideView())


def _parse_steps(text: str) -> Steps:
    steps: list[Step] = []
    while text:
        if (found := _STEP.match(text)) is None:
            raise DumpError(
                f"`{text}` is no step of a rearrangement, such as [:, 0:64], .T, .permute(…) or .reshape(…)"
            )
        if found["word"]:
            steps.append(TRANSPOSE if found["word"] == "T" else Tokens(found["word"]))
        elif found["method"]:
            numbers = tuple(map(int, found["numbers"].split(",")))
            ways: dict[str, Step] = {
                "reshape": Reshape(numbers),
                "permute": Permute(numbers),
                "trim": Trim(numbers[0]),
            }
            steps.append(ways[found["method"]])
        else:
            axis = -1 if "." in found["before"] else found["before"].count(",")
            steps.append(Cut(axis, int(found["start"] or 0), int(found["stop"]), int(found["groups"] or 1)))
        text = text[found.end() :]
    return tuple(steps)
