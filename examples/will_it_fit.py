"""Ask whether a Caffe network can train within a memory budget. No weights are needed."""

import argparse

import timlpy as tl

MIB = 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototxt", help="a Caffe network, such as AlexNet's deploy.prototxt")
    parser.add_argument("--batch", type=int, default=32, help="default: 32")
    parser.add_argument("--budget", default="1 GiB", help="default: 1 GiB")
    arguments = parser.parse_args()
    job = f"at batch {arguments.batch} in {arguments.budget}"

    net = tl.load(arguments.prototxt, max_batch_size=arguments.batch, memory_budget=arguments.budget)
    try:
        report = net.memory(training=True)
    except tl.MemoryBudgetError as error:
        print(f"No: it cannot train {job}. A budget of {error.minimum:,} bytes would do.")
        return 1
    print(report, end="\n\n")
    print(f"Yes: it trains {job}, using {report.planned / MIB:.1f} MiB.")
    print(f"Finding that out allocated {net.allocated} bytes of tensors.")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
