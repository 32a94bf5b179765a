"""The root of every error that a user can act on."""


class MetaAdsError(Exception):
    """Something could not be done. The message says why, and what to do."""


class BadInput(MetaAdsError):
    """The settings, an option or a user's file has a mistake, so nothing was done."""
