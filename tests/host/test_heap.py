import ctypes
import platform

import psutil
import pytest

from mava_like.host import heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_pages_below_the_top_of_the_heap_go_back_to_the_system(monkeypatch):
    monkeypatch.setattr(heap, "_SECONDS", 0)
    blocks = [ctypes.create_string_buffer(b"x" * 50_000) for _ in range(2000)]
    blocks = blocks[::-100]
    before = psutil.Process().memory_info().rss
    heap.HeapTrimmer().trim_if_due()
    assert before - psutil.Process().memory_info().rss > 50e6
