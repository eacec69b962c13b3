"""The short form of benchmarks/web.py."""

import pytest

from benchmarks import web


@pytest.mark.parametrize("server", ["gunicorn", pytest.param("uvicorn", marks=pytest.mark.soak)])
@pytest.mark.slow
def test_the_example_holds_under_disconnects_erasures_and_kills(either_storage, server, tmp_path):
    pytest.importorskip(server)
    crowd = web.measure(server, either_storage | {"embeddings": "local"}, 30, 3, tmp_path)
    assert crowd.problems == []
    assert crowd.erased and crowd.counts["kills"] and crowd.counts["disconnects"]
    # The audit notices a turn that was acknowledged and is not there, and words that have crossed.
    user = min(set(crowd.finished) - crowd.erased)
    crowd.acknowledged[user]["Never sent"] = "From user999x"
    crowd.audit(either_storage | {"embeddings": False})
    assert len(crowd.problems) == 2
