"""Time zones and Unix times that work for any year. Windows knows only the years from 1970 to 3000."""

from datetime import UTC, datetime, timedelta, tzinfo

from dateutil.tz import tzlocal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment_at(seconds: float, zone: tzinfo) -> datetime:
    """In place of `datetime.fromtimestamp`, which asks the system."""
    return (_EPOCH + timedelta(seconds=seconds)).astimezone(zone)


class MachineZone(tzlocal):
    """A year that Windows does not know has the summer time of the nearest leap year that it does."""

    def utcoffset(self, dt: datetime | None) -> timedelta | None:
        return super().utcoffset(dt and _in_known_year(dt))

    def dst(self, dt: datetime | None) -> timedelta | None:
        return super().dst(dt and _in_known_year(dt))

    def tzname(self, dt: datetime | None) -> str:
        return super().tzname(dt and _in_known_year(dt))

    def is_ambiguous(self, dt: datetime | None) -> bool:
        return super().is_ambiguous(dt and _in_known_year(dt))


def _in_known_year(moment: datetime) -> datetime:
    return moment if 1970 < moment.year < 3000 else moment.replace(year=1972 if moment.year <= 1970 else 2996)
