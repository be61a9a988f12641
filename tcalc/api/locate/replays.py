"""A recorded call as a function of named tensors, for the model's module and for its namesake alike."""

from __future__ import annotations

import contextlib
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from tcalc.api.checking.runs import Arguments, leaves_of, tensors_of
from tcalc.api.locate.calls import ModuleCall, copy_of, is_same
from tcalc.api.locate.state import Path, is_in_cache, numbers_by_path, rebuilt, state_kept, tensors_by_path
from tcalc.api.parameters import parameter_names
from tcalc.api.pytorch.running import changeable
from tcalc.api.pytorch.state import held_by
from tcalc.api.stress.example import identifier
from tcalc.errors import TcalcError

OUT = "out"


class Side(NamedTuple):
    root: Any
    convert: Callable[[Any], Any] = lambda x: x
    """From one of the model's tensors to what this side takes."""
    keywords: Mapping[str, Any] = {}
    """In place of the model's."""


class TorchRun(NamedTuple):
    """A run in PyTorch alone, which shows what there is to compare."""

    results: dict[str, Any]
    written: dict[str, Any]
    """The tensors among the arguments, and in their caches, that are new or have changed."""
    state: dict[str, Any]
    """The module's own buffers and other tensors that have changed."""
    gradients: dict[str, Any]


class IsolatedCall:
    """The `stubbed` children are not run: they give what they gave, and what they are given is a result.

    That leaves the module's own steps, with no rounding from below to hide a fault, and without the cost of the rest.
    """

    def __init__(
        self,
        model: Any,
        recorded: ModuleCall,
        stubbed: Sequence[ModuleCall],
        ignored: Mapping[ModuleCall, Collection[str]],
    ) -> None:
        """The keywords that are `ignored` for a child's call are no results."""
        self._ignored = ignored
        self._name, (args, kwargs) = recorded.name, recorded.call
        self._positional = parameter_names(model.get_submodule(recorded.name), len(args))
        self.stubbed: dict[str, ModuleCall] = {}
        counts: Counter[str] = Counter()
        for child in stubbed:
            counts[label := child.name.removeprefix(f"{recorded.name}.")] += 1
            self.stubbed[label if counts[label] == 1 else f"{label}#{counts[label]}"] = child
        outputs = {label: child.output for label, child in self.stubbed.items()}
        self.arguments = dict(zip(self._positional, args, strict=True)) | kwargs
        self._given = self.arguments, outputs
        self.inputs: dict[str, Any] = {}
        self._name_at: dict[Path, str] = {}
        for path, x in tensors_by_path(self._given).items():
            name = identifier(text_of(path[1:]))
            self._name_at[path] = name = f"{name}_{len(self.inputs)}" if name in self.inputs else name
            self.inputs[name] = x.detach() if is_in_cache(path) else x

    def torch_run(self, side: Side, *, backward: bool) -> TorchRun:
        module = side.root.get_submodule(self._name)
        inputs = {name: copy_of(x).requires_grad_(x.requires_grad) for name, x in self.inputs.items()}
        held = {x.path: x.tensor for x in held_by(module)}
        with state_kept(module), torch.set_grad_enabled(backward):
            results, after = self._run(side, {name: changeable(x) for name, x in inputs.items()})
            before = {text_of(path): side.convert(x) for path, x in tensors_by_path(self.arguments).items()}
            written = {name: x for name, x in after.items() if name not in before or not is_same(x, before[name])}
            now = {x.path: x.tensor for x in held_by(module) if x.path in held}
            state = {path: x for path, x in now.items() if x is not held[path] and not is_same(x, held[path])}
            leaves = {name: x for name, x in (*inputs.items(), *module.named_parameters()) if x.requires_grad}
            if not (backward and leaves and (ends := [y for y in tensors_of(results) if y.requires_grad])):
                return TorchRun(results, written, state, {})
            found = torch.autograd.grad(ends, [*leaves.values()], list(map(torch.randn_like, ends)), allow_unused=True)
        return TorchRun(
            results, written, state, {name: x for name, x in zip(leaves, found, strict=True) if x is not None}
        )

    def function(self, side: Side, finish: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
        """Of the `inputs`. `finish` gets the results, and the tensors among the arguments as they are afterwards."""

        def run(module: Any, /, **inputs: Any) -> Any:
            results, after = self._run(side, inputs)
            return finish(after | results)

        # A module's parameters are found through the function that is called.
        return types.MethodType(run, side.root.get_submodule(self._name))

    def _run(self, side: Side, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        arguments, outputs = given = rebuilt(self._given, lambda path, x: side.convert(inputs[self._name_at[path]]))
        kwargs = {name: x for name, x in arguments.items() if name not in self._positional} | {**side.keywords}
        with self._stubs(side.root, outputs) as results:
            output = side.root.get_submodule(self._name)(*(arguments[name] for name in self._positional), **kwargs)
        cached = {id(x) for path, x in tensors_by_path(given).items() if is_in_cache(path)}
        own = {path: x for path, x in tensors_by_path(output).items() if not (is_in_cache(path) and id(x) in cached)}
        results |= {text_of((OUT, *path)): x for path, x in (own | numbers_by_path(output)).items()}
        return results, {text_of(path): x for path, x in tensors_by_path(arguments).items()}

    @contextlib.contextmanager
    def _stubs(self, root: Any, outputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Gives what the children are given."""
        waiting, handed = dict(self.stubbed), {}

        def stub(name: str, /, *args: Any, **kwargs: Any) -> Any:
            label = next((label for label, child in waiting.items() if child.name == name), None)
            if label is None or _settings(Arguments(args, kwargs)) != _settings((child := waiting.pop(label)).call):
                raise TcalcError(f"the two sides call {name} differently")
            for path, x in tensors_by_path(dict(enumerate(args)) | kwargs).items():
                if not is_in_cache(path) and path[0] not in self._ignored.get(child, ()):
                    handed[f"argument {text_of(path)} of {label}"] = x.clone()
            return outputs[label]

        with contextlib.ExitStack() as stack:
            for name in {child.name for child in waiting.values()}:
                # This and not `forward`, since a child's hooks have had their effect on what it gave.
                vars(child := root.get_submodule(name))["_call_impl"] = partial(stub, name)
                stack.callback(vars(child).pop, "_call_impl", None)
            yield handed
        if waiting:
            raise TcalcError(f"only one side calls {next(iter(waiting))}")


def _settings(call: Arguments) -> list[Any]:
    leaves = leaves_of([call.args, dict(sorted(call.kwargs.items()))])
    return [leaf for leaf in leaves if type(leaf) in (bool, int, float, str)]


def text_of(path: Path) -> str:
    return ".".join(map(str, path))
