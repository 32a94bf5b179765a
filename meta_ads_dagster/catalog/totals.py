"""Each account's own daily totals, which decide what is read and check what was loaded."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import (
    END_AT,
    IS_RETAINED,
    READ_AT,
    REPORT_MONTH,
    START_AT,
    VERSION_COLUMNS,
    Grain,
)

_METRICS = ("clicks", "actions", "action_values")
# Unless a request names its windows, Meta may withhold an account's actions.
_WINDOWS = ("7d_click", "1d_view")


@dataclass(frozen=True, kw_only=True)
class Totals(Report):
    """`account_totals` as it is stored: every version of each day's totals."""

    def __post_init__(self) -> None:
        names = ("account_id", "date_start", "account_currency", "spend", "impressions")
        self._derive(
            description=(
                "One row per account, day and version of that day's totals, as Meta gave them for "
                f"the whole account. Filter on `{END_AT} IS NULL` for the current ones."
            ),
            columns=(
                *map(self.request.column, (*names, *self.metrics)),
                *VERSION_COLUMNS,
                *map(self.request.column, (READ_AT, IS_RETAINED, REPORT_MONTH)),
            ),
            key=("account_id", "date_start", START_AT),
            definition=f"{self.request.definition} scd_type=SCD_TYPE_2",
            grain=Grain.DAY,
        )

    @cached_property
    def request(self) -> Report:
        """The plain report that Meta is asked for."""
        return Report(
            name=self.name,
            level=self.level,
            windows=self.windows,
            metrics=self.metrics,
            omitted=self.omitted,
        )

    @property
    def fields(self) -> tuple[str, ...]:
        """What to ask Meta for."""
        return self.request.fields


def account_totals(windows: Iterable[str] = ()) -> Totals:
    """The totals, with `7d_click`, `1d_view` and these attribution windows."""
    return Totals(
        name="account_totals",
        level="account",
        windows=tuple(sorted({*_WINDOWS, *windows})),
        metrics=_METRICS,
        omitted=frozenset({"account_name"}),
        keeps_history=True,
    )
