"""Loading the totals and the reports. `step` takes a report's rows through these stages:

1. `totals` reads Meta's own daily figures, and finds the days that were restated.
2. `extract` reads the days that are due, with one of the `requests` for several tables.
3. `normalize` types each page as it arrives.
4. `carry_over` adds the stored rows and values that Meta has forgotten.
5. `audit` judges each day. It alone decides whether stored rows are replaced.
6. `record` turns the verdicts into the rows to load and the events for the ledger.

`staged` has the values that they hand on, and `sums` adds rows up.
"""
