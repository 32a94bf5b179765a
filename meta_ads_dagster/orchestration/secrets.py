"""Keeping secrets out of Dagster's config, which holds only references to them.

The launchpad shows a resource's config and sends it back with the run. A secret in it would be
shown, or be masked with asterisks that the run then takes for the secret.
"""

import hashlib

import dagster as dg

from meta_ads_dagster.config import read_variable

_VARIABLE = "env:"
_GIVEN = "given:"

_given: dict[str, str] = {}
"""The secrets that this process was given as text. Each process loads the definitions itself."""


def reference_to(secret: str) -> str:
    """The text that stands for a secret, or for the `EnvVar` that holds it."""
    if isinstance(secret, dg.EnvVar):
        return f"{_VARIABLE}{secret.env_var_name}"
    if is_reference(secret):
        return secret
    reference = f"{_GIVEN}{digest(secret)}"
    _given[reference] = secret
    return reference


def is_reference(text: object) -> bool:
    """Whether this already stands for a secret, as in the config that Dagster keeps."""
    return type(text) is str and text.startswith((_VARIABLE, _GIVEN))


def resolve(reference: str) -> str | None:
    """The secret as it is now, or None if it is not set."""
    name = variable_of(reference)
    return read_variable(name) if name else _given.get(reference)


def variable_of(reference: str) -> str | None:
    """The variable that holds the secret, unless it was given as text."""
    return reference.removeprefix(_VARIABLE) if reference.startswith(_VARIABLE) else None


def digest(secret: str) -> str:
    """Tells secrets apart without giving them away."""
    return hashlib.sha256(secret.encode()).hexdigest()[:12]
