import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from tiny_models import Tiny
from trinet import Matrix, load_model
from trinet.core.errors import CheckError, InputError, LinkError
from trinet.core.hashing import json_sha256
from trinet.core.numeric_contract import CONTRACT
from trinet.core.task import Task
from trinet.core.threads import map_in_order
from trinet.engine.cpu import CpuEngine
from trinet.engine.matmul import FLOAT32, FLOAT64, INT64
from trinet.inference.batch import Batch, through_head
from trinet.inference.cache import Cache
from trinet.inference.conformance import ProbedEngine, conformance_vectors
from trinet.inference.decoder import Decoder
from trinet.inference.generation import Generation
from trinet.inference.prompt import prompt_activations
from trinet.inference.router import margins, recent_margins
from trinet.inference.sampler import Sampler
from trinet.inference.scoring import Scoring, surprise
from trinet.inference.tables import tables
from trinet.model.load import bundled_path
from trinet.model.network import Router

PROMPT = "def fib(n):"
# These change only with the contract's version.
CONFORMANCE_SHA256 = "cb41d36b7262f420149557da2c20d1edcc8e34aba933e30a95ecafb537802b85"
TABLES_SHA256 = "7f1a93952ea36245b089d01312eba5d0a821e7859cf0c16e1e06d74820010ed3"
CONTRACT_SHA256 = "26a4572fa43dc16b7809d3dc884a90a063cab1cb6c13ba66bc7fa3ddcb33f7c1"
WEIGHTS_SHA256 = "c8318490f581c12ff4eceeea9b164fc63106ebbdd1bbaf541cca4102d057a548"


def generated(model, engine=None, tokens=16, **options):
    generation = Generation(model, PROMPT, tokens, **options)
    assert "".join(generation.stream(engine or CpuEngine())) == generation.text
    return generation


class Watched(CpuEngine):
    def __init__(self, change=lambda product: product):
        super().__init__()
        self.calls, self.change = [], change

    def multiply(self, matrices, vectors):
        self.calls.append((matrices, vectors))
        return [self.change(product) for product in super().multiply(matrices, vectors)]


@pytest.fixture(scope="module", params=[{"ternary": False}, {"architecture": "bitnet"}], ids=["planes", "bitnet"])
def tiny(request, tmp_path_factory):
    return load_model(Tiny(**request.param).write_folder(tmp_path_factory.mktemp("tiny")))


def test_the_commitments_are_pinned(bundled):
    assert (tables().sha256, CONTRACT.sha256, bundled.weights_sha256) == (
        TABLES_SHA256,
        CONTRACT_SHA256,
        WEIGHTS_SHA256,
    )


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("matmul", [None, INT64, FLOAT32, FLOAT64], ids=lambda matmul: matmul and matmul.name)
def test_every_matmul_gives_the_conformance_hash(bundled, matmul, threads):
    with threadpool_limits(threads):
        assert generated(bundled, CpuEngine(matmul)).logits_sha256 == CONFORMANCE_SHA256


def test_one_batch_gives_the_conformance_hash_too(bundled):
    generation, decoder = generated(bundled), Decoder(bundled.network, CpuEngine())
    hidden = decoder.advance(generation.prompt_tokens + generation.tokens[:-1])
    assert hashlib.sha256(decoder.logits(hidden[-16:]).tobytes()).hexdigest() == CONFORMANCE_SHA256


@settings(max_examples=8)
@given(st.lists(st.integers(1, 70), min_size=2, max_size=5))
@threadpool_limits.wrap(1)
def test_how_a_sequence_is_cut_changes_no_bit(tiny, sizes):
    tokens = np.random.default_rng(0).integers(0, 320, sum(sizes))
    whole, cut = Decoder(tiny.network, CpuEngine()), Decoder(tiny.network, CpuEngine(FLOAT64))
    pieces = [cut.logits(cut.advance(piece.tolist())) for piece in np.split(tokens, np.cumsum(sizes)[:-1])]
    assert np.array_equal(np.concatenate(pieces), whole.logits(whole.advance(tokens.tolist())))


def test_bits_per_byte_match_float32(bundled):
    score = Scoring(bundled, bundled_path().with_name("sample.txt").read_text()).run(CpuEngine())
    assert score.bits_per_byte == pytest.approx(2.4514, rel=0.003)
    assert score.perplexity == pytest.approx(2**score.bits_per_byte)


def test_scoring_passes_a_failure_on(bundled):
    with pytest.raises(CheckError):
        Scoring(bundled, "import os, sys\n" * 9, 20).run(Watched(lambda product: product + 1))


def test_a_surprise_is_right_for_the_widest_logits():
    logits = np.array([2**31 - 1, 2**31 - 1 - 2**16, -(2**31)], np.int32)
    due = np.logaddexp(0, -1)
    assert [surprise(logits, token) for token in range(3)] == pytest.approx([due, due + 1, due + 2**16])


def test_the_prompt_is_one_batch_and_each_token_one_vector(bundled):
    engine = Watched()
    probes = generated(bundled, engine, tokens=3).conformance_probes
    work = [(matrices, len(vectors)) for matrices, vectors in engine.calls if np.abs(vectors).max() <= 127]
    assert len(engine.calls) == len(work) + probes
    assert [batch for _, batch in work] == [12] * 24 + [1] * 48
    assert [matrix for matrices, _ in work for matrix in matrices] == bundled.matrices * 3


def test_a_stop_token_ends_the_text_and_is_left_out(bundled):
    free = generated(bundled)
    stopped = generated(replace(bundled, stop_tokens=(free.tokens[-1],)))
    assert stopped.tokens == free.tokens[: free.tokens.index(free.tokens[-1])]
    assert (free.ended_by, stopped.ended_by) == ("length", "stop token")


def test_the_statement_is_bound_to_a_fresh_challenge(bundled):
    first, second = (generated(bundled, tokens=1, seed=0).commitments() for _ in range(2))
    assert {key for key in first if first[key] != second[key]} == {"challenge", "statement_sha256"}
    assert first.pop("statement_sha256") == json_sha256(first)


def test_a_challenge_is_used_once(bundled):
    with pytest.raises(RuntimeError, match="run already"):
        list(generated(bundled, tokens=1).stream(CpuEngine()))


def test_a_seed_or_else_the_challenge_decides_the_sampled_text(bundled):
    def text(**options):
        return generated(bundled, temperature=1.5, **options).text

    assert text(seed=1) == "\n    for readint" != text(seed=2)
    assert text(challenge=b"a") == text(challenge=b"a") != text(challenge=b"b")


@pytest.mark.parametrize("temperature", [0.5, 2])
def test_samples_follow_the_softmax(temperature):
    logits, sampler = np.array([1.0, -300, 0, 2.5, 1]), Sampler(temperature, seed=7)
    counts = np.bincount([sampler.choose((logits * 2**16).astype("i4"), step) for step in range(4000)], minlength=5)
    weights = np.exp(logits / temperature)
    assert counts / 4000 == pytest.approx(weights / weights.sum(), abs=0.02)
    assert counts[1] == 0


def test_conformance_vectors_reach_the_largest_possible_sums(tiny):
    matrix = tiny.matrices[-1]
    sums = conformance_vectors(matrix, b"", range(3)).astype(np.int64) @ matrix.weights.T
    assert sums.max() == -sums.min() == 364 * np.abs(matrix.weights).sum(axis=1).max()


def test_a_narrow_accumulator_that_real_work_would_not_show_is_caught_before_any_token(bundled):
    def wrap_at_18_bits(product):
        return (product + 2**17) % 2**18 - 2**17

    narrow, honest = Decoder(bundled.network, Watched(wrap_at_18_bits)), Decoder(bundled.network, CpuEngine())
    generation, engine = Generation(bundled, PROMPT), Watched(wrap_at_18_bits)
    assert np.array_equal(narrow.advance(generation.prompt_tokens), honest.advance(generation.prompt_tokens))
    with pytest.raises(CheckError, match=r"conformance vector failed at 0\.down row"):
        next(generation.stream(engine))
    assert (generation.tokens, generation.task.tally.rejected) == ([], {"conformance": 1})


def test_probes_come_first_and_then_when_the_challenge_says(bundled):
    def moments(challenge):
        watched = Watched()
        probed = ProbedEngine(watched, challenge, Task())
        for _ in range(1500):
            probed.multiply(bundled.matrices[1:2], np.zeros((1, 320), np.int16))
        return [index for index, (_, vectors) in enumerate(watched.calls) if vectors.any()]

    first, second = moments(b"a"), moments(b"b")
    assert first[0] == second[0] == 0
    assert 2 < len(first) < 16
    assert first == moments(b"a") != second


def test_a_prompts_activations_are_what_the_pass_sends(bundled):
    engine = Watched()
    Decoder(bundled.network, engine).advance([0, 100, 101])
    activations = prompt_activations(bundled, [0, 100, 101])
    assert list(activations) == bundled.matrices
    assert all(np.array_equal(activations[matrix], sent) for matrices, sent in engine.calls for matrix in matrices)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda model: Generation(model, "a", 0), "0 tokens asked for"),
        (lambda model: Generation(replace(model, context=8), "abc", 6), "holds 1 to 5"),
        (lambda model: Generation(replace(model, context=8), "a" * 8), "prompt is 9 tokens"),
        (lambda model: Generation(model, "a" * 2**21), "prompt is longer"),
        (lambda model: Generation(model, "\udcff"), "not UTF-8"),
        (lambda model: Generation(model, "a", temperature=-1), "temperature"),
        (lambda model: Generation(model, "a", temperature=float("nan")), "temperature"),
        (lambda model: Generation(model, "a", seed=-1), "seed"),
        (lambda model: Generation(replace(model, start_token=256), "a"), "token 256 is outside"),
        (lambda model: Scoring(replace(model, start_token=-1), "a"), "token -1 is outside"),
        (lambda model: Scoring(model, ""), "no text"),
        (lambda model: Scoring(model, "a", 2**17 + 1), "takes 1 to 131,072"),
    ],
)
def test_bad_input_is_refused_before_an_engine_is_needed(bundled, make, cause):
    with pytest.raises(InputError, match=cause):
        make(bundled)


@pytest.mark.parametrize("error", [LinkError("broken"), KeyboardInterrupt()])
def test_a_pass_that_failed_halfway_can_be_made_again(bundled, error):
    class FailsOnce(CpuEngine):
        calls = 0

        def multiply(self, matrices, vectors):
            self.calls += 1
            if self.calls == 24 + 14:
                raise error
            return super().multiply(matrices, vectors)

    clean, troubled = Decoder(bundled.network, CpuEngine()), Decoder(bundled.network, FailsOnce())
    for decoder in clean, troubled:
        decoder.advance([0, 100])
    with pytest.raises(type(error)):
        troubled.advance([101, 102])
    assert troubled.position == 2
    assert np.array_equal(troubled.advance([101, 102]), clean.advance([101, 102]))


def test_sequences_that_share_a_pass_get_the_bits_that_they_would_alone(bundled):
    decoder, texts = Decoder(bundled.network, CpuEngine()), [[0, 5, 9, 100], [0, 7], [0, 1, 2]]
    caches = [Cache(bundled.shape) for _ in texts]
    decoder.advance_together([(caches[0], texts[0][:3])])
    together = decoder.advance_together(
        [(cache, text[cache.length :]) for cache, text in zip(caches, texts, strict=True)]
    )
    for text, hidden in zip(texts, together, strict=True):
        assert np.array_equal(hidden, decoder.fresh().advance(text)[-len(hidden) :])


def test_generations_that_overlap_leave_blas_as_it_was(bundled):
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def work(entered, awaited):
        def wait(_):
            entered.set()
            assert awaited.wait(30)

        list(map_in_order(wait, range(2)))
        first_out.set()

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        first = pool.submit(work, first_in, second_in)
        assert first_in.wait(30)
        pool.submit(work, second_in, first_out).result()
        first.result()
        assert {library["num_threads"] for library in threadpool_info()} == {2}


def test_the_samplers_limits_and_its_widest_gap():
    coldest, logits = Sampler(0.001, 2**256 - 1, top_k=1 << 20), np.array([-(2**31) + 1, 2**31 - 1, -(2**30), 0], "<i4")
    assert np.flatnonzero(coldest.candidates(logits)[1]).tolist() == [1]
    with pytest.raises(InputError, match="seed"):
        Sampler(1, 2**256)


@pytest.mark.parametrize("outside", ["escalate", "abstain"])
@pytest.mark.parametrize("shared", range(2, 9))
def test_a_cache_from_either_side_of_the_envelope_changes_no_bit(bundled, outside, shared):
    low = replace(bundled.network, frequencies=bundled.network.frequencies // 2)
    model = replace(bundled, router=Router(low, 0, 6, outside))
    texts = [Generation(model, prompt, 3) for prompt in ("abcdefghij", *["abcdefghij"[:shared]] * 2)]
    for text, after in zip(texts, (None, texts[0], None), strict=True):
        list(text.stream(CpuEngine(), after))
    assert len({(text.logits_sha256, text.ended_by, text.left_envelope_at) for text in texts[1:]}) == 1


def test_a_cache_that_left_the_envelope_at_the_first_token_that_differs_is_not_used(bundled):
    def text_of(prompt, after=None):
        list((text := Generation(model, prompt, 1)).stream(CpuEngine(), after))
        return text

    low = replace(bundled.network, frequencies=bundled.network.frequencies // 2)
    decoder = Decoder(low, CpuEngine())
    recent = recent_margins(margins(decoder.logits(decoder.advance(Generation(bundled, "impo#").prompt_tokens))))
    model = replace(bundled, router=Router(low, int(recent[-1]) + 1, 99, "escalate"))
    earlier, alone = text_of("impo#"), text_of("impor")
    assert (earlier.left_envelope_at, alone.left_envelope_at) == (len(alone.prompt_tokens) - 1, None)
    assert text_of("impor", earlier).logits_sha256 == alone.logits_sha256


def test_a_text_tells_its_task_which_nodes_serve_it(bundled):
    met, text = [], Generation(bundled, "a", 1)
    (engine := CpuEngine()).enrol = met.append
    list(text.stream(engine))
    assert met == [text.task]


def test_the_cpus_own_pass_is_probed_too(bundled):
    list((text := Generation(bundled, "a", 1)).stream(CpuEngine()))
    assert text.conformance_probes >= len({matrix.columns for matrix in bundled.matrices})


def test_a_zero_weight_gets_the_positive_activation():
    assert conformance_vectors(Matrix(0, "wq", np.array([[0, -1, 1]])), b"", [0]).tolist() == [[364, -364, 364]]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_logit_that_31_bits_would_wrap_is_refused(bundled, monkeypatch, sign):
    def logits_with(peak):
        monkeypatch.setattr(Batch, "run", lambda batch, *_: np.copyto(batch.sums, np.eye(1, 256, dtype=int) * peak))
        return through_head(bundled.network, np.zeros((1, 320), np.int64))

    assert logits_with(sign * (2**31 - 1))[0, 0] == sign * (2**31 - 1)
    with pytest.raises(InputError, match="a logit to 32 bits"):
        logits_with(sign * 2**31)


def test_probes_check_other_rows_than_the_heaviest(bundled):
    matrix = bundled.matrices[0]
    others = np.arange(matrix.rows) != matrix.packed.heaviest_row
    with pytest.raises(CheckError, match="conformance vector failed"):
        probed = ProbedEngine(Watched(lambda product: product + (others if product.shape[1] > 1 else 0)), b"a", Task())
        probed.multiply([matrix], np.zeros((1, matrix.columns), np.int16))


def test_a_node_that_sums_only_chunks_is_probed_with_one_row(bundled):
    (engine := Watched()).sums_rows = False
    ProbedEngine(engine, b"a", Task()).multiply(bundled.matrices[:1], np.zeros((1, 320), np.int16))
    assert [[matrix.rows for matrix in matrices] for matrices, _ in engine.calls] == [[1], [320]]
