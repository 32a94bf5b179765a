"""`Scope` against plain sets of accounts and days."""

from hypothesis import given

from meta_ads_dagster_tests.lake.example import cells, coverages, frame, full, scope_of

EVERY_CELL = frame(full(1)).collect()


def matched(scope):
    return set(EVERY_CELL.filter(scope.contains()).select("account_id", "date_start").rows())


@given(coverages)
def test_it_contains_its_accounts_days_and_no_others(covered):
    scope = scope_of(covered)
    assert matched(scope) == cells(covered)
    assert bool(scope) == bool(cells(covered))


@given(coverages, coverages)
def test_set_operations(a, b):
    left, right = scope_of(a), scope_of(b)
    assert matched(left | right) == cells(a) | cells(b)
    assert matched(left & right) == cells(a) & cells(b)
    assert matched(left ^ right) == cells(a) ^ cells(b)
    assert matched(left - right) == cells(a) - cells(b)
