"""Runs the benchmarks, and fails if one misses its gate."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

# Each is read once, as PyTorch or torchops loads.
VARIANTS = {
    "huge_pages": {"THP_MEM_ALLOC_ENABLE": "1"},
    "avx2": {
        "TORCHOPS_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    },
}


def main() -> int:
    known = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("ops", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="run just the suites with this in their title")
    parser.add_argument("--seconds", type=float, default=3, help="least time to spend on a row")
    parser.add_argument("--huge-pages", action="store_true", help="give PyTorch huge pages too")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks")
    options = parser.parse_args()
    if unknown := set(options.ops) - set(known):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if options.write and options.only:
        parser.error("--write needs every suite of an op, so it cannot go with --only")
    variants = [variant for variant in VARIANTS if getattr(options, variant)]
    for variant in variants:
        os.environ.update(VARIANTS[variant])

    import torch

    from benchmarks import harness, measure, report

    gpu = options.device == "cuda"
    if gpu and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a CUDA build of torch")
    if gpu:
        torch.set_default_device("cuda")
        torch.backends.cudnn.allow_tf32 = False  # both sides compute in float32
        variants.append("cuda")
    comparisons_only = bool(variants)  # and no gates: those are set for the plain CPU run
    machine = measure.describe_machine()
    print(machine, end="\n\n")
    passed = True
    for name in options.ops or known:
        tables = []
        suites = importlib.import_module(f"benchmarks.bench_{name}").SUITES
        peers = {suite.needs for suite in suites if isinstance(suite, harness.Comparison)}
        if missing := sorted(peer for peer in peers if not importlib.util.find_spec(peer)):
            print(f"Skipped {name}, for lack of {', '.join(missing)}: see `make bench-peers`.\n")
            continue
        for suite in suites:
            wanted = isinstance(suite, harness.Comparison) or not comparisons_only
            if wanted and options.only.lower() in suite.title.lower():
                tables.append(suite.run(options.seconds))
                print(report.markdown(tables[-1]), flush=True)
        passed &= all(table.passed for table in tables)
        if options.write and tables:
            report.write_results("_".join([name, *variants]), machine, tables)
    return 0 if passed or comparisons_only else 1


if __name__ == "__main__":
    sys.exit(main())
