"""Keeps Python's garbage collector from searching what a command makes while it starts."""

import gc

import click


def pause_collector() -> None:
    """Until `resume_collector` or the command's end. Imports and the ledger leave no garbage."""
    gc.disable()
    click.get_current_context().call_on_close(resume_collector)


def resume_collector() -> None:
    if not gc.isenabled():
        # These two move every object to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
