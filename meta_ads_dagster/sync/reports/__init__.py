"""Loading the totals and the reports. `step.sync_reports` calls these stages in order:

1. `plan` picks the days to ask for, and reads what is stored of them.
2. `totals` reads Meta's own daily figures, and finds the days that were restated.
3. `extract` reads the due days, with one of the `requests` for several tables.
4. `normalize` types the rows, which `pages` hands it in batches.
5. `deleted_ads` reads the ads that a report has left out.
6. `carry_over` adds the stored rows and values that Meta has forgotten.
7. `audit` judges each day, and so decides whether its stored rows are replaced.
8. `load` turns the verdicts into rows and events, which `sync.step` commits and records.

`staged` has the three values that they hand on, and `sums` adds rows up.
"""
