"""How the node reaches its weights, whether they are in block RAM or behind a DRAM's controller."""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from trinet.wire import v2

WORD_BITS = 8 * v2.WORD_BYTES
REGISTER_PORT = wiring.Signature(
    {
        "write": Out(1),  # high for one clock
        "register": Out(4),  # a `Register` of version 3
        "value": Out(16),  # for that register
    }
)


def memory_port(burst_words: int) -> wiring.Signature:
    """As LiteDRAM's native port, which waits for nothing: the data of a write must be there, and a read has room."""
    # Block RAM gets one bit more than it needs, so that a read that runs off the end never wraps.
    command = data.StructLayout({"write": 1, "address": 20 if burst_words == 1 else 25})
    return wiring.Signature(
        {
            "command": Out(stream.Signature(command)),  # for one burst, by its number
            "write_data": Out(WORD_BITS * burst_words),  # of the oldest write that is not done
            "written": In(1),  # it has been taken
            "read_data": In(WORD_BITS * burst_words),  # of the oldest read that is not done
            "read": In(1),  # it has come
        }
    )


def dram_port(burst_words: int) -> wiring.Signature:
    return wiring.Signature(
        {
            "memory": Out(memory_port(burst_words)),  # the weights
            "registers": Out(REGISTER_PORT),  # the controller's
            "is_model": In(1),  # the memory needs no bring-up, so it starts open
        }
    )
