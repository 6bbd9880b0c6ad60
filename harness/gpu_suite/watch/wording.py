"""Two snapshots of a value as short "before" and "after" texts that show where they differ."""

from gpu_suite.model.records import Change
from gpu_suite.model.text import cut
from gpu_suite.secrets import looks_secret
from gpu_suite.watch.snapshots import Node

SECRET = "<secret>"
_PLAIN = ("dict", "list", "tuple", "set")
_MOST_PARTS = 4
_MOST_LEVELS = 6
_LONGEST = 200


def change(what: str, before: str | None, after: str | None) -> Change:
    """For values known to differ, even where the difference cannot be shown."""
    if before == after:
        after = f"{after} (changed)"
    return {"what": what, "before": before, "after": after}


def compare(what: str, old: Node | None, new: Node | None) -> Change:
    name = what.rpartition(":")[2].rpartition(".")[2]
    before, after = (
        None if node is None else shown(name, node, other)
        for node, other in ((old, new), (new, old))
    )
    return change(what, before, after)


def shown(name: str, node: Node, other: Node | None) -> str:
    """With the parts in which it differs from the other."""
    return cut(_show(node, other, looks_secret(name), _MOST_LEVELS), _LONGEST)


def _show(node: Node, other: Node | None, secret: bool, levels: int) -> str:
    if not node.brackets:
        return SECRET if secret and node.text.startswith(("'", '"', "b'", 'b"')) else node.text
    parts = node.parts or {}
    theirs = (other.parts if other else None) or {}
    labels = list(parts) if levels > 0 else []
    if len(labels) > _MOST_PARTS:
        differing = [label for label in labels if parts[label] != theirs.get(label)]
        labels = differing[:_MOST_PARTS]
    texts = []
    for label in labels:
        part, counterpart = parts[label], theirs.get(label)
        prefix = label_of(label)
        below = levels - 1 if counterpart and part != counterpart else min(levels - 1, 1)
        texts.append(prefix + _show(part, counterpart, secret or looks_secret(prefix), below))
    size = max(node.mark, len(parts))
    if len(texts) < size or (node.parts is None and node.text not in _PLAIN):
        texts.append(f"... {node.mark:,} in all" if node.mark else "...")
    if node.text == "set" and not texts:
        return "set()"
    name = "" if node.text in _PLAIN else node.text
    return f"{name}{node.brackets[0]}{', '.join(texts)}{node.brackets[1]}"


def label_of(label: str) -> str:
    """Drop what only keeps labels apart: ``#position``, and ``position#`` before a key."""
    position, found, rest = label.partition("#")
    if found and not position:
        return ""
    return rest if found and position.isdigit() else label
