"""Loading tables. A run has up to four steps: `objects`, `reports`, `rates` and `derive`.

Each opens a `Step`, works out its rows, and hands them to `Step.load`, which commits them. What
the step found out goes to the ledger when it ends. `reports/` has a file for each stage that a
report's row passes.
"""
