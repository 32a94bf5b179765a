"""The scenarios. Each yields rows of the table, and has its method as its docstring."""

from benchmarks.scenarios import (
    calls,
    features,
    history,
    large_lake,
    ledger,
    mirror,
    refreshes,
    rows,
)

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        refreshes.storage,
        refreshes.latency,
        refreshes.rewritten,
        refreshes.refresh,
        refreshes.accounts,
        history.history,
        ledger.ledger,
        rows.throughput,
        rows.memory,
        calls.realistic,
        calls.calls,
        calls.failures,
        large_lake.large_lake,
        mirror.mirror,
        features.features,
    )
}
IN_THE_TABLE = [name for name in SCENARIOS if name not in ("mirror", "features")]
