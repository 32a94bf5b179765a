"""Work as another process would do it, and what is left of an account afterwards."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl


def elsewhere(work, *arguments, **options):
    """A new thread shares neither a sync's memory of the lake nor its Dagster run."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **options).result()


def names_account(name, content, account):
    """Whether a data file, a commit or a checkpoint has the account's id anywhere."""
    if name.endswith(".parquet"):
        return account in repr(pl.read_parquet(content).rows())
    return account.encode() in content


def traces_of(folder, account):
    files = (file for file in folder.rglob("*") if file.is_file())
    found = (file for file in files if names_account(file.name, file.read_bytes(), account))
    return sorted(str(file.relative_to(folder)) for file in found)
