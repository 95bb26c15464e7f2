import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe_tui.core.match.sequence import WINDOW, align

LAYER = ["norm", "linear", "matmul", "softmax", "matmul", "linear", "add", "cast", "gelu", "linear", "add"]
tokens = st.lists(st.integers(0, 8), max_size=40)


@given(tokens, tokens)
def test_matches_increase_and_join_equal_tokens(left, right):
    matches = align(left, right)
    assert all(left[i] == right[j] for i, j in matches)
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(matches))
    assert bool(matches) == bool(set(left) & set(right))


@given(tokens, st.integers(0, 40))
def test_a_prefix_pairs_with_the_start(left, length):
    assert align(left, left[:length]) == [(i, i) for i in range(len(left[:length]))]


@pytest.mark.parametrize("layers", [3, 1000])
@pytest.mark.parametrize("swapped", [False, True])
def test_repeated_layers_pair_exactly_through_many_inserted_casts(layers, swapped):
    plain, with_casts, truth = LAYER * layers, [], []
    chance = random.Random(0)
    for place, token in enumerate(plain):
        if chance.random() < 0.3:
            with_casts.append("cast")
        if token != "cast":
            truth.append((place, len(with_casts)))
        with_casts.append(token)
    matches = [(i, j) for j, i in align(with_casts, plain)] if swapped else align(plain, with_casts)
    assert [(i, j) for i, j in matches if plain[i] != "cast"] == truth


@pytest.mark.parametrize("inserted", [["log"], ["add", "cast"]])
def test_an_insertion_longer_than_the_window_is_passed_over(inserted):
    half, insertion = LAYER * 300, inserted * (2 * WINDOW)
    matches = dict(align(half + half, half + insertion + half))
    places = [i for i, token in enumerate(half + half) if token not in inserted]
    assert [matches.get(i) for i in places] == [i + len(insertion) * (i >= len(half)) for i in places]
