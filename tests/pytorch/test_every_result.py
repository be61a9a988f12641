"""Nothing that a reference gives goes unchecked in silence: its buffers, its numbers, and every gradient."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tcalc
from tests.pytorch.support import fails

pytestmark = pytest.mark.filterwarnings("ignore:tcalc")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def passes_without(untested, *arguments, **options):
    with pytest.warns(RuntimeWarning, match=f"untested.*: {untested}$"):
        tcalc.assert_correct(*arguments, **options)


class Average(nn.Module):
    """It assigns a new tensor to its buffer."""

    def __init__(self, momentum=0.1):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("running_mean", torch.zeros(6))

    def forward(self, x):
        self.running_mean = torch.lerp(self.running_mean, x.detach().mean((0, 2)), self.momentum)
        return x * 2


WITH_STATISTICS = {
    "batch": lambda momentum: nn.BatchNorm1d(6, momentum=momentum),
    "instance": lambda momentum: nn.InstanceNorm1d(6, momentum=momentum, track_running_stats=True),
    "assigned": Average,
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", WITH_STATISTICS)
def test_a_buffer_that_the_reference_changes_is_a_result(name, backward):
    reference, port, faulty = map(WITH_STATISTICS[name], (0.1, 0.1, 0.2))
    port(x := randn(8, 6, 5) + 1)
    before = copy.deepcopy([each.state_dict() for each in (reference, port)])
    for kernel in (port, port, reference, lambda x: port(x)):
        tcalc.assert_correct(kernel, reference, x, backward=backward and isinstance(kernel, nn.Module))
    torch.testing.assert_close([each.state_dict() for each in (reference, port)], before, rtol=0, atol=0)
    fails("running_mean: wrong", faulty, reference, x, backward=backward)
    fails("running_mean: wrong", lambda x: faulty(x), lambda x: reference(x), x)
    tcalc.assert_correct(faulty, reference, x, scratch=["running_mean", *(["running_var"] * (name != "assigned"))])
    for kernel, culprits in ((port, []), (faulty, ["0"])):
        report = tcalc.locate(nn.Sequential(kernel), nn.Sequential(reference), x, backward=backward)
        assert (bool(report), report.json["culprits"]) == (not culprits, culprits)


def test_buffers_under_other_names():
    class Port(nn.Module):
        def __init__(self):
            super().__init__()
            self.second, self.first = nn.BatchNorm1d(6), nn.BatchNorm1d(6)

        def forward(self, x):
            return self.second(self.first(x).exp())

    class Reference(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).exp())

    port, reference, x = Port(), Reference(nn.BatchNorm1d(6), nn.BatchNorm1d(6)), randn(30, 6)
    tcalc.assert_correct(port, reference, x, backward=True)
    port.second.momentum = 0.2
    fails("layer_1_running_var: wrong", port, reference, x)


def test_a_wrapped_port_that_was_called_before():
    port, reference, x = nn.Sequential(nn.BatchNorm1d(6)), nn.BatchNorm1d(6), randn(8, 6)
    port(x)
    tcalc.assert_correct(port, reference, x, backward=True)
    port[0].momentum = 0.2
    fails("running_mean: wrong", port, reference, x)


def test_a_module_that_is_false_or_has_no_truth_value():
    compiled = torch.compile(nn.Identity(), backend="eager")
    for kernel in (nn.Sequential(), compiled):
        assert tcalc.stress(kernel, nn.Identity(), randn(8), cases=3)


class Cache(nn.Module):
    def __init__(self, persistent, stray=0):
        super().__init__()
        self.stray = stray
        self.register_buffer("keys", torch.zeros(16, 6), persistent)
        self.register_buffer("calls", torch.tensor(0), persistent)

    def forward(self, x):
        self.calls += 1
        self.keys[: len(x)] = x
        self.keys[-1] += self.stray
        return x @ self.keys[: len(x)].T


@pytest.mark.parametrize("persistent", [False, True])
def test_what_earlier_calls_left_in_a_cache_is_no_result(persistent):
    port, reference, x = Cache(persistent), Cache(persistent), randn(8, 6)
    port(randn(12, 6))
    tcalc.assert_correct(port, reference, x)
    port.stray = 1
    fails("keys: wrong", port, reference, x)


def test_only_a_module_with_buffers_owes_them():
    reference, x = nn.BatchNorm1d(6), randn(8, 6)
    port = nn.BatchNorm1d(6, track_running_stats=False)
    for kernel in (port, lambda x: F.batch_norm(x, None, None, training=True)):
        passes_without("running_mean, running_var", kernel, reference, x)
    port.register_buffer("statistics", torch.zeros(2, 6))
    fails("running_mean: inconclusive", port, reference, x)
    statistics = reference.running_mean, reference.running_var
    tcalc.assert_correct(lambda x: F.batch_norm(x, *statistics, training=True), reference, x)
    fails("running_var: wrong", lambda x: F.batch_norm(x, *statistics, training=True, momentum=0.9), reference, x)


def test_a_buffer_that_the_reference_only_reads_must_be_left_alone():
    port = copy.deepcopy(reference := nn.BatchNorm1d(6).eval())
    port.register_forward_hook(lambda module, inputs, output: [module.running_mean.add_(1), None][1])
    fails("running_mean: wrong .the kernel changed it", port, reference, randn(8, 6))
    assert tcalc.locate(port, reference, randn(8, 6)).verdict == "wrong"


def test_a_buffer_that_is_updated_and_then_used():
    class Scaled(Average):
        def forward(self, x):
            return x * self.running_mean.add_(x.detach().mean(0))

    port, reference = Scaled(), Scaled()
    tcalc.assert_correct(port, reference, randn(8, 6), backward=True)
    port.running_mean += 1
    fails("out: wrong", port, reference, randn(8, 6))


def test_other_calls_in_stress_are_no_fault_of_the_statistics():
    assert tcalc.stress(nn.BatchNorm1d(6), nn.BatchNorm1d(6), randn(8, 6), vary=["circumstances"]).json["passed"] > 5


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Linear(6, 8), nn.Linear(6, 4)

    def forward(self, x):
        return torch.cat([self.q(x), self.k(x)], -1)


class Fused(nn.Module):
    def __init__(self, parts, slope=1, scale=1):
        super().__init__()
        self.slope, self.scale = slope, scale
        self.w = nn.Parameter(torch.cat([parts.q.weight, parts.k.weight]).detach().T.contiguous() / scale)
        self.b = nn.Parameter(torch.cat([parts.q.bias, parts.k.bias]).detach())

    def forward(self, x):
        return x @ (self.scale * self.w.detach().lerp(self.w, self.slope)) + self.b


def test_parameters_that_are_fused_and_transposed():
    reference, x = Projections(), randn(5, 6)
    port, faulty = Fused(reference), Fused(reference, slope=0.4)
    for wrap in (lambda module: module, lambda module: lambda x: module(x)):
        tcalc.assert_correct(wrap(port), wrap(reference), x, backward=True)
        fails("grad_k_weight: wrong", wrap(faulty), wrap(reference), x, backward=True)
    assert tcalc.locate(port, reference, x, backward=True)
    assert tcalc.locate(faulty, reference, x, backward=True).verdict == "wrong"


def test_parameters_that_are_split():
    port, x = Projections(), randn(5, 6)
    reference = nn.Linear(6, 12)
    reference.load_state_dict(
        {name: torch.cat([getattr(port.q, name), getattr(port.k, name)]) for name in ("weight", "bias")}
    )
    tcalc.assert_correct(port, reference, x, backward=True)
    port.k.bias.register_hook(torch.neg)
    fails("grad_bias: wrong", port, reference, x, backward=True)


def test_a_parameter_without_a_partner_is_no_pass():
    reference, x = Projections(), randn(5, 6)
    port = Fused(reference, scale=2)
    fails("grad_q_weight: inconclusive .the kernel has no trainable", port, reference, x, backward=True)
    assert tcalc.locate(port, reference, x, backward=True).verdict == "inconclusive"
    tcalc.assert_correct(port, reference.requires_grad_(False), x, backward=True)
    teacher = nn.Linear(6, 6)
    tcalc.assert_correct(*[lambda x: x @ teacher.weight.detach()] * 2, x, backward=True)


def test_parameters_that_the_kernel_does_not_train_are_untested():
    reference, x = nn.Linear(6, 4), randn(5, 6)
    frozen = copy.deepcopy(reference).requires_grad_(False)
    adapted = nn.Sequential(frozen, nn.PReLU(init=1.0))
    for kernel in (frozen, lambda x: frozen(x), adapted):
        passes_without("grad_weight, grad_bias", kernel, reference, x, backward=True)
    fails("grad_input: wrong", lambda x: frozen(x.detach().lerp(x, 0.5)), reference, x, backward=True)
    with pytest.warns(RuntimeWarning, match="untested.*weight, bias"):
        assert tcalc.locate(frozen, reference, x, backward=True)


@pytest.mark.parametrize("reference", [lambda x: {"y": x * 2, "z": x * x}, "y = x * 2; z = x * x; y, z"])
def test_a_result_that_the_kernel_detaches(reference):
    def kernel(y, z):
        return lambda x: {"y": y(x * 2), "z": z(x * x)}

    x, kept, detached = randn(9), torch.clone, torch.detach
    passes_without("the gradient through z", kernel(kept, detached), reference, x, backward=True)
    fails("(?s)grad_x: wrong.*through y is off", kernel(detached, kept), reference, x, backward=True)
    ignoring = kernel(kept, lambda z: z.detach() + 0 * z)
    fails(r"(?s)grad_x: wrong.*through z is off.*detach\(\)", ignoring, reference, x, backward=True)


@pytest.mark.filterwarnings("error")
def test_what_the_reference_detaches_too_or_does_not_return_needs_no_gradient():
    x = randn(4, 9)
    tcalc.assert_correct(*[lambda x: x.mul_(2)] * 2, x, backward=True)
    tcalc.assert_correct(*[lambda x: (x * 2, (x * x).detach())] * 2, x, backward=True)
    tcalc.assert_correct(*[lambda x: torch.native_layer_norm(x, (9,), None, None, 1e-5)] * 2, x, backward=True)
    tcalc.assert_correct(lambda x: {"out": x.exp() * 2, "e": x.exp().detach()}, "e = exp(x); e * 2", x, backward=True)


@pytest.mark.parametrize(
    ("right", "also_right", "wrong"),
    [
        (lambda x: len(x), lambda x: float(len(x)), lambda x: len(x) + 0.5),
        (lambda x: 0.0, lambda x: 0, lambda x: 1e-3),
        (lambda x: True, lambda x: torch.tensor(True), lambda x: False),
        (lambda x: len(x) ** -0.5, lambda x: 1 / len(x) ** 0.5, lambda x: 1.001 / len(x) ** 0.5),
        (lambda x: (x - x.mean()).sum().item(), lambda x: (x - x.mean()).flip(0).sum().item(), lambda x: 0.1),
        (
            lambda x: x.double().exp().sum().item(),
            lambda x: x.exp().sum().item(),
            lambda x: x.half().exp().sum().item(),
        ),
        (lambda x: x.exp().sum().item() / 7, lambda x: (x.exp() / 7).sum().item(), lambda x: x.exp().sum().item() / 8),
    ],
)
@pytest.mark.parametrize("backward", [False, True])
def test_a_number_is_a_result(right, also_right, wrong, backward):
    def giving(number):
        return lambda x: (number(x), x * 2)

    x = randn(300)
    assert tcalc.check(giving(right), (x,), x * 2)
    for number in (right, also_right):
        tcalc.assert_correct(giving(number), giving(right), x, backward=backward)
    fails("number: wrong", giving(wrong), giving(right), x, backward=backward)
    assert not tcalc.check(giving(right), (x,), giving(wrong)(x))
    passes_without("number", lambda x: x * 2, giving(right), x)


def test_timings_and_labels_among_the_results():
    clock = itertools.count(1.0)

    def timed(x):
        return {"y": x * 2, "seconds": next(clock), "name": "eager"}

    for kernel in (timed, lambda x: {"y": x * 2}):
        passes_without("seconds", kernel, timed, x := randn(4))
    assert tcalc.check(timed, (x,), timed(x))


def test_a_number_in_a_dict_and_in_a_model():
    class Counting(nn.Module):
        extra = 0

        def forward(self, x):
            return {"y": x * 2, "rows": len(x) + self.extra}

    port, reference, x = Counting(), Counting(), randn(4, 6)
    assert tcalc.locate(port, reference, x, compute="float32", backward=True)
    port.extra = 1
    fails("rows: wrong", port, reference, x)
    assert tcalc.locate(port, reference, x).json["culprits"] == [""]


@pytest.mark.parametrize("reference", [lambda x: (x * 2, x * x), "x * 2, x * x"])
def test_stress_finds_a_wrong_gradient_among_several_results(reference):
    def kernel(x):
        return x * 2, x * (x if len(x) > 3 else x.detach())

    assert not tcalc.stress(kernel, reference, randn(8), backward=True, vary=["sizes"], cases=4)


@pytest.mark.parametrize("reference", [lambda x: x.square().mean(), lambda x: x.softmax(-1)])
def test_stress_finds_one_wrong_element_in_a_gradient_that_falls_with_the_length(reference):
    def kernel(x):
        return reference(torch.cat([x[:-1], x[-1:].detach()]) if len(x) > 1024 else x)

    assert not tcalc.stress(kernel, reference, randn(8), backward=True, vary=["sizes"], cases=40)


@pytest.mark.parametrize("width", [1, 3])
def test_a_gradient_that_cancels_in_many_short_rows_is_no_finding(width):
    def make(rows=8):
        torch.manual_seed(81227)
        shape = (8, 64) if rows == 8 else (66001, width)
        return randn(shape), randn(shape[1]), randn(shape[1])

    def reference(x, w, b):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w + b

    def kernel(x, w, b):
        return F.layer_norm(x, w.shape, w, b)

    def without_last_row(x, w, b):
        return kernel(torch.cat([x[:66000], x[66000:].detach()]), w, b)

    options = {"backward": True, "vary": ["sizes"], "cases": 2}
    assert tcalc.stress(kernel, reference, make, **options)
    if width > 1:  # else the gradient is 0
        assert not tcalc.stress(without_last_row, reference, make, **options)
