"""The sizes of our own full node. A host assumes none of them: it asks with INFO."""

WEIGHT_WORDS = 159 * 2048
VECTOR_WORDS = 1024
REQUEST_BUFFER = 3584
