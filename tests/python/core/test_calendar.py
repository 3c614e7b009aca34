"""A quota's edges in every zone, against Python's zoneinfo."""

import random
import zoneinfo
from datetime import UTC, datetime, timedelta

import pytest

from tidegate import MemoryStorage, Rule

END = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp())
DAY = 86400


def reading(zone, instant):
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None)


def first(is_past, early, late):
    while late - early > 1:
        middle = (early + late) // 2
        early, late = (early, middle) if is_past(middle) else (middle, late)
    return late


def edge(zone, local):
    """The first instant at which the zone's clock reads `local` or later."""
    one, other = (int(local.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    if reading(zone, one) == local:
        return one
    return first(lambda instant: reading(zone, instant) >= local, other, one)


def changes(zone):
    """Instants at which the offset changes, as far as a look every 25 days finds them."""

    def offset(instant):
        return datetime.fromtimestamp(instant, zone).utcoffset()

    before = offset(3 * DAY)
    for instant in range(28 * DAY, END, 25 * DAY):
        if (after := offset(instant)) != before:
            yield first(lambda t, old=before: offset(t) != old, instant - 25 * DAY, instant)
        before = after


def test_every_zone_from_1970_to_2100(clock):
    names = sorted(zoneinfo.available_timezones() - {"localtime"})
    assert len(names) > 400
    chance, checked = random.Random(13), 0
    for name in names:
        zone = zoneinfo.ZoneInfo(name)
        for instant in [*changes(zone), *(chance.randrange(3 * DAY, END) for _ in range(10))]:
            # An anchor near the change puts the edge in a gap or a fold.
            near = reading(zone, instant - 1) + timedelta(minutes=chance.randrange(-90, 90))
            local = near.replace(second=0)
            # A new store each time, since one whose clock runs back takes unknown keys as spent.
            storage = MemoryStorage(clock=clock)
            rule = Rule(storage, f"1/day in {name} from 2001-01-01T{local:%H:%M}")
            edges = [edge(zone, local + timedelta(days)) for days in range(-2, 4)]
            for clock.now in (edges[2] - 1, edges[2]):
                result = rule.acquire_sync(f"{instant} {clock.now}")
                assert result.reset_at == min(e for e in edges if e > clock.now), (name, local)
                checked += 1
    assert checked > 50_000


def test_the_process_zone_plays_no_part(clock, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    result = Rule(MemoryStorage(clock=clock), "1/month").acquire_sync("key")
    assert result.reset_at == datetime(2026, 2, 1, tzinfo=UTC).timestamp()


def test_an_unknown_zone_is_named():
    with pytest.raises(ValueError, match="Europe/Atlantis"):
        Rule("memory://", "1/day in Europe/Atlantis")


def test_pypis_zones_serve_where_the_system_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TZDIR", str(tmp_path / "absent"))
    midsummer = 1_782_000_000  # 2026-06-21T00:00Z, which is 02:00 in Berlin
    rule = Rule(MemoryStorage(clock=lambda: midsummer), "1/day in Europe/Berlin")
    assert rule.acquire_sync("k").reset_after == 22 * 3600
