import os

import pytest

from probe_tui.core.engine.cache.result_cache import ResultCache, open_cache


def key(number):
    return f"{number:064x}"


@pytest.fixture
def cache(tmp_path):
    cache = open_cache(tmp_path / "cache", [])
    cache.store(key(0), b"kept")
    assert cache.load(key(0)) == b"kept"
    return cache


def test_it_is_private(cache):
    assert not any(path.stat().st_mode & 0o077 for path in (cache.folder, *cache.folder.iterdir()))


@pytest.mark.parametrize("name", [".", key(0)])
def test_what_others_may_write_is_not_loaded(cache, name):
    (cache.folder / name).chmod(0o770)
    assert cache.load(key(0)) is None


def test_what_another_user_owns_is_not_loaded(cache, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.load(key(0)) is None


def test_an_entry_under_another_name_is_not_loaded(cache):
    (cache.folder / key(0)).rename(cache.folder / key(1))
    assert cache.load(key(1)) is None


def test_it_stays_bounded_and_drops_the_least_recently_used(cache):
    small = ResultCache(cache.folder, max_bytes=1 << 20)
    left_by_a_kill = cache.folder / f"{key(0)}.{'0' * 16}.part"
    left_by_a_kill.touch()
    for path in cache.folder.iterdir():
        os.utime(path, (0, 0))
    for number in range(1, 60):
        assert small.load(key(0)) == b"kept"
        small.store(key(number), bytes(50_000))
        os.utime(cache.folder / key(number), (number, number))
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= small.max_bytes
    assert small.load(key(1)) is None and small.load(key(58)) is not None
    assert not left_by_a_kill.exists()
