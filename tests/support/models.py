"""Models of the calls that `support.recording` has made on the host."""

from itertools import islice, product

from hypothesis import strategies as st
from support.recording import flat, played

from testbed.plan.tables.filesystems import resolve
from testbed.syscalls import posix_trace
from testbed.syscalls.ordered import OrderedStates
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.trace.format import Trace, TraceWriter

ORDERS = {name: resolve(name, {})[1].orders for name in ("ext4", "xfs", "btrfs", "ext4:data=journal")}


def model_of(made, orders=None, sector=4096):
    states = OrderedStates(made.model, [orders]) if orders else PosixStates(made.model, sector)
    scratch = made.folder.parent
    for name in ("captured", "model"):
        (scratch / name).unlink(missing_ok=True)
    captured = TraceWriter(scratch / "captured", 4096, 512)
    for _ in range(made.cut):
        captured.flush()
    captured.close()
    posix_trace.write(states, states.calls.record, Trace(scratch / "captured"), scratch / "model")
    return PosixCrashModel(Trace(scratch / "model"), states, None)


def every_state(model, cut):
    choices = model.epoch_at(cut).within(cut, cut).choices
    chosen = islice(product(*choices.values()), 5000)
    return (model.state(cut, dict(zip(choices, one, strict=True))) for one in chosen)


def contents(model, states, paths):
    """What these paths hold, together, in each state."""
    trees = (flat(model.tree(state)) for state in states)
    return {tuple(tree[path][-1] if path in tree else None for path in paths) for tree in trees}


def at_the_end(steps, paths, orders=None, sector=4096):
    with played(steps) as made:
        model = model_of(made, orders, sector)
        return contents(model, every_state(model, model.last_cut), paths)


def drawn(data, model):
    cut = data.draw(st.integers(0, model.last_cut))
    choices = model.epoch_at(cut).within(cut, cut).choices
    return cut, model.state(cut, {s: data.draw(st.sampled_from(list(one))) for s, one in choices.items()})
