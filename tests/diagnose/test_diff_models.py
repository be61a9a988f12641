"""diff of many tensors: their order, the layer to blame, and pairing them by pattern."""

import re
import shlex

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tcalc
from tests.diagnose.dumps import normal, save
from tests.support import run


def report(*words, status=1):
    return run("diff", *words, "--format", "json", status=status).json


def dump(errors):
    ref = {name: normal(20, 20, seed=seed) for seed, name in enumerate(errors)}
    got = {name: ref[name] + np.float32(error) * ref[name][::-1, ::-1] for name, error in errors.items()}
    np.savez("ref.npz", **ref)
    np.savez("got.npz", **dict(sorted(got.items())))
    return got, ref


def test_the_jump_is_found_in_the_order_of_ref():
    dump({"embed": 0, "q": 4e-6, "mlp": 3e-2, "head": 5e-2})
    found = report("got.npz", "ref.npz")
    assert (found["first"], found["jump"]) == ("q", "mlp")
    assert [row["name"] for row in found["tensors"]] == ["embed", "head", "mlp", "q"]
    text = run("diff", "got.npz", "ref.npz", status=1).stdout
    assert "\nmlp: different\n" in text and "unknown" not in text
    assert report("got.npz", "ref.npz", "--max-l2", "1e-4")["first"] == "mlp"
    assert report("got.npz", "ref.npz", "--max-l2", "0.06", status=0)["first"] is None


def test_without_a_jump_the_offered_limit_passes():
    dump({"c": 2e-6, "b": 4e-6, "a": 9e-6})
    assert report("got.npz", "ref.npz")["jump"] == "c"
    (limit,) = re.findall(r"--max-l2 (\S+)", run("diff", "got.npz", "ref.npz", status=1).stdout)
    run("diff", "got.npz", "ref.npz", "--max-l2", limit)


def test_no_limit_on_the_norm_excuses_a_nan():
    save(got=[np.nan, 1], ref=[1.0, 1])
    assert report("got.npy", "ref.npy", "--max-l2", "1e9")["tensors"][0]["rel_l2"] == "inf"


def test_a_mistake_is_recognised_under_the_noise_of_earlier_layers():
    got, _ = dump({"b": 1e-5, "a": 1e-5})
    np.savez("got.npz", b=got["b"], a=got["a"].T)
    assert [hint["kind"] for hint in report("got.npz", "ref.npz")["tensors"][0]["hints"]] == ["transposed"]


@pytest.mark.parametrize("others", [{}, {"ids": np.arange(3)}])
def test_an_alphabetical_order_is_not_taken_for_that_of_execution(others):
    got, ref = dump({f"layer.{at}": 0.1 * (at >= 2) for at in range(12)})
    for name, tensors in {"got": got, "ref": ref}.items():
        safetensors.numpy.save_file(
            tensors | {f"z{key}": value for key, value in others.items()}, f"{name}.safetensors"
        )
    assert report("got.safetensors", "ref.safetensors")["jump"] == "layer.2"
    assert "order of execution is unknown" in run("diff", "got.safetensors", "ref.safetensors", status=1).stdout


def test_the_report_of_a_large_model_is_short():
    dump({f"layer{at}": 0.1 if at >= 77 else 5e-6 * (at > 9) for at in range(150)})
    text = run("diff", "got.npz", "ref.npz", status=1).stdout
    assert len(text.splitlines()) < 70 and re.search(r"^layer77 .*jumps", text, re.MULTILINE)


@pytest.mark.parametrize("theirs", ["model.layers.{}.q_proj", "module.blk.{}.q"])
def test_the_suggested_patterns_pair_renamed_keys(theirs):
    np.savez("got.npz", **{f"blk.{at}.q": normal(3, seed=at) for at in range(3)})
    np.savez("ref.npz", **{theirs.format(at): normal(3, seed=at) for at in (2, 1, 0)})
    (words,) = re.findall("tcalc diff (.*)", run("diff", "got.npz", "ref.npz", status=1).stdout)
    rows = report(*shlex.split(words), status=0)["tensors"]
    assert [(row["name"], row["ref_name"]) for row in rows] == [(f"blk.{at}.q", theirs.format(at)) for at in range(3)]


def test_patterns_select_and_reach_across_files():
    np.savez("ref.npz", a1=1.0, a2=2.0, b=3.0, **{"{x}": 4.0})
    np.savez("got.npz", a1=1.0, a2=2.0, b=0.0)
    save("dump", out1=1.0, out2=2.0)
    for words in [("got.npz:a{i}", "ref.npz"), ("got.npz", "ref.npz:a{i}"), ("dump/out{i}.npy", "ref.npz:a{i}")]:
        assert len(report(*words, status=0)["tensors"]) == 2
    assert [row["max"] for row in run("show", "ref.npz:{x}", "--format", "json").json["tensors"]] == [4]
    assert "same names" in run("diff", "got.npz:a{i}", "ref.npz:a{j}", status=2).stderr
    assert "no match" in run("diff", "got.npz:c{i}", "ref.npz", status=2).stderr


def test_a_number_in_a_pattern_leaves_out_the_parts_of_a_layer():
    np.savez("got.npz", **{"blk.0.out": 1.0, "blk.1.out": 2.0})
    np.savez("ref.npz", **{"h.0.mlp": 5.0, "h.0": 1.0, "h.1.attn.q": 6.0, "h.1": 2.0})
    assert len(report("got.npz:blk.{i}.out", "ref.npz:h.{i}", status=0)["tensors"]) == 2
    np.savez("ref.npz", **{"h.0": 1.0, "h.1": 2.0, "h.2": 3.0, "h.final": 4.0})
    assert len(report("got.npz:blk.{i}.out", "ref.npz:h.{i}", status=1)["tensors"]) == 4


def test_squeeze_ignores_only_axes_of_length_one():
    x = normal(3, 4)
    save(got=np.asfortranarray(x)[None, :, None], ref=x, flat=x.ravel())
    assert "--squeeze" in run("diff", "got.npy", "ref.npy", status=1).stdout
    run("diff", "got.npy", "ref.npy", "--squeeze")
    run("diff", "flat.npy", "ref.npy", "--squeeze", status=1)


def test_the_jump_is_the_largest_growth_in_any_dtype():
    dump({"d": 2e-5, "c": 3e-5, "b": 0.3, "a": 0.4})
    assert report("got.npz", "ref.npz")["jump"] == "b"
    got, ref = dump({f"layer{at}": 0.1 if at >= 77 else 0.004 + 5e-5 * at for at in range(150)})
    found = tcalc.diff({name: x.astype(ml_dtypes.bfloat16) for name, x in got.items()}, ref)
    assert found.json["jump"] == "layer77" and re.search(r"^layer77 .*jumps", str(found), re.MULTILINE)


def test_a_nan_does_not_outdo_the_fault_that_leads_to_it():
    got, ref = dump({"c": 0, "b": 0.01, "a": 0})
    assert tcalc.diff(got | {"a": got["a"] * np.nan}, ref).json["jump"] == "b"


def pairs_by_value(got, ref):
    np.savez("got.npz", **got)
    np.savez("ref.npz", **ref)
    found = report("got.npz", "ref.npz", "--match", "values")
    return {(row["ref_name"], row["got_name"]) for row in found["tensors"]}, found["jump"]


def test_values_pair_what_names_do_not():
    a, b, c, other = (normal(6, 9, seed=seed) for seed in range(4))
    ref = {"z": a, "same as z": a, "y": b, "named": c, "lone": normal(5)}
    got = {"n1": np.asfortranarray(b * 1.01)[None], "near b": b + 0.2 * other, "n0": a[:, None], "named": other}
    pairs, jump = pairs_by_value(got, ref)
    assert pairs == {
        ("z", "n0"),
        ("same as z", "n0"),
        ("y", "n1"),
        ("named", "named"),
        ("lone", None),
        (None, "near b"),
    }
    assert jump == "y"


def test_order_pairs_what_a_fault_has_made_unlike():
    a, b, c, d, other = (normal(9, 9, seed=seed) for seed in range(5))
    pairs, jump = pairs_by_value({"p": a, "o": b.T, "n": c}, {"z": a, "y": b, "x": c})
    assert ("y", "o") in pairs and jump == "y"
    pairs, _ = pairs_by_value({"p": a, "o": d, "n": other, "m": c}, {"z": a, "y": b, "x": c})
    assert ("y", None) in pairs


def write_gguf(kind, **tensors):
    gguf = pytest.importorskip("gguf")
    writer, kind = gguf.GGUFWriter("m.gguf", "llama"), gguf.GGMLQuantizationType[kind]
    for name, values in tensors.items():
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1", "Q8_0", "MXFP4"])
def test_a_gguf_tensor_is_allowed_the_error_of_its_type(kind):
    write_gguf(kind, w=(weights := normal(200, 64)))
    assert f"the error of {kind}" in str(found := tcalc.diff("m.gguf:w", weights)) and found
    assert not tcalc.diff("m.gguf:w", weights, rtol=1e-4)
    assert not tcalc.diff("m.gguf:w", weights * np.float32(1.3))
    weights[7] = 0
    assert not tcalc.diff("m.gguf:w", weights)


@pytest.mark.parametrize("kind", ["TQ1_0", "TQ2_0"])
def test_zeros_are_not_within_the_error_of_a_ternary_type(kind):
    weights = normal(8, 256)
    write_gguf(kind, w=weights, tails=weights**3, zeros=weights * 0)
    assert (
        tcalc.diff("m.gguf:w", weights) and tcalc.diff(weights, "m.gguf:w") and tcalc.diff("m.gguf:tails", weights**3)
    )
    assert not tcalc.diff("m.gguf:zeros", weights) and not tcalc.diff(weights * 0, "m.gguf:w")
    assert not tcalc.diff("m.gguf:zeros", "m.gguf:w")


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "TQ1_0", "TQ2_0", "MXFP4"])
def test_the_error_of_a_type_is_allowed_on_any_data(kind):
    x = normal(16, 256)
    tensors = {"positive": abs(x), "tails": x**3, "signs": np.sign(x), "offset tails": 1 + x**3 / 30}
    tensors |= {f"near {mean}": mean + x / 20 for mean in (-1, 1.3, 1.9, 5, 10)}
    tensors["tiny rows"] = x * np.resize(np.float32([0.02, 1e-6]), (16, 1))
    write_gguf(kind, **tensors)
    for name, values in tensors.items():
        assert tcalc.diff(f"m.gguf:{name}", values) and tcalc.diff(values, f"m.gguf:{name}"), name
        for factor in (0, -1) if kind.startswith("TQ") else (0, -1, 0.5, 2):
            assert not tcalc.diff(f"m.gguf:{name}", values * factor), (name, factor)


def test_rounding_is_named_only_where_it_explains_the_error():
    def bfloat16(x):
        return x.astype(ml_dtypes.bfloat16).astype("float32")

    def float16(x):
        return x.astype("float16").astype("float32")

    def int8(x):
        return np.rint(x / (step := abs(x).max(1, keepdims=True) / 127)) * step

    def activations(layers, weights=np.asarray, results=np.asarray):
        found = [x := normal(32, 64)]
        for layer in range(layers):
            found.append(x := results(x + np.tanh(x @ weights(normal(64, 64, seed=layer + 1) / 6).T)))
        return {f"layer{at}": x for at, x in enumerate(found)}

    def named(layers, **conversion):
        text = str(tcalc.diff(activations(layers, **conversion), activations(layers)))
        return set(re.findall("the size of (.*) rounding", text))

    assert named(12, weights=int8) == named(2, weights=int8) == set()
    assert named(12, weights=bfloat16, results=bfloat16) == named(1, weights=bfloat16, results=bfloat16) == {"bfloat16"}
    assert named(8, weights=float16) == {"TF32 or float16"}
    a, b = normal(64, 64), normal(64, 64, seed=1)
    assert "bfloat16" in str(tcalc.diff(bfloat16(a) @ bfloat16(b), a @ b))
    assert "bfloat16" not in str(tcalc.diff(int8(a) @ b, a @ b))


def test_an_8_bit_float_is_allowed_half_its_last_place():
    x = normal(40, 40)
    narrow = x.astype(ml_dtypes.float8_e4m3fn)
    assert tcalc.diff(narrow, x) and tcalc.diff(x, narrow)
    assert not tcalc.diff(narrow, x * np.float32(1.05)) and not tcalc.diff(narrow.astype("float32"), x)
