import numpy as np
import pytest
from scipy import stats

from precision_support import CONTRACT
from trinet.model.compiled import Route
from trinet.precision.bounds import Sample, mean_bound, share_bound
from trinet.precision.contract import Contract
from trinet.precision.corpus import Piece
from trinet.precision.drift import Profile, chance_of
from trinet.precision.evidence import Result
from trinet.precision.metrics import ANSWERS, judge, risk_of_each
from trinet.precision.readings import TOKEN, Reading
from trinet.precision.routing import judge_route
from trinet.precision.status import Status, earned
from trinet.precision.verification import least_gain
from trinet.precision.worst_input import find_worst_input


def reading(document, name="words", length=50, **columns):
    tokens = np.zeros(length, TOKEN)
    for column, values in columns.items():
        tokens[column] = values
    return Reading(Piece(name, str(document), (0,) * 51, first=45), tokens, "")


def contract(**changes):
    return Contract.model_validate(CONTRACT | changes)


def test_few_documents_get_students_bound():
    means = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(means, 0, alternative="less").confidence_interval(0.99).high
    assert mean_bound(Sample(40 * means, np.full(9, 40.0)), 0.01) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_upper_tail_widens_the_bound_and_a_lower_one_never_narrows_it(sign):
    means = sign * np.random.default_rng(0).lognormal(size=16)
    student = stats.ttest_1samp(means, 0, alternative="less").confidence_interval(0.99).high
    bound = mean_bound(Sample(means, np.ones(16)), 0.01)
    assert bound > 1.05 * student if sign > 0 else bound == pytest.approx(student)


@pytest.mark.parametrize("failures", [0, 3, 200])
def test_independent_tokens_get_clopper_and_pearsons_bound_with_one_failure_more(failures):
    sample = Sample((np.arange(200) < failures).astype(float), np.ones(200))
    more = int(failures > 0)
    expected = stats.binomtest(failures + more, 200 + more, alternative="less").proportion_ci(0.99).high
    assert share_bound(sample, 0.01) == pytest.approx(expected, rel=0.01)


def test_a_share_is_never_surer_than_its_tokens_and_documents_allow():
    independent = stats.binomtest(40, 400, alternative="less").proportion_ci(0.99).high
    assert share_bound(Sample(np.array([10, 10, 11, 9.0]), np.full(4, 100.0)), 0.01) > 1.2 * independent


def test_bounds_keep_their_risk_where_tokens_of_a_document_go_together():
    random, misses = np.random.default_rng(0), np.zeros(3)
    for _ in range(200):
        counts, rates = random.integers(50, 200, 24), random.beta(2, 18, 24)
        sample = Sample(random.binomial(counts, rates).astype(float), counts.astype(float))
        naive = stats.beta.ppf(0.95, sample.sums.sum() + 1, counts.sum() - sample.sums.sum())
        misses += np.array([mean_bound(sample, 0.05), share_bound(sample, 0.05), naive]) < 0.1
    assert misses[:2].max() <= 16 < 40 <= misses[2]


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
        (result,) = judge(contract(protect={metric: limit}), [reading(n, **{column: values}) for n in range(40)])
        assert result.passed is passes


def test_a_bound_at_its_limit_passes():
    assert all(Result(metric="m", estimate=1, bound=1, limit=1, at_least=side).passed for side in (False, True))


def test_a_good_estimate_with_a_wide_bound_fails():
    (result,) = judge(contract(), [reading(number, kl=0.038 * (number % 2)) for number in range(20)])
    assert result.allows(result.estimate)
    assert not result.passed


def test_an_answer_changes_by_one_token_or_by_going_unanswered():
    def changed(**options):
        return judge(contract(), [reading(0, ANSWERS, **options)])[0].estimate

    assert [changed(wrong=np.arange(50) == at) for at in (44, 45, 49)] == [0, 1, 1]
    assert changed(length=49) == 1


def test_a_gain_must_be_beyond_chance():
    low = [reading(number, kl=0.1) for number in range(20)]
    assert least_gain(contract(), low, [reading(number, kl=0.04) for number in range(20)]) == pytest.approx(0.06)
    assert least_gain(contract(), low, [reading(number, kl=0.19 * (number % 2)) for number in range(20)]) < 0


def test_the_chance_of_strange_documents_is_beta_binomial():
    profile = Profile(documents=40, token_counts=[0] * 1024, least_surprise=0, most_surprise=1, most_rarity=1)
    assert chance_of([profile], 4, 12) == pytest.approx(stats.betabinom.sf(3, 12, 3, 38))


def test_a_smaller_risk_than_the_usual_resamples_show_still_widens_the_bound():
    sample = Sample(np.random.default_rng(0).lognormal(size=40), np.ones(40))
    assert mean_bound(sample, 1e-5) > mean_bound(sample, 2e-4)


def test_one_long_document_among_short_ones_is_provisional(certified):
    short = [reading(number, length=2, kl=0.01 + number / 1000) for number in range(19)]
    for pieces, status in ((40, Status.PROVISIONAL), (0, Status.CERTIFIED)):
        results = judge(contract(protect={"mean_kl": {"max": 0.03}}), short + [reading(19, kl=0.001)] * pieces)
        level = certified[1].evidence.levels[-1].model_copy(update={"results": results})
        assert earned(certified[1].evidence.model_copy(update={"levels": [level]})).status == status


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


@pytest.mark.parametrize(("concentration", "documented"), [(200, 0.01), (50, 0.03), (10, 0.09), (2, 0.27)])
def test_how_often_a_shares_bound_misses_is_as_documented(concentration, documented):
    random = np.random.default_rng(0)
    failures = random.binomial(256, random.beta(0.01 * concentration, 0.99 * concentration, (4000, 32)))
    misses = [share_bound(Sample(sums.astype(float), np.full(32, 256.0)), 0.05) < 0.01 for sums in failures]
    assert np.mean(misses) == pytest.approx(documented, abs=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shift_in_calibration_is_bounded_on_its_worse_side(sign):
    shifted = [reading(number, added_overconfidence=sign * 0.036 * (number % 2)) for number in range(20)]
    (result,) = judge(contract(protect={"calibration_shift": {"max": 0.02}}), shifted)
    assert (result.allows(result.estimate), result.passed) == (True, False)


@pytest.mark.parametrize(("required", "bound", "covered"), [(False, 0, True), (False, 2, False), (True, 2, True)])
def test_only_an_optional_slice_that_failed_is_not_covered(certified, required, bound, covered):
    clause = Result(metric="m", slice="words", required=required, estimate=0, bound=bound, limit=1)
    evidence = certified[1].evidence.model_copy(update={"limits": [clause], "longest_piece": None})
    certificate = certified[1].model_copy(update={"evidence": evidence})
    assert ("words" in certificate.covered_slices) == covered
    assert certificate.covered_tokens == certificate.contract.system.context
