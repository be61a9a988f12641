"""stress: what it finds, what it calls that, and what it leaves alone. `scripts/bench stress` runs all the twins."""

import copy
import types

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import tcalc
from scripts.benchmarks.stress.faults import FAULTS, with_backward
from scripts.benchmarks.stress.operators import OPERATORS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def causes(report):
    return [text for finding in report.json["findings"] for text in (finding["cause"], *finding["also"])]


def row_sums(x):
    return x.sum(-1)


def whole_blocks(x):
    return x[..., : max(x.shape[-1] // 32 * 32, 32)].sum(-1)


@pytest.mark.parametrize(
    ("name", "vary", "cause"),
    [
        ("softmax_pads_with_zero", "sizes", "a last axis that is no multiple of 32"),
        ("scan_forgets_its_third_block", "sizes", "a last axis that is longer than 512"),
        ("batch_offset_is_missing", "sizes", "a first axis that is longer than 1 (in x)"),
        ("length_is_hard_wired", "sizes", "a last axis that is not 64 long"),
        ("shape_is_hard_wired", "sizes", "any shape but the example's"),
        ("indices_are_read_as_int32", "dtypes", "indices of another width in ids"),
        ("address_is_rounded_down", "layouts", "an offset that breaks alignment in x"),
        ("second_input_takes_the_strides_of_the_first", "layouts", "a wider pitch in a"),
        ("epsilon_outside_the_root", "values", "tiny values in x"),
        ("ignored_targets_are_counted", "values", "the ignored index -100 in target"),
        ("slot_zero_is_taken_for_padding", "values", "the index 0 in slots"),
        ("result_is_cached_by_shape", "circumstances", "a second call, after one with other values"),
        ("result_is_cached_by_address", "circumstances", "a second call, after one with other values"),
        ("saved_tensor_is_global", "circumstances", "another call before the results are used"),
        ("work_is_left_on_another_thread", "circumstances", "the example itself"),
    ],
)
def test_a_fault_is_named_and_its_twin_passes(name, vary, cause):
    twins = FAULTS[name]
    options = {"backward": twins.backward, "vary": [vary], "cases": 45}
    assert cause in causes(tcalc.stress(twins.built(bug=True), twins.reference, *twins.example(), **options))
    assert tcalc.stress(twins.built(bug=False), twins.reference, *twins.example(), **options)


@pytest.mark.parametrize("name", ["logsumexp", "layer_norm", "max", "glu"])
def test_another_honest_algorithm_is_no_finding_on_awkward_inputs(name):
    kernel, reference, example = OPERATORS[name]
    report = tcalc.stress(kernel, reference, *example(), backward=True, cases=60)
    assert report and report.json["skipped"] > 0


def test_a_finding_is_the_smallest_and_its_test_can_be_pasted():
    report = tcalc.stress(whole_blocks, row_sums, randn(64, 256), cases=70)
    assert causes(report) == ["a last axis that is no multiple of 32 and longer than 32"]
    assert report.inputs[0].shape == (1, 33) and not tcalc.check(row_sums, report.inputs, whole_blocks(*report.inputs))
    test = report.json["findings"][0]["test"]
    assert test in str(report)
    exec(test, names := {"torch": torch, "tcalc": tcalc, "whole_blocks": whole_blocks, "row_sums": row_sums})
    with pytest.raises(AssertionError, match="out: wrong"):
        names["test_stress_finding"]()
    names["whole_blocks"] = row_sums
    names["test_stress_finding"]()
    assert tcalc.stress(whole_blocks, row_sums, randn(64, 256), cases=70).json == report.json


def test_assert_correct_stresses_only_what_it_is_asked_to():
    with pytest.raises(AssertionError, match="no multiple of 32"):
        tcalc.assert_correct(whole_blocks, row_sums, randn(8, 64), stress=True)
    tcalc.assert_correct(whole_blocks, row_sums, randn(8, 64), stress=["layouts"])
    with pytest.raises(tcalc.TcalcError, match="did you mean sizes"):
        tcalc.assert_correct(whole_blocks, row_sums, randn(8, 64), stress=["size"])


def test_kinds_of_finding_are_listed_apart():
    report = tcalc.stress(lambda x: whole_blocks(x.nan_to_num()), row_sums, randn(8, 64), cases=70)
    assert [finding["cause"][:14] for finding in report.json["findings"]] == ["a NaN in x", "a last axis th"]


def test_axes_of_one_length_move_apart():
    report = tcalc.stress(lambda x: x.sum(0) / x.shape[-1], lambda x: x.mean(0), randn(16, 16), vary=["sizes"], cases=9)
    assert causes(report) == ["a first axis that is not as long as the last axis"]


def test_a_number_that_is_a_length_moves_with_it():
    report = tcalc.stress(lambda x, n: x[..., :n].sum(-1), lambda x, n: x.sum(-1), randn(8, 64), 64, cases=70)
    assert report and report.json["shapes_passed"] > 10


def test_the_layout_of_the_upstream_gradient():
    def kernel(x):
        return with_backward(lambda x: 2 * x, lambda dy, x: 2 * dy if dy.is_contiguous() else dy, x)

    found = causes(tcalc.stress(kernel, lambda x: 2 * x, randn(4, 6), backward=True, vary=["layouts"]))
    assert {"a transposed layout in the upstream gradient", "a broadcast axis in the upstream gradient"} <= {*found}


def test_memory_that_is_never_written():
    def kernel(x):
        return x + 0 * torch.empty(1 << 24)[-1]  # so large a block comes from the system, and holds zeros

    assert causes(tcalc.stress(kernel, torch.clone, randn(2), cases=4)) == ["freed memory filled with NaN"]
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_write_out_of_bounds():
    def kernel(x):
        memory = x.new_empty(0).set_(x.untyped_storage())
        memory[x.storage_offset() + x.numel() :][:2] = 5
        return x * 2

    assert causes(tcalc.stress(kernel, "x * 2", randn(6), cases=8)) == ["guard bands around the inputs"]
    with pytest.raises(AssertionError, match="wrote to 2 elements of the memory around it"):
        tcalc.assert_correct(kernel, "x * 2", randn(9)[:6])


def test_a_race():
    calls = []

    def kernel(x):
        calls.append(None)
        return x + (len(calls) % 30 == 0)

    assert causes(tcalc.stress(kernel, torch.clone, randn(4, 6))) == ["repeated calls, of which only some fail"]


def test_a_refusal_harms_nothing_and_is_reported():
    def kernel(x):
        if x.shape != (8, 64):
            x.zero_()
            raise RuntimeError("unsupported")
        return x.softmax(-1)

    before, state = (x := randn(8, 64)).clone(), torch.get_rng_state()
    report = tcalc.stress(kernel, lambda x: x.softmax(-1), x, cases=60)
    assert report and report.json["refused"] > 0 and "RuntimeError: unsupported" in str(report)
    assert "only the example's shapes passed" in str(report)
    assert torch.equal(x, before) and torch.equal(state, torch.get_rng_state())
    with pytest.raises(RuntimeError, match="unsupported"):
        tcalc.stress(kernel, lambda x: x.softmax(-1), randn(8, 63))


@pytest.mark.filterwarnings("ignore:tcalc")
def test_a_search_that_shows_nothing_is_no_pass():
    x = randn(4, 6)
    report = tcalc.stress(lambda y: y * 2, lambda y: y * 2 if torch.equal(x, y) else 1 / 0, x, vary=["values"])
    assert not report and report.verdict == "inconclusive"


def test_indices_stay_valid_and_fixed_inputs_stay():
    seen = []

    def kernel(table, ids, w):
        seen.append((len(table), ids.clone(), w.clone()))
        return table[ids] * w

    w = randn(5)
    inputs = randn(40, 5), torch.randint(40, (12,)), w
    assert tcalc.stress(kernel, "table[ids] * w", *inputs, fixed=["w"], cases=90)
    assert all(((ids >= 0) & (ids < rows)).all() and torch.equal(w, own) for rows, ids, own in seen)
    assert max(ids.max() for _, ids, _ in seen if ids.numel()) > 100


def test_assigned_indices_are_never_repeated():
    def first_wins(x, ids, rows):
        return x.index_copy(0, ids.flip(0), rows.flip(0))

    inputs = randn(20, 4), torch.randperm(20)[:6], randn(6, 4)
    assert tcalc.stress(first_wins, lambda x, ids, rows: x.index_copy(0, ids, rows), *inputs, cases=90)


def test_a_function_from_sizes_to_inputs():
    def make(n=20, d=4):
        return randn(n, d), torch.tensor([0, n // 2, n])

    def lengths(x, offsets):
        return x.sum() * offsets.diff()

    report = tcalc.stress(lambda x, offsets: lengths(x, offsets.clamp(max=32)), lengths, make, vary=["sizes"], cases=25)
    assert causes(report) == ["a size n that is longer than 32"]
    assert "x, offsets = make(n=33, d=1)" in str(report)


def test_a_module_keeps_its_buffers_and_has_its_parameters_checked():
    class Kernel(torch.nn.BatchNorm1d):
        def forward(self, x):
            weight = self.weight if len(x) > 3 else self.weight.detach()
            return F.batch_norm(x, self.running_mean, self.running_var, weight, self.bias, training=True)

    kernel, reference = Kernel(5), torch.nn.BatchNorm1d(5)
    before = copy.deepcopy(kernel.state_dict())
    report = tcalc.stress(kernel, reference, randn(8, 5), backward=True, vary=["sizes"], cases=4)
    assert [each["name"] for each in report.json["tensors"]] == ["grad_weight"]
    assert all(torch.equal(x, before[name]) for name, x in kernel.state_dict().items())


def test_names_and_text_of_the_user_stay_text():
    def kernel(**given):
        assert given["mode"] == "{x}'\n"
        return whole_blocks(given["a{x}'"])

    def reference(**given):
        return row_sums(given["a{x}'"])

    report = tcalc.stress(kernel, reference, kwargs={"a{x}'": randn(3, 32), "mode": "{x}'\n"}, vary=["sizes"], cases=20)
    names = {"torch": torch, "tcalc": tcalc, "kernel": kernel, "reference": reference}
    exec(report.json["findings"][0]["test"], names)
    with pytest.raises(AssertionError, match="out: wrong"):
        names["test_stress_finding"]()


def test_a_slow_kernel_is_spared_two_long_axes(monkeypatch):
    clock, rows = [0.0], []

    def kernel(x):
        rows.append(x.shape[:-1].numel())
        clock[0] += rows[-1] / 100
        return x * 2

    monkeypatch.setattr("tcalc.api.stress.trials.time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    assert tcalc.stress(kernel, lambda x: x * 2, torch.randn(2, 4, 8), vary=["sizes"], cases=150)
    assert max(rows) < 2000


def test_errors_that_cancel_only_across_unequal_values_are_not_put_down_to_ties():
    def backward(dy, x):
        y, dy = (x.float() * (x.min() <= 500)).softmax(-1), dy.float()
        return (y * (dy - (dy * y).sum(-1, keepdim=True))).to(x.dtype)

    def reference(x):
        return x.softmax(-1)

    x, options = randn(8, 16).half(), {"backward": True, "vary": ["values"], "cases": 22}
    report = tcalc.stress(lambda x: with_backward(reference, backward, x), reference, x, **options)
    assert "a common offset in x" in causes(report)
    assert tcalc.stress(lambda x: x.max(-1).values, lambda x: x.amax(-1), x, **options)
