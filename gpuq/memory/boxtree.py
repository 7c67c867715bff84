"""A set of boxes that finds those that meet a given one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

Box: TypeAlias = tuple[tuple[int, int], ...]
"""A range [lo, hi) on each axis, none of them empty."""

# The period of an axis that does not wrap around: no address or count reaches it.
UNBOUNDED = 1 << 64


class Node:
    """A leaf has a `value`. A branch has two `children`, and a box that bounds theirs."""

    def __init__(self, key: int, bit: int, box: Box, value: Any, children: list[Node]) -> None:
        self.key = key  # the keys below a branch agree with this above `bit`, and differ at it
        self.bit = bit  # -1 in a leaf
        self.box = box
        self.value = value
        self.children = children


class BoxTree:
    """A bounding volume hierarchy, in the shape of a crit-bit tree of the boxes' keys.

    Keys are distinct and not negative. Any will give right answers, and a search takes about
    log(n) steps if boxes with close keys lie close together. The tree needs no rebalancing, no
    recursion and no reference cycle, so a value is freed as soon as its tree is.

    Each axis is a circle with the given period, on which a range may run past the end.
    """

    def __init__(self, periods: tuple[int, ...]) -> None:
        self.periods = periods
        self.root: Node | None = None

    def add(self, key: int, box: Box, value: object) -> None:
        leaf = Node(key, -1, box, value, [])
        if self.root is None:
            self.root = leaf
            return
        path = self._path(key)
        sibling = path.pop()
        bit = (key ^ sibling.key).bit_length() - 1
        children = [sibling, leaf] if key >> bit & 1 else [leaf, sibling]
        self._graft(path, key, Node(key, bit, _union(box, sibling.box), None, children))

    def remove(self, key: int) -> None:
        path = self._path(key)
        leaf = path.pop()
        assert leaf.key == key and not leaf.children
        if path:
            parent = path.pop()
            self._graft(path, key, parent.children[parent.children[0] is leaf])
        else:
            self.root = None

    def meeting(self, box: Box) -> Iterator[Node]:
        """The leaves that meet `box`, in the order of their keys."""
        pending = [] if self.root is None else [self.root]
        while pending:
            node = pending.pop()
            if self._meets(node, box):
                if node.children:
                    pending += reversed(node.children)
                else:
                    yield node

    def lowest(self, box: Box) -> Node | None:
        """Of the leaves that meet `box`, one that starts first on the last axis."""
        best = None
        pending = [] if self.root is None else [self.root]
        while pending:
            node = pending.pop()
            if (best is None or _start(node) < _start(best)) and self._meets(node, box):
                if node.children:
                    pending += sorted(node.children, key=_start, reverse=True)
                else:
                    best = node
        return best

    def _meets(self, node: Node, box: Box) -> bool:
        for axis, period in enumerate(self.periods):
            lo, hi = node.box[axis]
            start, end = box[axis]
            if (start - lo) % period >= hi - lo and (lo - start) % period >= end - start:
                return False
        return True

    def _path(self, key: int) -> list[Node]:
        """From the root to the leaf of `key`, or to the node beside which that would go."""
        node = self.root
        assert node is not None
        path = [node]
        while node.children and not (key ^ node.key) >> node.bit + 1:
            node = node.children[key >> node.bit & 1]
            path.append(node)
        return path

    def _graft(self, path: list[Node], key: int, node: Node) -> None:
        """Put `node` below the end of `path`, on the side of `key`, and refit the boxes above."""
        if not path:
            self.root = node
            return
        path[-1].children[key >> path[-1].bit & 1] = node
        for branch in reversed(path):
            box = _union(branch.children[0].box, branch.children[1].box)
            if box == branch.box:
                break
            branch.box = box


def _union(first: Box, second: Box) -> Box:
    ranges = []
    for axis, (lo, hi) in enumerate(first):
        start, end = second[axis]
        ranges.append((lo if lo < start else start, hi if hi > end else end))
    return tuple(ranges)


def _start(node: Node) -> int:
    return node.box[-1][0]
