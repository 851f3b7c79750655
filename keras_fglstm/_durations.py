"""Show times in a unit that suits them, for records of hours as for those of years."""

LONG_HOURS = 15 * 24


def axis_unit(hours: float) -> tuple[str, int]:
    """The unit for an axis that ends at this time, and the hours in that unit."""
    return ("Days", 24) if hours > LONG_HOURS else ("Hours", 1)


def window_text(minutes: float) -> str:
    days, rest = divmod(minutes, 24 * 60)
    return f"{days:g} days" if days > 1 and not rest else f"{minutes:g} minutes"
