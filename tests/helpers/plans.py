"""What a network's plan would run."""

from dataclasses import replace

from timlpy._compiler import make_plan
from timlpy._ir import Loop
from timlpy._targets.desktop import DESKTOPS


def planned_ops(net, *, training=False, isa=None):
    """(op, whether it runs on slices of the batch), for the program that takes a full batch."""

    def walk(steps, sliced):
        for step in steps:
            yield from walk(step.body, sliced or step.sliced) if isinstance(step, Loop) else [(step, sliced)]

    request = net._session.request(training=training)
    layouts = (
        make_plan(replace(request, target=DESKTOPS[isa])) if isa else net._session.plan(request)
    ).layouts
    return list(walk((layouts["train"] if training else layouts.get("many") or layouts["one"]).steps, False))
