"""The storage libraries' errors, as they word them, and what the user is told."""

import traceback

import pytest
from deltalake.exceptions import DeltaError

from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.tables import Lake


@pytest.mark.parametrize(
    ("said", "told"),
    [
        (
            '403 Forbidden\n \x1b[31m↳\x1b[0m <?xml version="1.0"?>\n<Error><Code>ExpiredToken'
            "</Code><Message>Expired.</Message><Token-0>hunter2</Token-0></Error>",
            "403 Forbidden: ExpiredToken",
        ),
        (
            "Error performing GET https://a.example/lake/x?sv=2024&sig=hunter2 in 2ms",
            "Error performing GET https://a.example/lake/x in 2ms",
        ),
        (
            'Cannot open {"k": "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----"}',
            'Cannot open {"k": "[private key]"}',
        ),
    ],
)
@pytest.mark.parametrize("kind", [DeltaError, OSError])
def test_the_cause_is_told_without_credentials(kind, said, told):
    with pytest.raises(LakeError) as caught, storage_errors("open", "s3://lake/ads"):
        raise kind(said)
    assert str(caught.value).startswith(f"Could not open s3://lake/ads: {told}. Nothing stored")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("folder", "named"), [("my ads", "' '"), ("données", "'é'")])
def test_a_folder_on_s3_that_could_be_written_but_not_read_is_refused(folder, named):
    options = {"endpoint_url": "http://127.0.0.1:1", "access_key_id": "a", "secret_access_key": "b"}
    with pytest.raises(LakeError, match=f"because of the {named} in it"):
        Lake(f"s3://lake/{folder}", options).open("ads")
