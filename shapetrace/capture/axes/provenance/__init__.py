"""Where each int in the model's Python came from.

The model computes with its own plain ints. Beside it, this package works each statement out again on
*shadows*, in which an int is an expression over named sizes, and keeps those that have the real value.

    B, L, C = x.shape       # (2, 6, 4)     shadows: B, L, C
    half = L // 2           # 3             shadow:  L//2

Nothing is ever written to the model's frames or objects, and none of its code is run.
"""
