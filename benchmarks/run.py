"""Time every feature beside its peers: `make bench`, or `make bench ONLY=TCA` for a part.

A run replaces the rows that it timed in the table of `docs/performance.md`.
"""

import re
import sys
from importlib import import_module
from pathlib import Path

from feature_maps import build_user_circuit
from harness import draw_rows, run_case

from qklab import FidelityKernel, ProjectedKernel, compute_loss_gradient

PAGE = Path(__file__).parents[1] / "docs/performance.md"
HEADER = ["Feature", "Size", "qklab", "Fastest peer", "Target", "Other peers", "Our fastest"]
MODULES = (
    "kernel_cases",
    "mps_cases",
    "training_cases",
    "model_cases",
    "search_cases",
    "command_cases",
)
TABLE = re.compile(r"(?m)(^\| Feature \|.*\n(?:\|.*\n)+)")


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def load_compiled_code():
    """Compile or load the simulators once, for all the forks that time them."""
    for n_qubits in (4, 30):
        X, circuit = 0.1 * draw_rows(4, n_qubits), build_user_circuit("chain", n_qubits)
        for kernel_class in (FidelityKernel, ProjectedKernel):
            kernel_class(circuit)(X)
            compute_loss_gradient(kernel_class(circuit), X, [0, 0, 1, 1])


def main(patterns):
    load_compiled_code()
    before, table, after = TABLE.split(PAGE.read_text("utf-8"), maxsplit=1)
    earlier_rows = {
        tuple(cell.strip() for cell in row.split("|")[1:3]): row for row in table.splitlines()
    }
    rows = [format_row(HEADER), format_row(["---"] * len(HEADER))]
    for module in MODULES:
        for case in import_module(module).generate_cases():
            if all(re.search(pattern, f"{case.feature} {case.size}") for pattern in patterns):
                rows.append(format_row(run_case(case)))
                print(rows[-1], flush=True)
            elif (case.feature, case.size) in earlier_rows:
                rows.append(earlier_rows[case.feature, case.size])
    PAGE.write_text(before + "\n".join(rows) + "\n" + after, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
