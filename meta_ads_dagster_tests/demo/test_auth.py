"""Tokens, proofs and sign-in."""

import hmac

import httpx


def test_a_token_can_be_wrong_expired_or_revoked(api, meta, act, clock):
    assert api.error(act, access_token="other") == (190, None)
    meta.token_expires_at = clock.now + 60
    described = api.get("debug_token", input_token=meta.token)["data"]
    assert (described["is_valid"], described["expires_at"]) == (True, clock.now + 60)
    clock.now += 60
    assert api.error(act) == (190, 463)
    meta.token_revoked = True
    assert api.error(act) == (190, 460)
    app = f"{meta.app_id}|{meta.app_secret}"
    assert not api.get("debug_token", input_token=meta.token, access_token=app)["data"]["is_valid"]


def test_a_token_can_be_denied_only_one_accounts_insights(api, meta, world, account, act):
    meta.insights_denied[meta.token] = {account}
    assert api.error(f"{act}/insights") == api.error(f"{act}/insights", "POST") == (200, None)
    assert api.rows(f"{act}/ads")
    assert api.rows(f"act_{world.account_ids[1]}/insights")


def test_the_proof_can_be_required(api, meta, act):
    meta.require_proof = True
    proof = hmac.new(meta.app_secret.encode(), meta.token.encode(), "sha256").hexdigest()
    assert api.error(act) == api.error(act, appsecret_proof="0") == (100, None)
    assert api.get(act, appsecret_proof=proof)["id"] == act


def test_sign_in_ends_with_a_long_lived_token(api, meta, act):
    app = {"client_id": meta.app_id, "redirect_uri": "http://127.0.0.1/back"}
    back = httpx.URL(api.send("dialog/oauth", state="s 1", **app).headers["location"]).params
    assert back["state"] == "s 1"
    app["client_secret"] = meta.app_secret
    short = api.get("oauth/access_token", code=back["code"], **app)["access_token"]
    assert api.error("oauth/access_token", code=back["code"], **app) == (100, None)
    long = api.get(
        "oauth/access_token", grant_type="fb_exchange_token", fb_exchange_token=short, **app
    )
    assert long["expires_in"] == 60 * 86_400
    assert api.get(act, access_token=long["access_token"])["id"] == act


def test_the_token_is_echoed_when_a_parameter_or_on_request(api, meta, act):
    assert meta.token not in api.send(f"{act}/ads", limit=1).text
    assert meta.token in api.send(f"{act}/ads", limit=1, access_token=meta.token).text
    meta.echo_token = True
    assert meta.token in api.send(f"{act}/ads", limit=1).text
    assert meta.token in api.send(f"{act}/ads", fields="nonsense").text
