"""When a reminder is due and how it repeats, as that is stored."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import count
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

DAY_CODES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAY = f"(?:{'|'.join(DAY_CODES)})"
EVERY = rf"(?:[1-9]\d{{0,3}} (?:minute|hour|day|week|month|year)|{_DAY}(?:,{_DAY})*)"
SECONDS = {"second": 1, "minute": 60, "hour": 3600}


class Schedule(NamedTuple):
    due: float
    every: str = ""
    """Empty, or of the form `EVERY`: "2 week" or "mon,thu"."""
    start: str = ""
    """The time on the wall from which repeats count, so that neither summer time nor a short month shifts them."""

    def after(self, now: float, zone: tzinfo) -> float:
        """The first repeat that is still to come."""
        number, _, unit = self.every.partition(" ")
        if unit in SECONDS:
            step = int(number) * SECONDS[unit]
            return self.due + ((now - self.due) // step + 1) * step
        return next(at for wall in self._walls() if (at := wall.replace(tzinfo=zone).timestamp()) > now)

    def _walls(self) -> Iterator[datetime]:
        start = datetime.fromisoformat(self.start)
        number, _, unit = self.every.partition(" ")
        if unit:
            step = relativedelta(**{f"{unit}s": int(number)})  # type: ignore[arg-type]
            return (start + step * times for times in count())
        return (day for days in count() if DAY_CODES[(day := start + timedelta(days)).weekday()] in self.every)
