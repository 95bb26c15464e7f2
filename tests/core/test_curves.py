from itertools import product

import pytest
from curve_files import FORMS, rounded, scaled, training, write
from explorer import sample

from probe_tui import compare, open_run
from probe_tui.parsers.errors import ProbeError

RUN, NAN = training(), float("nan")


@pytest.fixture
def curves(tmp_path):
    def compare_curves(*runs, forms=("metrics.jsonl", "metrics.jsonl"), noise=None, **options):
        paths = [
            write(tmp_path / str(at) / form, run)
            for at, (run, form) in enumerate(zip(runs, forms, strict=False))
        ]
        noise = noise and write(tmp_path / "noise/metrics.jsonl", noise)
        return compare(*paths, jobs=0, noise=noise, **options)

    return compare_curves


def start(comparison):
    return next(((row.step, row.category) for row in comparison.suspects), None)


def summary(comparison):
    return comparison.as_dict()["summary"]


def reason(comparison):
    return comparison.as_dict()["suspects"][0]["reason"]


def every(interval, records, averaged):
    chunks = (records[end - interval : end] for end in range(interval, len(records) + 1, interval))
    return [it[-1] | {"loss": sum(r["loss"] for r in it) / interval} if averaged else it[-1] for it in chunks]


def test_the_sample():
    comparison = compare(*sample("curves"), jobs=0)
    assert summary(comparison) == (
        "The curves part at step 21: learning_rate is 0 against 0.003125; loss follows at step 22. "
        "Record with --steps 19-20"
    )
    assert "schedule starts again" in reason(comparison)
    report = comparison.report()
    assert "probe-record -o FOLDER --steps 19-20 script.py" in report
    plot = report.split("\n\nloss    o golden  x test  * both\n")[1].splitlines()
    assert (plot[0][12], plot[7][-1], plot[9].strip()) == ("*", "x", "↑ 22")


@pytest.mark.parametrize(
    "forms", list(product(FORMS, repeat=2)), ids=lambda forms: "-".join(it[:9] for it in forms)
)
def test_any_two_forms(curves, forms):
    assert curves(RUN, rounded(RUN, 2e-4), forms=forms).passed
    assert start(curves(RUN, scaled(RUN, "learning_rate", 1.002, 25), forms=forms)) == (25, "learning_rate")


@pytest.mark.parametrize(
    ("name", "healthy", "step", "passes", "fails"),
    [
        ("loss", 0, 1, 0.015, 0.025),
        ("loss", 0, 3, 0.002, 0.004),
        ("loss", 1.5e-5, 3, 0.015, 0.025),
        ("loss", 1e-4, 8, 0.015, 0.025),
        ("loss", 1e-4, 9, 0.002, 0.005),
        ("loss", 0.005, 30, 0.03, 0.05),
        ("grad_norm", 0, 1, 0.08, 0.12),
        ("grad_norm", 0, 30, 0.02, 0.04),
        ("eval_loss", 0, 1, 0.015, 0.025),
        ("eval_loss", 0, 30, 0.002, 0.004),
        ("learning_rate", 0.005, 30, 1e-7, 1e-5),
    ],
)
def test_how_large_a_jump_must_be(curves, name, healthy, step, passes, fails):
    run = [it | {"eval_loss": it["loss"] + 1} for it in RUN]
    assert curves(run, scaled(rounded(run, healthy), name, 1 + passes, step, step)).passed
    assert start(curves(run, scaled(rounded(run, healthy), name, 1 + fails, step, step))) == (step, name)


def test_a_rough_or_sparse_or_vanished_curve_may_jump_more(curves):
    rough = scaled(RUN, "loss", lambda step: 1 + 0.3 * (step % 2))
    vanished = scaled(RUN, "loss", 0.02, 10)
    sparse = [it | {"step": 16 * it["step"]} for it in RUN]
    for run, step, passes, fails in (
        (rough, 30, 1.02, 1.035),
        (vanished, 30, 1.012, 1.025),
        (sparse, 480, 1.005, 1.008),
    ):
        assert curves(run, scaled(rounded(run, 2e-5), "loss", passes, step, step)).passed
        assert not curves(run, scaled(rounded(run, 2e-5), "loss", fails, step, step)).passed


def test_rounding_may_triple_from_step_to_step(curves):
    def growing(factor):
        return scaled(rounded(RUN, 2e-5), "loss", lambda step: 1 + 0.0025 * factor ** (step - 30), 30, 32)

    assert curves(RUN, growing(2.5)).passed
    assert start(curves(RUN, growing(4))) == (30, "loss")


def test_a_gap_that_grows_is_traced_back_to_its_jump(curves):
    def creeping(first):
        return scaled(
            RUN, "loss", lambda step: 1.004 if step >= 40 else 1.001 if step == 39 else 1.00015, first
        )

    comparison = curves(
        RUN, scaled(scaled(RUN, "loss", 1.00015, 38, 38), "loss", lambda s: 1 + 0.002 * (s - 38), 39)
    )
    assert start(comparison) == (38, "loss")
    assert comparison.as_dict()["record_steps"] == "36-37"
    assert start(curves(RUN, creeping(25))) == (40, "loss")


def test_slow_drift_passes_and_says_where_it_hides_jumps(curves):
    run = training(400)
    comparison = curves(run, scaled(run, "loss", lambda step: 1 + 1e-4 * 1.02**step * (-1) ** step))
    assert comparison.passed
    assert summary(comparison).startswith("The curves drift apart gradually over steps 1 to 400; ")
    assert "too far apart to judge, first at step 364" in summary(comparison)


@pytest.mark.parametrize(("name", "limit"), [("loss", 0.1), ("grad_norm", 0.4), ("eval_loss", 0.1)])
def test_a_run_that_stays_far_above_fails_however_slowly_it_got_there(curves, name, limit):
    run = [it | {"eval_loss": it["loss"] + 1} for it in training(145)]
    comparison = curves(run, scaled(run, name, lambda step: 1 + limit * (step - 0.5) / 100))
    assert start(comparison) == (101, name)
    assert f"{name} stays above golden's" in summary(comparison)
    assert curves(run[:120], scaled(run[:120], name, lambda step: 1 + limit * step / 100)).passed


def test_a_gap_in_a_short_curve_is_not_called_rounding(curves):
    assert "too short to tell" in summary(curves(RUN[:5], scaled(RUN[:5], "loss", 1.01)))
    assert "agree within rounding" in summary(curves(RUN[:5], scaled(RUN[:5], "loss", 1.001)))


def test_a_spike(curves):
    assert reason(curves(RUN, scaled(RUN, "loss", 1.5, 30, 32))).endswith(
        "From step 33 on, this curve agrees again."
    )
    run = training(400)
    drifted = scaled(run, "loss", lambda step: 1 + min(0.2, 1e-4 * 1.03**step) * (-1) ** step)
    assert curves(run, scaled(drifted, "loss", 2, 390, 390)).passed
    assert start(curves(run, scaled(drifted, "loss", 4, 390, 390))) == (390, "loss")


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        (lambda at: 2 * RUN[at]["learning_rate"], "it is 2 times golden's"),
        (lambda at: RUN[max(at - 1, 0)]["learning_rate"], "1 step behind golden's"),
    ],
)
def test_a_wrong_schedule_is_named(curves, rate, words):
    assert words in reason(curves(RUN, [it | {"learning_rate": rate(at)} for at, it in enumerate(RUN)]))


def test_short_rates_are_not_taken_for_rounded_ones(curves):
    runs = ([it | {"learning_rate": rate} for it in RUN] for rate in (0.001, 0.0012))
    assert start(curves(*runs)) == (1, "learning_rate")


def test_a_schedule_may_end_at_zero_or_nearly(curves):
    def ending(rate):
        return [*RUN[:-1], RUN[-1] | {"learning_rate": rate}]

    assert curves(ending(0.0), ending(1e-19)).passed
    assert not curves(ending(0.0), ending(1.5e-12)).passed


def test_the_recorder_counts_from_0(curves):
    from_0 = [it | {"step": it["step"] - 1} for it in RUN]
    assert curves(RUN, scaled(RUN, "loss", 1.1, 30)).as_dict()["record_steps"] == "28-29"
    assert curves(from_0, scaled(from_0, "loss", 1.1, 30)).as_dict()["record_steps"] == "29-30"
    assert curves(RUN, scaled(RUN, "loss", 1.1)).as_dict()["record_steps"] == "0"
    assert curves(from_0, RUN).passed
    assert curves(RUN[9::10], from_0[9::10]).passed
    assert curves([RUN[0] | {"step": 0}, *RUN], RUN).passed


@pytest.mark.parametrize(("averaged", "form"), list(product((True, False), ("metrics.csv", "train.log"))))
def test_another_logging_interval(curves, averaged, form):
    forms = ("metrics.jsonl", form)
    run = scaled(RUN, "loss", lambda step: 1 + 0.1 * (step % 3))
    comparison = curves(run, every(5, run, averaged), forms=forms)
    assert comparison.passed
    assert "48 steps from 1 to 59 in the golden run only" in summary(comparison)
    faulty = curves(run, every(5, scaled(run, "loss", 1.2, 33), averaged), forms=forms)
    assert (start(faulty), faulty.as_dict()["record_steps"]) == ((35, "loss"), "29-34")


def test_two_logs_without_steps_say_so(curves):
    comparison = curves(RUN, scaled(RUN, "loss", 1.1, 30), forms=["train.log"] * 2)
    assert summary(comparison).startswith("The curves part at logged line 30")
    assert comparison.as_dict()["record_steps"] is None


def test_a_run_that_ends_early_fails_and_one_that_starts_late_is_mentioned(curves):
    comparison = curves(RUN, RUN[:25])
    assert not comparison.passed
    assert "agree until the test run ends at step 25, and the golden run goes on to 60" in summary(comparison)
    assert curves(RUN, RUN[:25], steps="0-25").passed
    late = curves(RUN, RUN[20:])
    assert late.passed
    assert "20 steps from 1 to 20 in the golden run only" in summary(late)
    assert not curves(RUN[1::2], [it | {"step": it["step"] + 100} for it in RUN]).passed
    with pytest.raises(ProbeError, match="the curves have steps 1-60"):
        curves(RUN, RUN, steps="70-")


def test_a_choice_of_steps_keeps_their_history(curves):
    drifting = scaled(RUN, "loss", lambda step: 1 + step / 1000)
    comparison = curves(RUN, drifting, steps="50-")
    assert (comparison.passed, comparison.rows[0].step) == (True, 50)


def test_timings_and_unknown_numbers_never_fail(curves):
    runs = ([it | {"step_time": n, "max_memory": n, "wps": n} for it in RUN] for n in (1.0, 9.0))
    comparison = curves(*runs)
    assert comparison.passed
    assert "not judged: wps" in summary(comparison)
    assert "step_time, max_memory" in comparison.report()


def test_the_first_nan(curves):
    bad = scaled(scaled(RUN, "grad_norm", float("inf"), 40), "loss", NAN, 41)
    assert summary(curves(bad)).startswith("The first NaN or Inf is at step 40: grad_norm is +Inf")
    assert summary(curves(RUN)).startswith("No NaN or Inf in steps 1 to 60")
    assert start(curves(RUN, bad)) == (40, "grad_norm")
    assert start(curves(RUN[::2], scaled(RUN, "loss", NAN, 40, 40))) == (40, "loss")
    assert "at step 40, grad_norm is +Inf in the test run" in summary(
        curves(RUN, scaled(bad, "loss", 1.1, 20))
    )
    assert "both have NaN or Inf, first in grad_norm at step 40" in summary(curves(bad, bad))


def test_a_loss_scaler_may_skip_steps(curves):
    skips = scaled(RUN, "grad_norm", NAN, 3, 4)
    assert "pass --precision fp16" in reason(curves(skips))
    assert "the loss scaler skips 2 steps, first step 3" in summary(curves(RUN, skips, precision="fp16"))
    assert curves([it | {"scale": 1024} for it in skips], forms=["megatron.log"]).passed
    assert not curves(scaled(RUN, "grad_norm", NAN, 50), precision="fp16").passed


def test_a_tolerance_or_a_noise_run_replaces_the_rule(curves):
    test = scaled(RUN, "loss", 1.05, 30)
    assert curves(RUN, test, rtol=0.06).passed
    assert not curves(RUN, rounded(RUN, 1e-4), rtol=1e-5).passed
    assert curves(RUN, test, noise=scaled(RUN, "loss", 0.98, 30)).passed
    assert not curves(RUN, test, noise=scaled(RUN, "loss", 0.99, 30)).passed


def test_a_loss_around_zero_has_no_huge_gaps(curves):
    run = scaled(RUN, "loss", lambda step: (step - 30.001) / 100)
    assert curves(run, [it | {"loss": it["loss"] + 1e-4} for it in run]).passed


def test_plots(tmp_path):
    runs = map(open_run, sample("curves"))
    paths = compare(*runs, jobs=0).rows.plot(tmp_path)
    assert sorted(path.stem for path in paths) == ["eval_loss", "grad_norm", "learning_rate", "loss"]
