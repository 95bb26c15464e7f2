import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from probe_tui.parsers.model.digests import digest, order_of


def test_all_nans_and_both_zeros_are_equal():
    nan, other_nan, zero, other_zero, one = digest(slice(None), np.array([np.nan, -np.nan, 0.0, -0.0, 1.0]))
    assert nan == other_nan != zero == other_zero != one


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1)))
def test_the_order_is_that_of_a_stable_sort_also_where_only_low_bits_differ(numbers):
    expected = sorted(range(len(numbers)), key=numbers.__getitem__)
    assert order_of(np.array(numbers, np.uint64)).tolist() == expected
