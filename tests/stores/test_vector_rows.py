"""The vectors of a short history are read from SQL once, and follow what any process writes there."""

import numpy as np
import pytest

from mempage.stores.vectors.rows import Rows


def test_vectors_in_memory_follow_another_writer(make_memory):
    store = make_memory()._store
    scope = store.scope(create=True)._replace(dimension=6)
    ours, theirs, held = Rows(store.db), Rows(store.db), set()
    axes = np.eye(6)
    for added, deleted in [([], []), ([2], []), ([4], []), ([1], []), ([5], [4]), ([3], [5]), ([], [1, 2, 3])]:
        if added:
            theirs.upsert(scope, {"ids": list(map(str, added)), "embeddings": axes[added]})
        theirs.delete(scope, list(map(str, deleted)))
        held = held.union(added).difference(deleted)
        found = ours.nearest(scope, [range(6)], 2)
        assert list(found) == list(map(str, sorted(held, reverse=True)[:2]))
        assert list(found.values()) == pytest.approx([int(key) / 55**0.5 for key in found])
        assert {key: vector.argmax() for key, vector in ours.get(scope, ["1", "4"]).items()} == {
            str(row): row for row in held & {1, 4}
        }
