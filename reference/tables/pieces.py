"""A table's layout. It has a row for each sign of x, of pieces in ascending order of |x|.

In a piece, the value is an exact lead plus a remainder, which the piece's kind describes. It is a
function of the distance d from |x| to an anchor: zero, or else a root, a pole or a kink.
"""

import numpy as np
from numpy.typing import NDArray

TERMS = 22
BOUND = 2.0**-74
"""Relative error of a fitted remainder. A fit is taken when its last two Chebyshev terms are below
a quarter of this; the terms left out, and double-double evaluation, add far less."""
NEGLIGIBLE_BITS = 400
"""A remainder this far below its lead is kept as a sign. It is less than the ratio of any two
float32 values, so only float64 sums ever need more."""

FITTED = 0  # the remainder is d^power 2^exponent P(t), with t linear in d
LOGARITHMIC = 1  # it is sign 2^P(t), with t linear in log2 d: for powers, and for steep tails
EXACT = 2  # there is none
NEGLIGIBLE = 3  # only its sign matters. With no lead, P gives the condition number.
OVERFLOWING = 4  # it is finite, but too large for any format even in a product
SPECIAL = 5  # the value is `sign` itself: a zero, an infinity or a NaN
UNFITTED = 6  # mpmath must work it out

PIECE = np.dtype(
    [
        ("start", "f8"),  # least |x| of the piece; NaN pads the shorter row
        ("kind", "i8"),
        ("lead", "f8", 3),  # a polynomial in |x|, before the division
        ("divisor", "f8"),  # odd; 0 if there is no lead
        ("anchor", "f8", 3),  # as a sum
        ("centre", "f8"),  # t = (d - centre) stretch runs over [-1, 1], or the same of log2 d
        ("stretch", "f8"),
        ("power", "i8"),
        ("exponent", "i8"),
        ("sign", "f8"),
        ("high", "f8", TERMS),  # coefficients of P, as double-doubles
        ("low", "f8", TERMS),
    ]
)
Table = NDArray[np.void]
