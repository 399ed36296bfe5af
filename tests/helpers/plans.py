"""What a network's plan would run."""

from timlpy._ir import Loop


def planned_ops(net, *, training=False):
    """(op, whether it runs on slices of the batch), for the program that takes a full batch."""

    def walk(steps, sliced):
        for step in steps:
            yield from walk(step.body, sliced or step.sliced) if isinstance(step, Loop) else [(step, sliced)]

    layouts = net._session.plan(net._session.request(training=training)).layouts
    return list(walk((layouts["train"] if training else layouts.get("many") or layouts["one"]).steps, False))
