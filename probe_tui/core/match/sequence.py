"""Aligns two sequences of tokens in near-linear time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

Match = tuple[int, int]

WINDOW = 2048  # tokens matched exactly at a time; the cost of a window grows with its square


def align(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Match]:
    """Index pairs of equal tokens, increasing on both sides."""
    if left == right:
        return [(index, index) for index in range(len(left))]
    matches: list[Match] = []
    for left_gap, right_gap, anchor in gaps(unique_anchors(left, right), len(left), len(right)):
        if left_gap and right_gap:
            matches += _align_gap(left, right, left_gap, right_gap)
        if anchor:
            matches.append(anchor)
    return matches


def gaps(matches: list[Match], left: int, right: int) -> Iterator[tuple[range, range, Match | None]]:
    """What lies unmatched before each match, and after the last."""
    i = j = 0
    for match in matches:
        yield range(i, match[0]), range(j, match[1]), match
        i, j = match[0] + 1, match[1] + 1
    yield range(i, left), range(j, right), None


def unique_anchors(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Match]:
    """The longest increasing run among the tokens that each side has exactly once."""
    left_counts, right_counts = Counter(left), Counter(right)
    place = {token: j for j, token in enumerate(right) if right_counts[token] == 1 == left_counts[token]}
    candidates = [(i, place[token]) for i, token in enumerate(left) if token in place]
    tails: list[int] = []
    tail_owner: list[int] = []
    previous: list[int] = []
    for index, (_, j) in enumerate(candidates):
        length = bisect_left(tails, j)
        previous.append(tail_owner[length - 1] if length else -1)
        tails[length : length + 1], tail_owner[length : length + 1] = [j], [index]
    run = []
    index = tail_owner[-1] if tail_owner else -1
    while index >= 0:
        run.append(candidates[index])
        index = previous[index]
    return run[::-1]


def _align_gap(
    left: Sequence[Hashable], right: Sequence[Hashable], left_gap: range, right_gap: range
) -> list[Match]:
    left_counts, right_counts = Counter(left[i] for i in left_gap), Counter(right[j] for j in right_gap)
    left_places = [i for i in left_gap if left[i] in right_counts]
    right_places = [j for j in right_gap if right[j] in left_counts]
    a, b = [left[i] for i in left_places], [right[j] for j in right_places]
    # Where either side could be passed over, pass over the token that its side has too many of.
    excess = {token: left_counts[token] / right_counts[token] for token in set(a)}
    matches: list[Match] = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            matches.append((i, j))
            i, j = i + 1, j + 1
            continue
        # One long insertion would outrun the windows.
        if len(matches) == i == j and (rest := min(len(a), len(b)) - i) > WINDOW and a[-rest:] == b[-rest:]:
            matches += [(len(a) - n, len(b) - n) for n in range(rest, 0, -1)]
            break
        # Windows in proportion to what is left: slack on one side would let a whole layer be skipped.
        share = min(1.0, WINDOW / max(len(a) - i, len(b) - j))
        height, width = (max(2, round(share * rest)) for rest in (len(a) - i, len(b) - j))
        found = _common_subsequence(a[i : i + height], b[j : j + width], excess)
        if share < 1:  # the far half of a window has not seen what follows it
            found = [(x, y) for x, y in found if 2 * x < height and 2 * y < width]
        matches += [(i + x, j + y) for x, y in found]
        if share == 1:
            break
        x, y = found[-1] if found else (0, 0)
        i, j = (
            (i + x + 1, j + y + 1) if 8 * x > height or 8 * y > width else (i + height // 2, j + width // 2)
        )
    return [(left_places[x], right_places[y]) for x, y in matches]


def _common_subsequence(a: list[Hashable], b: list[Hashable], excess: dict[Hashable, float]) -> list[Match]:
    """A longest common subsequence that matches as early as it can, by Hyyrö's bit-vector recurrence."""
    masks: dict[Hashable, int] = {}
    for bit, token in enumerate(reversed(b)):
        masks[token] = masks.get(token, 0) | 1 << bit
    ones = (1 << len(b)) - 1
    rows = [ones]  # a zero at bit k of rows[n]: b's k-th token from the end lengthens the match with a[-n:]
    for token in reversed(a):
        row = rows[-1]
        hits = row & masks.get(token, 0)
        rows.append(((row + hits) | (row - hits)) & ones)

    def length(i: int, j: int) -> int:
        return (~rows[len(a) - i] & (ones >> j)).bit_count()

    matches = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            matches.append((i, j))
            i, j = i + 1, j + 1
        elif (length(i + 1, j), excess[a[i]]) >= (length(i, j + 1), 1 / excess[b[j]]):
            i += 1
        else:
            j += 1
    return matches
