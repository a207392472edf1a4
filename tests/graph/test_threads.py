import threading
import time

from mava_like.graph import runtime


def test_background_work_reuses_its_threads_and_never_waits_for_one():
    node, threads = runtime.current(), set()
    for _ in range(200):
        threads.add(node.submit(threading.current_thread).result())
        time.sleep(0.001)
    assert len(threads) < 20
    barrier = threading.Barrier(30, timeout=60)
    futures = [node.submit(barrier.wait) for _ in range(30)]
    assert sorted(future.result() for future in futures) == list(range(30))
