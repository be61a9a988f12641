"""`tcalc PROGRAM NAME=VALUE ...`, which is a script of REPL commands, a batch, or a single evaluation."""

from __future__ import annotations

from tcalc.cli.evaluate import cluster_connection, evaluate, program_and_bindings
from tcalc.cli.options import CHECK_OPTIONS, DIFF_OPTIONS, Arguments, output_of
from tcalc.job import UPSTREAM, Request


def run(arguments: Arguments) -> int:
    _refuse_unused(arguments)
    scripts, bindings = program_and_bindings(arguments)
    if arguments.scripts or not arguments.plain:
        from tcalc.repl.lines import has_commands

        if any(map(has_commands, scripts)):
            from tcalc.cli.interactive import run_scripts

            return run_scripts(scripts, bindings, arguments)
    request = Request(scripts, arguments.grad, list(map(output_of, arguments.outputs)), arguments.asserts)
    request = request._replace(stored_type=arguments.store)
    inputs = bindings if arguments.upstream is None else {**bindings, UPSTREAM: arguments.upstream}
    with cluster_connection(arguments):
        return _route(arguments, request, inputs)


def _refuse_unused(arguments: Arguments) -> None:
    arguments.refuse(f"{CHECK_OPTIONS} {DIFF_OPTIONS}", "outside diff and check")
    if not arguments.outputs:
        arguments.refuse("--store --keep", "without -o")
    if not arguments.grad:
        arguments.refuse("--upstream", "without --grad")
    if arguments.shapes:
        flags = "--assert --explain --why --plot --dry-run --skip-existing"
        arguments.refuse(flags, "with --shapes, which computes nothing")


def _route(arguments: Arguments, request: Request, inputs: dict[str, str]) -> int:
    if any("{" in text for text in [*inputs.values(), *arguments.outputs]):
        from tcalc.cli.batch import has_patterns, run_batch

        if has_patterns(request, inputs):
            return run_batch(arguments, request, inputs)
    arguments.refuse("--stack --dry-run --skip-existing", "without a pattern, such as x=raw/{id}.npy")
    return evaluate(arguments, request, lambda session: session.bind_all(inputs))
