import csv
import io
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from tests.diagnose.dumps import HOSTILE_NAMES, changed, normal, save
from tests.support import BFLOAT16, run, widen

LARGEST = np.finfo(np.float64).max
REF = normal(6, 6, 10)


def diff(got, ref, *options):
    save(got=got, ref=ref)
    outcome = run("diff", "got.npy", "ref.npy", "--format", "json", *options, status=None)
    (row,) = outcome.json["tensors"]
    assert (outcome.status, outcome.json["equal"]) == ((0, True) if row["status"] == "ok" else (1, False))
    return row


def statuses(*words, status=1):
    rows = run("diff", *words, "--format", "json", status=status).json["tensors"]
    return [(row["name"], row["status"]) for row in rows]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "rtol"), [(BFLOAT16, 1.6e-2), ("float16", 1e-3), ("float32", 1.3e-6), ("complex128", 1e-7)], ids=str
)
def test_figures_are_those_of_numpy(dtype, rtol, order, tiling):
    ref = normal(13, 21, dtype="float64")
    noise = 2 * rtol * normal(13, 21, seed=1) * (normal(13, 21, seed=2) > 0)
    got = np.asarray((ref + noise * (1j if dtype == "complex128" else 1)).astype(dtype), order=order)
    gap = np.abs(widen(got) - ref)
    atol = rtol * np.sqrt(np.mean(ref[got != ref.astype(dtype)] ** 2))
    excess = gap - rtol * np.abs(ref) - atol
    row = diff(got, ref)
    assert row["mismatched"] == np.count_nonzero(excess > 0) > 0
    assert row["worst_index"] == list(np.unravel_index(excess.argmax(), ref.shape))
    figures = [row[key] for key in ("rtol", "max_abs", "max_rel", "rel_l2", "cosine")]
    norm = np.linalg.norm
    overall = [norm(gap) / norm(ref), np.vdot(ref, widen(got)).real / norm(ref) / norm(widen(got))]
    np.testing.assert_allclose(figures, [rtol, gap.max(), (gap / np.abs(ref)).max(), *overall], rtol=1e-12)
    assert row["atol"] == pytest.approx(atol, rel=1e-7)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ulps_are_counted_across_zero(dtype):
    step = np.finfo(dtype).smallest_subnormal
    assert diff(np.array([2 * step, -0.0], dtype), np.array([-3 * step, 0.0], dtype))["max_ulp"] == 5


def test_the_relative_error_leaves_out_zeros_of_ref():
    assert diff([0, 1, 3.0], [0, 0, 2.0])["max_rel"] == 0.5
    assert diff([0, 1, 2.0], [0, 0, 2.0])["max_rel"] == "inf"


DIFFERENT = {
    "tiny values": (np.float32([2e-30, 1e-30]), np.float32([1e-30, 1e-30]), 1),
    "zeros for tiny values": ([0.0, 0.0], [1e-300, 2e-300], 2),
    "a subnormal": ([5e-324, 0], [0.0, 0], 1),
    "beside a mask": (np.float32([-1e9, 1.5]), np.float32([-1e9, 1]), 1),
    "beside a rounded mask": (np.float32([-1e30, 1.5]), [-1e30, 1], 1),
    "beside a mask that is a step off": (np.float32([-1e9 - 64] * 9 + [1.5]), np.float32([-1e9] * 9 + [1]), 1),
    "zeros beside a mask": (np.float32([-1e9, -1e9, 0.5]), np.float32([-1e9, -1e9, 0]), 1),
    "beside an outlier": (np.float16([1000.5, 0, 0, 0]), np.float16([1000, 0.5, 0.25, 0.5]), 3),
    "small values among large ones": (np.float16([900, 500, 800, 0]), np.float16([900, 500, 800, 0.25]), 1),
    "a gap beyond float64": ([LARGEST, 1], [-LARGEST, 1], 1),
    "large integers": ([2**63 - 1, 5], [2**63 - 2, 5], 1),
    "the ends of int64": ([2**63 - 1], [-(2**63)], 1),
    "the same bits": (np.uint64([2**64 - 1]), [-1], 1),
    "a wrapped difference": (np.int8([-128]), np.uint8([128]), 1),
    "booleans": ([True, False, True], [True, True, True], 1),
    "NaN in got": ([np.nan, 1], [1.0, 1], 1),
    "NaN in ref": ([1.0, 1], [np.nan, 1], 1),
    "inf in ref": ([LARGEST, 1], [np.inf, 1], 1),
    "other infinities": ([np.inf, np.nan], [-np.inf, np.inf], 2),
    "an overflow": (np.float16([np.inf]), np.float32([1e6]), 1),
    "an imaginary part": ([1 + 1j, 2], [1.0, 2], 1),
    "scalars": (1.0, 2.0, 1),
}


@pytest.mark.parametrize(("got", "ref", "count"), DIFFERENT.values(), ids=DIFFERENT)
def test_nothing_passes_by_accident(got, ref, count):
    row = diff(got, ref)
    assert (row["status"], row["mismatched"]) == ("different", count)


@pytest.mark.parametrize("size", range(2, 12))
def test_a_missing_mask_of_the_least_float_is_a_difference(size):
    ref = changed(np.ones(size), slice(1, None, 3), -LARGEST)
    assert diff(np.ones(size), ref)["mismatched"] == np.count_nonzero(ref < 0)


def test_an_integer_that_float64_cannot_hold_counts_also_beside_a_nan():
    assert diff([2**53 + 1, 0], [2.0**53, 0], "--rtol", "0")["mismatched"] == 1
    assert diff([2**53 + 1, 0], [2.0**53, np.nan], "--rtol", "0")["mismatched"] == 2


def test_no_tolerance_excuses_a_nan():
    row = diff([np.nan, 1], [1.0, 1], "--atol", "1e300", "--rtol", "1e300")
    assert (row["mismatched"], row["max_abs"], row["worst_index"]) == (1, "inf", [0])


def test_the_same_nan_and_inf_match_and_are_reported(tiling):
    x = changed(normal(100), [3, 40, 41, 99], [np.nan, np.inf, -np.inf, np.nan])
    row = diff(x, x)
    assert (row["status"], row["both_nan"], row["max_abs"]) == ("ok", 2, 0)
    assert re.search(
        r"tolerance +rtol 1.3e-06, atol 0\n(.*\n)+ +both NaN +2\n", run("diff", "got.npy", "ref.npy").stdout
    )


@pytest.mark.parametrize("dtype", [BFLOAT16, "float16", "float32"], ids=str)
def test_a_rounded_copy_matches(dtype):
    ref = changed(normal(50, dtype="float64"), [0, 1], [1e-7, 1e-9])
    assert diff(ref.astype(dtype), ref)["status"] == diff(ref, ref.astype(dtype))["status"] == "ok"


@pytest.mark.parametrize(("got", "ref"), [((3, 1), (3,)), ((), (1,)), ((0, 2), (0, 3)), ((0,), (3,)), ((2, 3), (6,))])
def test_shapes_are_never_broadcast(got, ref):
    row = diff(np.ones(got), np.ones(ref))
    assert (row["status"], row["mismatched"], row["hints"]) == ("shape", None, [])


def test_the_tolerances_that_would_pass_do_and_are_the_least():
    diff(REF + 1e-3 * normal(*REF.shape, seed=1), REF)
    offers = re.findall(r"(--[ra]tol) (\S+)", run("diff", "got.npy", "ref.npy", status=1).stdout)
    assert len(offers) == 2
    for option, least in offers:
        run("diff", "got.npy", "ref.npy", option, least, status=0)
        run("diff", "got.npy", "ref.npy", option, 0.9 * float(least), status=1)


HINTS = {
    "a tail": (changed(REF, np.s_[:, :, 8:], 9), "slice", "exactly [:, :, 8:10]"),
    "a stride": (changed(REF, np.s_[2, :, 1::3], np.nan), "slice", "exactly [2:3, :, 1:8:3]"),
    "equal axes": (REF.transpose(1, 0, 2), "transposed", "transpose(ref, (1, 0, 2))"),
    "other axes": (REF.transpose(2, 0, 1), "transposed", "transpose(ref, (2, 0, 1))"),
    "a factor": (REF / 8, "scaled", "0.125 * ref"),
    "a sign": (-REF, "scaled", "-1 * ref"),
    "a bias": (REF - 100, "offset", "ref - 100"),
    "ahead": (np.roll(REF, 3, 2), "shifted", "roll(ref, 3, axis=2)"),
    "behind": (np.roll(REF, -1, 0), "shifted", "roll(ref, -1, axis=0)"),
    "flipped": (REF[::-1], "permuted", "axis 0, reordered: 5, 4, 3, 2, 1, 0"),
    "rotary pairs": (REF[..., np.arange(10) ^ 1], "permuted", "axis 2, reordered: 1, 0, 3, 2,"),
    "shared heads": (np.repeat(REF, 2, 1), "permuted", "axis 1, repeated: 0, 0, 1, 1,"),
    "each head": (REF * np.float32([2, 3, 4, 5, 6, 8])[:, None], "scaled_slices", "slice along axis 1"),
    "a norm": (REF / np.linalg.norm(REF, axis=2, keepdims=True), "scaled_slices", "line along axis 2"),
    "a batch": (np.stack([REF / 4, REF * 0.75]), "unreduced", "sum(got, axis=0)"),
}


@pytest.mark.parametrize(("got", "kind", "text"), HINTS.values(), ids=HINTS)
def test_a_hint_is_offered_only_if_it_holds_for_every_element(got, kind, text, tiling):
    (hint,) = diff(got, REF)["hints"]
    assert hint["kind"] == kind and text in hint["text"]
    for place, value in [((0,) * got.ndim, 7), ((-1,) * (got.ndim - 1) + (0,), np.nan)]:
        assert diff(changed(got, place, value), REF)["hints"] == []


@pytest.mark.parametrize(
    ("ref", "text"),
    [(REF, "by factors from -8 to 6:"), (REF * 1j, "by complex factors with magnitudes from 2 to 8:")],
)
def test_the_range_of_factors_says_when_it_leaves_out_their_signs(ref, text):
    (hint,) = diff(ref * np.float32([2, 3, 4, 5, 6, -8])[:, None], ref)["hints"]
    assert text in hint["text"]


@pytest.mark.parametrize(
    "got",
    [normal(*REF.shape, seed=1), REF * 0, REF * 0 + 3, REF * 2 + 1, changed(REF, ([0, 5], 0, 0), 9)],
    ids=["unrelated", "zeros", "constant", "scaled and offset", "two places"],
)
def test_no_false_hint(got):
    row = diff(got, REF)
    assert (row["status"], row["hints"]) == ("different", [])


@pytest.mark.parametrize("size", [2, 30])
def test_noise_at_zeros_passes_on_either_side(size):
    noisy = np.eye(size) + 3e-17 * normal(size, size) * (1 - np.eye(size))
    assert diff(noisy, np.eye(size))["status"] == diff(np.eye(size), noisy)["status"] == "ok"


def test_small_errors_tell_their_direction_and_their_format():
    def hints(got):
        return {hint["kind"]: hint["text"] for hint in diff(got.astype("float32"), REF)["hints"]}

    assert "towards zero" in hints((REF.view("u4") & 0xFFFF0000).view("f4"))["biased"]
    assert list(hints(REF.astype(BFLOAT16))) == ["precision"]
    assert "TF32" in hints(REF.astype("float16"))["precision"]
    assert not hints(changed(REF, ([0, 3], [1, 2], [4, 9]), REF[[0, 3], [1, 2], [4, 9]] + 0.005))


def test_bfloat16_is_named_where_one_large_element_makes_its_error_as_small_as_tf32s():
    ref = np.random.default_rng(0).normal(size=10_000).astype("float32")
    ref[7] = 1001
    [hint] = diff(ref.astype(BFLOAT16).astype("float32"), ref)["hints"]
    assert "bfloat16" in hint["text"]


def test_hints_hold_beside_a_mask():
    ref = changed(REF, np.s_[:, :, 7:], -np.inf)
    assert "got matches 2 * ref" in [hint["text"] for hint in diff(ref * 2, ref)["hints"]]


@pytest.mark.parametrize("at", [0, 31, 32, 96, 98])
def test_one_element_at_the_edge_of_a_tile(at, small_tiles):
    ref = normal(99)
    row = diff(changed(ref, at, 9), ref)
    assert (row["mismatched"], row["worst_index"]) == (1, [at])


def test_threads_do_not_change_the_report(small_tiles):
    save(got=np.asfortranarray(changed(REF, REF > 1, 0)), ref=REF)
    assert len({run("diff", "got.npy", "ref.npy", "--threads", count, status=1).stdout for count in (1, 3)}) == 1


def test_files_are_not_loaded_whole():
    ref = np.arange(6_000_000.0)
    save(got=changed(ref, -1, 0), ref=ref)
    tracemalloc.start()
    try:
        outcome = run("diff", "got.npy", "ref.npy", "--threads", 1, status=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "exactly [5999999:6000000]" in outcome.stdout
    assert peak < ref.nbytes / 2


def test_the_map_shows_where():
    diff(changed(np.ones((2, 8)), ([0, 1, 1], [0, 6, 7]), 5), np.ones((2, 8)))
    assert "[0, :]  #.......\n  [1, :]  ......##\n" in run("diff", "got.npy", "ref.npy", status=1).stdout


def test_containers_pair_by_name_and_mark_the_first_to_diverge():
    np.savez("got.npz", l10=2.0, l2=2.0, l1=1.0, l11=[1.0], l12=1.0)
    np.savez("ref.npz", l1=1.0, l2=1.0, l10=1.0, l11=1.0, l13=1.0)
    names, want = "l1 l2 l10 l11 l12 l13", "ok different different shape missing missing"
    assert statuses("got.npz", "ref.npz") == list(zip(names.split(), want.split(), strict=True))
    text = run("diff", "got.npz", "ref.npz", status=1).stdout
    assert re.findall(r"^(\w+) .*first to diverge", text, re.MULTILINE) == ["l2"]
    assert re.findall(r"^(\w+) .*only in (\w+)", text, re.MULTILINE) == [("l13", "ref"), ("l12", "got")]


def test_a_missing_tensor_alone_is_a_difference():
    save("got", a=[1.0, 2])
    np.savez("ref.npz", a=[1.0, 2])
    assert statuses("got", "ref.npz", status=0) == [("a.npy", "ok")]
    np.savez("ref.npz", a=[1.0, 2], b=1)
    assert statuses("got", "ref.npz") == [("a.npy", "ok"), ("b", "missing")]


def test_a_tensor_that_cannot_be_read_is_never_equal():
    for folder in ("got", "ref"):
        save(folder, a=1.0, b=REF)
    Path("got/b.npy").write_bytes(Path("ref/b.npy").read_bytes()[:-4])
    outcome = run("diff", "got", "ref", "--format", "json", status=2)
    assert outcome.json["equal"] is False and "truncated" in outcome.stderr
    assert "1 could not be read" in run("diff", "got", "ref", status=2).stdout


def test_sparse_tensors_compare_by_value():
    ref = changed(np.zeros((4, 5)), ([0, 3], [1, 4]), [1, 2])
    save(ref=ref)
    for name, array in {"ref": ref, "got": changed(ref, (2, 2), 7)}.items():
        scipy.sparse.save_npz(name, scipy.sparse.csr_array(array))
    run("diff", "ref.npz", "ref.npy", status=0)
    for other in ("ref.npz", "ref.npy"):
        (row,) = run("diff", "got.npz", other, "--format", "json", status=1).json["tensors"]
        assert (row["mismatched"], row["worst_index"]) == (1, [2, 2])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x.npy", "takes two"),
        ("empty empty", "nothing to compare"),
        ("x.npy m.npz", "m.npz:a"),
        ("x.npy gone.npy", "gone.npy"),
        ("- -", "only once"),
        ("x.npy x.npy --atol inf", "--atol"),
        ("x.npy x.npy --atol 1e999", "finite"),
        ("x.npy x.npy --rtol nan", "--rtol"),
        ("x.npy x.npy --grad x", "--grad"),
    ],
)
def test_misuse(words, message):
    save(x=1.0)
    np.savez("m.npz", a=1, b=2)
    Path("empty").mkdir()
    outcome = run("diff", *words.split(), status=2)
    assert message in outcome.stderr and not outcome.stdout


def test_hostile_names_stay_text():
    np.savez("got.npz", **dict.fromkeys(HOSTILE_NAMES, np.arange(3) * 2))
    np.savez("ref.npz", **dict.fromkeys(HOSTILE_NAMES, np.arange(3)))
    assert {name for name, _ in statuses("got.npz", "ref.npz")} == set(HOSTILE_NAMES)
    for style in ("plain", "pretty"):
        text = run("diff", "got.npz", "ref.npz", "--format", style, status=1).stdout
        assert "[bold red]x[/]" in text and ":smile:" in text and "\x1b" not in text and "\nb: ok" not in text
    table = list(csv.DictReader(io.StringIO(run("diff", "got.npz", "ref.npz", "--format", "csv", status=1).stdout)))
    assert len(table) == len(HOSTILE_NAMES) and not any(row["name"].startswith("=") for row in table)
