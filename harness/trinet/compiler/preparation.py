"""Turns a float model into an encoder that can round it to any allocation of planes."""

from collections.abc import Sequence

from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.evaluator import Evaluator
from trinet.compiler.progress import Progress, silently
from trinet.compiler.quantise.encoder import Encoder
from trinet.compiler.quantise.sensitivity import measure_curvature
from trinet.compiler.reference.float_pass import Reference
from trinet.compiler.reference.symmetry import canonical
from trinet.core.errors import CheckError
from trinet.model.network import Network

CANONICAL_TOLERANCE = 1e-5
"""Mean KL. Float32's own rounding gives about a hundredth of this."""


def prepare(
    reference: Reference, template: Network, calibration: Sequence[Piece], progress: Progress = silently
) -> tuple[Encoder, float]:
    """Canonicalises, measures and transforms. Also gives the mean KL that canonicalising cost."""
    with progress("canonicalise", "pieces") as step:
        model, plain = canonical(reference), Evaluator(reference)
        moved = max(float(reading.judged["kl"].mean()) for reading in plain.read(model, calibration[:2], step))
        if moved > CANONICAL_TOLERANCE:
            raise CheckError(f"canonicalising changed the model, by a mean KL of {moved:.3g}")
    with progress("measure sensitivity", "tokens") as step:
        curvatures = measure_curvature(model, [piece.tokens[:-1] for piece in calibration], step)
    with progress("transform", "matrices") as step:
        return Encoder(model, curvatures, template, step), moved
