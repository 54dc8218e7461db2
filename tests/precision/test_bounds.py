import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import integrate, stats

from precision_support import CONTRACT
from trinet.certificate.profile import Profile, chance_of
from trinet.compiler.contract.bounds import documents_needed, upper_bound
from trinet.compiler.contract.clauses import fewest_documents, least_gain, risk_of_each, top_clauses
from trinet.compiler.contract.evidence import Result, Sample
from trinet.compiler.contract.terms import Contract
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate.metrics import ANSWERS, added_kl, by_document, judge
from trinet.compiler.evaluate.readings import TOKEN, Reading
from trinet.compiler.evaluate.routing import judge_route
from trinet.compiler.evaluate.worst_input import find_worst_input
from trinet.model.formats.compiled import Route

RISK, TRIALS = 0.05, 1000


def reading(document, name="words", length=50, first=0, long=False, **columns):
    tokens = np.zeros(length, TOKEN)
    for column, values in columns.items():
        tokens[column] = values
    return Reading(Piece(name, str(document), (0,) * 51, first, long), tokens, "")


def contract(**changes):
    return msgspec.convert(CONTRACT | changes, Contract)


def misses(samples, truth, ceiling):
    return np.mean([upper_bound(sample, ceiling, RISK) < truth for sample in samples])


@pytest.mark.parametrize("documents", [32, 600])
@pytest.mark.parametrize("concentration", [200, 50, 10, 2, 1e-3])
def test_a_shares_bound_misses_no_more_than_its_risk_however_failures_cluster(concentration, documents):
    random = np.random.default_rng(0)
    rates = random.beta(0.01 * concentration, 0.99 * concentration, (TRIALS, documents))
    rate = misses(random.binomial(256, rates) / 256, 0.01, 1)
    assert rate <= RISK
    print(f"spread {rates.std():.1%}, {documents} documents: misses {rate:.1%}")


@pytest.mark.parametrize("documents", [32, 600])
@pytest.mark.parametrize(
    "tail", [stats.lognorm(2, scale=0.002), stats.pareto(1.2, scale=0.002)], ids=["lognormal", "Pareto"]
)
def test_a_means_bound_misses_no_more_than_its_risk_under_a_heavy_tail(tail, documents):
    samples, capped_mean = (
        tail.rvs((TRIALS, documents), random_state=0),
        integrate.quad(tail.sf, 0, 0.2, points=[0.002])[0],
    )
    rate = misses(samples, capped_mean, 0.2)
    assert rate <= RISK
    print(f"{tail.dist.name}, {documents} documents: misses {rate:.1%}")
    student = stats.ttest_1samp(samples[:, :32].clip(max=0.2), 0, axis=1, alternative="less").confidence_interval(
        1 - RISK
    )
    assert np.mean(student.high < capped_mean) > 2 * RISK


@pytest.mark.parametrize("documents", [1, 10, 300, 5000])
@pytest.mark.parametrize("failing", [0, 0.02, 0.3])
def test_where_a_document_fails_wholly_or_not_at_all_its_margin_is_about_twice_the_exact_bound(documents, failing):
    failures = int(failing * documents)
    exact = stats.binomtest(failures, documents, alternative="less").proportion_ci(1 - RISK).high
    bound = upper_bound(np.arange(documents) < failures, 1, RISK)
    assert exact <= bound <= exact + (exact - failures / documents) * 1.25


@given(st.lists(st.floats(-1, 2), min_size=1, max_size=30), st.floats(0.01, 0.99))
def test_the_documents_that_are_said_to_be_needed_are_just_enough(losses, limit):
    if count := documents_needed(losses, 1, RISK, limit):
        assert upper_bound(losses, 1, RISK, count) <= limit + 1e-9
        assert count == 1 or upper_bound(losses, 1, RISK, count - 1) > limit - 1e-9
    else:
        assert np.minimum(losses, 1).mean() > limit - 0.02


def test_no_number_of_documents_shows_a_limit_of_zero_and_none_shows_nothing():
    assert (documents_needed([0], 1, RISK, 0), documents_needed([0], 0, RISK, 0)) == (None, None)
    assert (upper_bound([], 1, RISK), documents_needed([], 1, RISK, 0.5), documents_needed([1], 1, RISK, 1)) == (
        1,
        None,
        1,
    )


def test_the_cap_hides_no_loss_that_the_sample_shows():
    result = top_clauses(contract())[0].judge(Sample(losses=[50] + [0] * 999, long=0), None)
    assert (result.ceiling, result.bound, result.refuted) == (0.2, 0.05, True)


def test_a_loss_that_only_long_pieces_show_is_not_outvoted():
    (result,) = judge(contract(), [reading(n, long=n % 8 == 0, kl=0.03 * (n % 8 == 0)) for n in range(400)])
    assert (result.allows(result.bound), result.long_estimate, result.refuted) == (True, pytest.approx(0.03), True)


def clause_for(metric, **limit):
    return top_clauses(contract(protect={metric: limit}))[0]


def test_a_share_has_no_cap_and_a_sample_with_no_long_piece_no_estimate_for_them():
    share = clause_for("top1_agreement", min=0.99)
    result = share.judge(Sample(losses=[0.5] * 20 + [0] * 80, long=0), None)
    assert (result.ceiling, result.long_estimate) == (None, None)
    assert result.bound == 1 - upper_bound(result.sample.losses, 1, share.risk)
    assert not share.judge(Sample(losses=[], long=0), None).passed


def test_only_a_shift_counts_in_either_direction():
    shift, ratio = clause_for("calibration_shift", max=0.02), clause_for("perplexity_ratio", max=1.02)
    assert (shift.mean([-0.5]), ratio.mean([-0.5]), ratio.bound([-0.1] * 999) < 0) == (0.5, -0.5, True)
    for losses in [0.01], [-0.01]:
        count = shift.documents_needed(losses)
        assert shift.bound(losses, count) <= 0.02 < shift.bound(losses, count - 1)
    assert shift.documents_needed([0.03]) is None


def test_the_fewest_documents_are_those_of_the_hardest_clause():
    both = contract(protect={"mean_kl": {"max": 0.02}, "top1_agreement": {"min": 0.999}})
    easy, hard = (clause.documents_needed() for clause in top_clauses(both))
    assert fewest_documents(both, "words") == hard > easy


@pytest.mark.parametrize(("limits", "ceiling"), [((0.01, 0.05), 0.1), ((0, 0.05), 0.5), ((0, 0), 0.2)])
def test_a_levels_gain_is_capped_by_the_tightest_limit_on_kl(limits, ceiling):
    domain = {f"s{at}": {"files": ["a"], "protect": {"mean_kl": {"max": most}}} for at, most in enumerate(limits)}
    terms, added = contract(domain=domain, protect={"tail_kl": {"above": 1, "max": 0.001}}), [-0.01] * 50
    assert least_gain(terms, added) == -upper_bound(added, ceiling, risk_of_each(terms))


def test_a_bound_that_holds_does_not_pass_a_clause_that_is_refuted():
    figures = {"metric": "m", "estimate": 0, "limit": 1}
    assert not Result(**figures, bound=1, long_estimate=2).passed
    assert Result(**figures, bound=2).refuted


def test_a_levels_gain_is_on_the_documents_that_both_levels_read_and_on_no_answer():
    low = [reading(0, kl=0.5), reading(1, kl=0.5), reading(2, ANSWERS, kl=0.5)]
    assert added_kl(low, [reading(1, kl=0.25), reading(2, ANSWERS)]) == [-0.25]


def test_a_document_on_which_nothing_was_answered_does_not_count():
    losses = [(reading(0).piece, np.array([])), (reading(1).piece, np.array([0.5]))]
    assert by_document(losses).losses == [0.5]


def test_the_risk_is_shared_among_metrics_slices_systems_and_levels():
    domain = {name: {"files": ["a"]} for name in "abc"}
    protect = {"mean_kl": {"max": 1}, "top1_agreement": {"min": 0.5}}
    assert risk_of_each(contract(domain=domain, protect=protect)) == pytest.approx(0.05 / (2 * 3 * 2 + 2))
    assert risk_of_each(contract(confidence=0.99, escalation={"levels": 1})) == pytest.approx(0.01)


def test_pieces_of_one_document_are_one_sample():
    once = [reading(number, kl=number / 100) for number in range(8)]
    (alone,), (repeated,) = judge(contract(), once), judge(contract(), once * 5)
    assert (repeated.documents, repeated.bound) == (8, pytest.approx(alone.bound))


@pytest.mark.parametrize(
    ("metric", "limit", "column", "good", "bad"),
    [
        ("mean_kl", {"max": 0.02}, "kl", 0.019, 0.021),
        ("tail_kl", {"above": 1, "max": 0.05}, "kl", 1.0, np.arange(50) // 47 * 1.01),
        ("top1_agreement", {"min": 0.9}, "disagrees", np.arange(50) < 2, np.arange(50) < 6),
        ("perplexity_ratio", {"max": 1.1}, "added_surprise", 0.09, 0.098),
        ("calibration_shift", {"max": 0.02}, "added_overconfidence", -0.019, 0.021),
        ("calibration_shift", {"max": 0.02}, "added_overconfidence", 0.019, -0.021),
    ],
)
def test_each_metric_passes_just_inside_its_limit_and_fails_outside(metric, limit, column, good, bad):
    for values, passes in ((good, True), (bad, False)):
        (result,) = judge(contract(protect={metric: limit}), [reading(n, **{column: values}) for n in range(3000)])
        assert result.passed is passes


def test_a_bound_at_its_limit_passes():
    assert all(Result(metric="m", estimate=1, bound=1, limit=1, at_least=side).passed for side in (False, True))


def test_a_good_estimate_with_a_wide_bound_fails():
    (result,) = judge(contract(), [reading(number, kl=0.038 * (number % 2)) for number in range(20)])
    assert result.allows(result.estimate)
    assert (result.passed, result.refuted) == (False, False)


def test_an_answer_changes_by_one_token_or_by_going_unanswered():
    def changed(**options):
        return judge(contract(), [reading(0, ANSWERS, first=45, **options)])[0].estimate

    assert [changed(wrong=np.arange(50) == at) for at in (44, 45, 49)] == [0, 1, 1]
    assert changed(length=49) == 1


def test_a_gain_must_be_beyond_chance():
    def gain(high):
        return least_gain(
            contract(), added_kl([reading(n, kl=0.1) for n in range(100)], [reading(n, kl=high(n)) for n in range(100)])
        )

    assert 0.04 < gain(lambda _: 0.04) < 0.06
    assert gain(lambda number: 0.19 * (number % 2)) < 0


def test_the_chance_of_strange_documents_is_beta_binomial():
    profile = Profile(documents=40, token_counts=[0] * 1024, least_surprise=0, most_surprise=1, most_rarity=1)
    assert chance_of([profile], 4, 12) == pytest.approx(stats.betabinom.sf(3, 12, 3, 38))


def test_the_worst_input_is_no_better_than_any_that_was_tried():
    seeds = [reading(0, kl=0.1), reading(1, length=4, kl=0.5)]
    assert find_worst_input(lambda pieces: [reading(0, kl=0.2)] * len(pieces), seeds, 9, 1).kl == 0.5


def test_the_share_of_answers_passes_by_its_bound():
    abstaining = contract(escalation={"outside": "abstain", "min_answered": 0.5})
    route = Route(level=0, margin=1, context=50, outside="abstain", default=True)
    low = [reading(number, margin=number % 2) for number in range(20)]
    answered = judge_route(abstaining, route, 0.7, low, low).results[-1]
    assert (answered.estimate, answered.passed) == (pytest.approx(0.51), False)
    assert risk_of_each(abstaining) == pytest.approx(0.05 / 5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shift_in_calibration_is_bounded_on_its_worse_side(sign):
    shifted = [reading(number, added_overconfidence=sign * 0.018) for number in range(300)]
    (result,) = judge(contract(protect={"calibration_shift": {"max": 0.02}}), shifted)
    assert (result.allows(result.estimate), result.passed) == (True, False)


@pytest.mark.parametrize(("required", "bound", "covered"), [(False, 0, True), (False, 2, False), (True, 2, True)])
def test_only_an_optional_slice_that_failed_is_not_covered(certified, required, bound, covered):
    clause = Result(metric="m", slice="words", required=required, estimate=0, bound=bound, limit=1)
    evidence = replace(certified[1].evidence, limits=[clause], longest_piece=None)
    certificate = replace(certified[1], evidence=evidence)
    assert ("words" in certificate.covered_slices) == covered
    assert certificate.covered_tokens == certificate.contract.system.context
