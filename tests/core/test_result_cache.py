import os

import pytest

from probe_tui.core.engine.cache.result_cache import ResultCache, open_cache


def key(number):
    return f"{number:064x}"


@pytest.fixture
def shelf(tmp_path):
    shelf = open_cache(tmp_path / "cache", [])
    shelf.store(key(0), b"kept")
    assert shelf.load(key(0)) == b"kept"
    return shelf


def test_it_is_private(shelf):
    assert not any(path.stat().st_mode & 0o077 for path in (shelf.folder, *shelf.folder.iterdir()))


@pytest.mark.parametrize("name", [".", key(0)])
def test_what_others_may_write_is_not_loaded(shelf, name):
    (shelf.folder / name).chmod(0o770)
    assert shelf.load(key(0)) is None


def test_what_another_user_owns_is_not_loaded(shelf, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert shelf.load(key(0)) is None


def test_an_entry_under_another_name_is_not_loaded(shelf):
    (shelf.folder / key(0)).rename(shelf.folder / key(1))
    assert shelf.load(key(1)) is None


def test_it_stays_bounded_and_drops_the_least_recently_used(shelf):
    small = ResultCache(shelf.folder, max_bytes=1 << 20)
    left_by_a_kill = shelf.folder / f"{key(0)}.{'0' * 16}.part"
    left_by_a_kill.touch()
    for path in shelf.folder.iterdir():
        os.utime(path, (0, 0))
    for number in range(1, 60):
        assert small.load(key(0)) == b"kept"
        small.store(key(number), bytes(50_000))
        os.utime(shelf.folder / key(number), (number, number))
        assert sum(path.stat().st_size for path in shelf.folder.iterdir()) <= small.max_bytes
    assert small.load(key(1)) is None and small.load(key(58)) is not None
    assert not left_by_a_kill.exists()
