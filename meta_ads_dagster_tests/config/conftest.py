import os
from pathlib import Path
from textwrap import dedent
from unittest import mock

import pytest

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings


@pytest.fixture(autouse=True)
def _empty_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = {k: v for k, v in os.environ.items() if not k.startswith(("META_ADS_", "BUNDLE_VAR_"))}
    with mock.patch.dict(os.environ, others, clear=True):
        yield


@pytest.fixture
def write():
    def write(text, name="meta_ads.yaml"):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def load(write):
    def load(text):
        write(text)
        return load_settings()

    return load


@pytest.fixture
def mistakes(write):
    """The lines of the error that loading raises, after writing `text` as meta_ads.yaml."""

    def mistakes(text=None):
        if text is not None:
            write(text)
        with pytest.raises(SettingsError) as raised:
            load_settings()
        return str(raised.value).splitlines()

    return mistakes
