"""Runs the benchmarks, and fails if one misses its gate."""

import argparse
import importlib
import os
import sys
from dataclasses import replace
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
    parser.add_argument("--brief", action="store_true", help="try just one row of an op")
    parser.add_argument("--huge-pages", action="store_true", help="give PyTorch huge pages too")
    parser.add_argument("--avx2", action="store_true", help="hold PyTorch and ours to AVX2")
    parser.add_argument("--any-speed", action="store_true", help="fail only on a wrong result")
    parser.add_argument("--write", action="store_true", help="update the data, and the pages")
    options = parser.parse_args()
    if unknown := set(options.ops) - set(known):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if options.write and options.brief:
        parser.error("--write needs whole tables, so it cannot go with --brief")
    variants = [variant for variant in VARIANTS if getattr(options, variant)]
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler announces each of its runs
    for variant in variants:
        os.environ.update(VARIANTS[variant])

    import torch

    import torchops
    from benchmarks import harness, measure, pages
    from benchmarks.table import Table

    gpu = options.device == "cuda"
    if gpu and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a CUDA build of torch")
    measure.device = torch.device(options.device)
    if options.brief:
        measure.least_turns = 0
    variants += ["cuda"] * gpu
    gated = not (variants or options.brief)  # gates are for the plain CPU run
    machine = measure.describe_machine()
    print(machine, end="\n\n")
    finished: list[Table] = []
    for name in options.ops or known:
        module = importlib.import_module(f"benchmarks.bench_{name}")
        suites = getattr(module, "CUDA_SUITES", module.SUITES) if gpu else module.SUITES
        if not gated:
            suites = [replace(s, gate=None) for s in suites if isinstance(s, harness.Comparison)]
        if options.brief:
            suites = [
                replace(suite, rows=[suite.brief_row or suite.rows[0]]) for suite in suites[:1]
            ]
        tables = []
        for suite in (s for s in suites if options.only.lower() in s.title.lower()):
            if not harness.installed(peer := getattr(suite, "needs", "torch")):
                print(f"Skipped {suite.title}, for lack of {peer}: see docs/benchmarks.md.\n")
                continue
            torchops.keep_memory(0)  # see harness.keeping_memory
            tables.append(replace(suite.run(options.seconds), machine=machine))
            print(pages.markdown(tables[-1]), pages.judgement(tables[-1]), sep="\n", flush=True)
        finished += tables
        if options.write and tables and not options.huge_pages:
            pages.record("_".join([name, *variants]), [suite.title for suite in suites], tables)
    if options.write and options.huge_pages:
        pages.record_huge_pages(finished)
    return int(not all(t.is_right and (t.passed or options.any_speed) for t in finished))


if __name__ == "__main__":
    sys.exit(main())
