"""One evaluation as the command line asks for it: inputs in, and each result to its file or back to the caller."""

from tcalc.job.evaluation import Job, Outcome, Printed, Request, holds_nan, takes_stdout
from tcalc.job.inputs import STDIN, UPSTREAM, CommandSession, explaining_file_names, with_stores, without_data
from tcalc.job.writing import open_kept, save_results

__all__ = [
    "STDIN",
    "UPSTREAM",
    "CommandSession",
    "Job",
    "Outcome",
    "Printed",
    "Request",
    "explaining_file_names",
    "holds_nan",
    "open_kept",
    "save_results",
    "takes_stdout",
    "with_stores",
    "without_data",
]
