"""The tables through which Python tells the kernels what to do. A field that names an array holds its address."""

from enum import IntEnum

from trinet.core.jit import record


class Then(IntEnum):
    """What follows a step's product."""

    NOTHING = 0
    ATTEND = 1
    GATE = 2
    ADD = 3


class Phase(IntEnum):
    ROUND = 0
    MULTIPLY = 1
    FINISH = 2
    ATTEND = 3


PHASES = len(Phase)
STEP = record("layer norm sub_norm limit rotation columns matrices count then window")
"""One input, and the `count` matrices that read it: with a `norm` the hidden state, and otherwise the last mix."""
MATRIX = record("tiles bits rows place multipliers exponent bias head_norm")
"""`place` is where its results go in a token's sums."""
TOKEN = record("position codes steps room step exponent carried")
"""Its sequence's cache, which has room for so many positions, and then the scale of its latest codes."""
JOB = record(
    "steps tokens count hidden mixed codes bytes sums width widest sums_width "
    "heads kv_heads head_size padded_head feed_forward inverse_root frequencies exp sigmoid cosine needed_bits"
)
"""`count` tokens on their way through the steps. Each has a row of `hidden`, `mixed`, `codes` and `sums`.

`bytes`, which may be 0, has the codes again as int8.
"""
