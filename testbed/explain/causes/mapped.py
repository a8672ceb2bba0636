"""For a mapped file whose stores are not in the record, what is put back is the file as the execution left it."""

from testbed.base import spans, text
from testbed.explain.causes.cause import Cause
from testbed.explain.causes.not_synced import FILE_NOT_SYNCED
from testbed.explain.causes.sentences import file
from testbed.explain.context import ViolationContext
from testbed.syscalls.model import Mapping, Sync

_MAX_FILES = 4


def not_synced(context: ViolationContext) -> Cause | None:
    """A record is lost, and comes back with those pages of a mapped file that were not synced since it began."""
    record, final_disk = context.record, context.trace.session.prepared.final
    if context.explanation.subject[0] != "lost" or not record or not record.ack or not final_disk:
        return None
    mappings = {one.node: one for one in context.calls.unseen_mappings if one.call.had_begun(record.ack)}
    if not mappings:
        return None
    comparison, experiments = context.comparison, context.real_experiments
    final, paths = context.trace.reader.crashed(final_disk).tree, comparison.expected.paths()
    began = record.begin or context.ack_before(record.ack)
    since = [
        one
        for one in context.calls.syncs
        if not one.call.had_begun(began) and one.call.had_returned(context.cut)
    ]
    for node, mapping in list(mappings.items())[:_MAX_FILES]:
        if node not in paths or (same := final.find(paths[node])) is None:
            continue
        own = [one for one in since if one.node in (None, node)]
        synced = spans.union(one.part or (0, spans.NEVER) for one in own if one.call.call.syncs)
        tree, whole = comparison.with_(comparison.missing), final.nodes[same].content
        unsynced = spans.subtract(whole.differing(tree.nodes[node].content), synced)
        for part in spans.intersect(unsynced, [(0, whole.size - 1)]):
            tree.edit(node).content.copy_from(whole, part)
        seen = experiments.observe(tree)
        # The file may hold a later value of the key by then.
        if not all(experiments.is_wrong(seen, cut) for cut in (context.cut, context.trace.model.last_cut)):
            return _cause(mapping, paths[node], own, record.key, record.ack)
    return None


def _cause(mapping: Mapping, path: str, syncs: list[Sync], key: str, ack: int) -> Cause:
    sentence = f"{file(path)} was mapped for writing, and was not synced before the ack of {text.quoted(key)}"
    remarks = {mapping.call: "its stores are lost"}
    for one in syncs[-1:]:
        remarks[one.call] = "does not cover them"
        name = one.call.call.name
        sentence += (
            f"; its {name} covers another range" if one.call.call.syncs else f"; this {name} promises nothing"
        )
    advice = f"msync the changed pages of {file(path)} with MS_SYNC, before the ack"
    return Cause(FILE_NOT_SYNCED, sentence, mapping.call, advice, remarks, ack, [path])
