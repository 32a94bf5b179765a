"""Keeping secrets out of Dagster's config, which holds only references to them.

The launchpad shows a resource's config and sends it back with the run. A secret in it would be
shown, or be masked with asterisks that the run then takes for the secret.
"""

import hashlib
import os

import dagster as dg

from meta_ads_dagster.config import API_URL, read_variable, variables_from_file

_VARIABLE = "env:"
_GIVEN = "given:"

_given: dict[str, str] = {}
"""The secrets that this process was given as text. Each process loads the definitions itself."""


def reference_to(secret: str) -> str:
    """The text that stands for a secret, or for the `EnvVar` that holds it."""
    if isinstance(secret, dg.EnvVar):
        return f"{_VARIABLE}{secret.env_var_name}"
    if secret.startswith((_VARIABLE, _GIVEN)):
        return secret
    reference = f"{_GIVEN}{digest(secret)}"
    _given[reference] = secret
    return reference


def resolve(reference: str, api_url: str) -> str | None:
    """The secret as it is now, or None if it is not set.

    If `.env` has come to name another API than `api_url`, its new secrets are not for this one.
    """
    if not reference.startswith(_VARIABLE):
        return _given.get(reference)
    name = reference.removeprefix(_VARIABLE)
    if env_file_names_another_api(api_url):
        return os.environ.get(name, "").strip() or None
    return read_variable(name)


def env_file_names_another_api(api_url: str) -> bool:
    return variables_from_file().get(API_URL, api_url).rstrip("/") != api_url.rstrip("/")


def describe(reference: str) -> str:
    """Where the secret comes from, for a message."""
    is_variable = reference.startswith(_VARIABLE)
    return reference.removeprefix(_VARIABLE) if is_variable else "the resource's access_token"


def digest(secret: str) -> str:
    """Tells secrets apart without giving them away."""
    return hashlib.sha256(secret.encode()).hexdigest()[:12]
