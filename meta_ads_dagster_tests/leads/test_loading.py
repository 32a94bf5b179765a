"""Leads are loaded once each, with few calls, and none is lost."""

import math
import shutil
import threading
from datetime import datetime

import polars as pl
import pytest
from deltalake import DeltaTable

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import LEAD_SCOPES, GraphError, Token, rewrite
from meta_ads_dagster.demo.faults import Fault
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import exchange_files
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.sync.objects import by_id
from meta_ads_dagster.tools.mcp.worker import Limits, _answer
from meta_ads_dagster_tests.leads.conftest import DAY


def is_lead_call(call):
    return call.edge == "leads"


@pytest.mark.slow
def test_100_000_leads_end_up_once_each_through_expiry_a_kill_and_a_refused_page(make_lead_ads):
    ads = make_lead_ads(accounts=2, now=None)
    workspace, pages = ads.workspace, ads.pages
    page_ids = [ads.page, pages.add_page(), pages.add_page()]
    forms = [pages.add_form(page) for page in page_ids for _ in range(2)]
    archived = pages.add_form(ads.page, status="ARCHIVED")
    sources = [(form, ads.ad(form, n % 2, n // 2)) for n, form in enumerate(forms)]
    now, true = ads.world.clock(), {}

    def add(numbers):
        for number in numbers:
            form, ad = (archived, None) if number in range(0, 9000, 100) else sources[number % 6]
            lead = pages.add_lead(form, ad, at=now - (100_000 - number) * 0.85 * DAY / 1000)
            true[lead["id"]] = (form, ad and ad["account_id"], f"Person{number}@example.com")

    def stored():
        return {i: (r["form_id"], r["account_id"], r["email"]) for i, r in ads.rows().items()}

    add(range(60_000))
    pages.refused.add(page_ids[1])
    assert f"Page {page_ids[1]}" in ads.sync(status=1)
    assert stored() == {id_: lead for id_, lead in true.items() if lead[0] not in forms[2:4]}

    add(range(60_000, 100_000))
    pages.refused.clear()
    before, reached, killed = stored(), threading.Event(), threading.Event()
    hang = Fault("hang", lambda call, answer: (reached.set(), killed.wait(60), answer())[2])
    workspace.meta.fail_next(hang, when=lambda call: is_lead_call(call) and "after" in call.params)
    with workspace.start("sync") as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    assert stored() == before

    ads.sync()
    assert stored() == true

    for form, leads in pages.leads.items():
        pages.leads[form] = [(at - 40 * DAY, lead) for at, lead in leads]
    ads.sync("--full-refresh")
    assert len(ads.lead_calls()) < 130
    assert stored() == true

    result = ads.sync("--tables", "leads")
    assert sorted(call.target for call in ads.lead_calls()) == forms
    assert len(workspace.meta.calls) == len(forms) + len(page_ids) + 1
    assert f"{len(workspace.meta.calls)} " in result


def test_the_seeded_ads_get_the_leads_that_insights_count(make_workspace):
    workspace = make_workspace(ads=8, days=9, tables=["leads"], meta={"scopes": LEAD_SCOPES})
    assert "development mode" not in workspace.sync()

    true = workspace.world.true_events(workspace.account)
    assert workspace.table("leads").height == sum(each["leads"] for each in true.values()) > 0
    [form] = workspace.table("lead_forms").to_dicts()
    assert (form["account_id"], len(form["questions"])) == (workspace.account, 4)


def test_a_lead_has_its_parents_answers_and_consents(make_lead_ads):
    ads = make_lead_ads()
    form = ads.pages.add_form(ads.page, {"Correo": "EMAIL", "móvil": "PHONE", "why": "CUSTOM"})
    ad = ads.ad(form)
    test = ads.lead(form, Correo="test@fb.com", móvil="<test lead: dummy data for phone>")
    id_ = ads.lead(
        form, ad, CORREO="a@b.es", móvil="+34 600 123", why=["x", "half \ud83d"], other=[]
    )
    ads.sync()

    rows = ads.rows()
    created = ads.pages.leads[form][1][1]["created_time"]
    assert rows[id_] | {"_read_at": None} == {
        "account_id": ads.accounts[0],
        "id": id_,
        "form_id": form,
        "page_id": ads.page,
        "ad_id": ad["id"],
        "adset_id": ad["adset_id"],
        "campaign_id": ad["campaign_id"],
        "created_time": datetime.fromisoformat(created),
        "platform": "fb",
        "is_organic": False,
        "is_test": False,
        "_read_at": None,
        "_hashed": [],
        "email": "a@b.es",
        "phone": "+34 600 123",
        "phone_country": "US",
        "name": None,
        "answers": [
            {"question": "CORREO", "kind": "email", "value": "a@b.es"},
            {"question": "móvil", "kind": "phone", "value": "+34 600 123"},
            {"question": "why", "kind": None, "value": "x"},
            {"question": "why", "kind": None, "value": "half \ufffd"},
            {"question": "other", "kind": None, "value": None},
        ],
        "consents": [{"checkbox_key": "newsletter", "is_checked": True}],
    }
    assert (rows[test]["is_test"], rows[test]["is_organic"]) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"leads_need_page_token": True},
        {"token_sources": ("page",), "leads_need_page_token": True},
        {"token_sources": ()},
        {"obeys_time_filter": False},
        {"newest_first": False},
        {"obeys_time_filter": False, "newest_first": False},
        {"lists_archived_forms": False},
    ],
    ids=str,
)
def test_every_lead_arrives_whichever_way_meta_answers(make_lead_ads, switches):
    ads = make_lead_ads(meta={"page_cap": 10, "require_proof": True})
    vars(ads.pages).update(switches)
    form = ads.pages.add_form(ads.page, status="ARCHIVED")
    ad = ads.ad(form)
    ids = {ads.lead(form, ad, days_ago=n + 1) for n in range(35)}
    # Without a Page token the Page's other forms cannot be found, which is a failure.
    status = int(switches.get("token_sources") == ())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("META_ADS_APP_SECRET", ads.workspace.meta.app_secret)
        ads.sync(status=status)
        # One is listed late, and belongs before the newest stored one.
        ids |= {ads.lead(form, ad, days_ago=1.02), ads.lead(form, ad)}
        ads.sync(status=status)

    assert ads.rows().keys() == ids
    reads_all = switches == {"obeys_time_filter": False, "newest_first": False}
    assert len(ads.lead_calls()) == (4 if reads_all else 1)


@pytest.mark.slow
def test_a_form_that_fails_on_a_later_page_keeps_what_came_and_its_cursor(make_lead_ads):
    ads = make_lead_ads(meta={"page_cap": 10})
    bad, good = ads.pages.add_form(ads.page), ads.pages.add_form(ads.page)
    ids = {ads.lead(bad, days_ago=50)}
    ads.sync()
    late = [ads.lead(bad, days_ago=n) for n in range(25)]
    ids.add(ads.lead(good))
    meta = ads.workspace.meta
    meta.fail_next(GraphError(100), math.inf, lambda c: c.target == bad and "after" in c.params)

    assert f"the leads of form {bad}" in ads.sync(status=1)
    assert ads.rows().keys() == {*ids, *late[:10]}
    meta.clear_faults()
    meta.fail_next("invalid_cursor", 2)
    ads.sync()
    assert ads.rows().keys() == {*ids, *late}
    ads.workspace.run("status", "--strict")


@pytest.mark.slow
def test_nothing_new_takes_one_call_a_form_beside_strangers_and_a_refusal(make_lead_ads):
    ads = make_lead_ads(accounts=2, meta={"page_cap": 5})
    meta, ours = ads.workspace.meta, ads.accounts[0]
    ads.workspace.configure(accounts=[ours])
    busy, theirs, empty = (ads.pages.add_form(ads.page) for _ in range(3))
    archived = ads.pages.add_form(ads.page, status="ARCHIVED")
    refused = ads.pages.add_form(ads.pages.add_page())
    our_ad, their_ad = ads.ad(busy), ads.ad(theirs, 1)
    ads.ad(refused, number=1)
    ids = {ads.lead(archived), *(ads.lead(busy, our_ad, 2 + n / 1000) for n in range(12))}
    for days_ago in range(12):
        ads.lead(theirs, their_ad, days_ago)
    ads.pages.refused.add(refused)
    ads.sync(status=1)
    ads.sync("--tables", "leads", status=1)
    ads.workspace.run("maintain")

    ads.sync("--tables", "leads", status=1)
    read = sorted(call.target for call in ads.lead_calls() if call.target != refused)
    assert read == [busy, theirs, empty]
    others = sorted(call.edge for call in meta.calls if not is_lead_call(call))
    assert others == ["accounts", "leadgen_forms", "leadgen_forms", "permissions"]

    # The other advertiser's paid leads are past the cursor, and still show whose the form is.
    ads.workspace.wait(hours=3)
    for _ in range(2):
        ads.lead(theirs)
        ads.sync("--tables", "leads", status=1)
    assert ads.rows().keys() == ids


@pytest.mark.slow
def test_rows_that_the_table_loses_are_read_again_despite_the_cursor(ads):
    ids = {ads.lead(ads.form, days_ago=n) for n in (0, 5)}
    ads.sync()
    [file] = (ads.workspace.lake / "leads").glob("*.parquet")
    file.write_text("damaged")
    ads.pages.refused.add(ads.form)
    ads.sync(status=1)
    ads.pages.refused.clear()
    ads.workspace.sync("--tables", "leads", status=0)
    assert ads.rows().keys() == ids


@pytest.mark.slow
def test_a_deleted_form_is_noted_once(ads):
    deleted = ads.pages.add_form(ads.page)
    ads.sync()
    del ads.pages.forms[deleted]
    assert f"Could not read form {deleted}" in ads.sync()
    assert deleted not in ads.sync()


@pytest.mark.slow
@pytest.mark.parametrize("stays_listed", [True, False])
def test_an_archived_form_is_read_once_more_and_then_only_by_the_audit(make_lead_ads, stays_listed):
    ads = make_lead_ads()
    ads.pages.lists_archived_forms = stays_listed
    form = ads.pages.add_form(ads.page)
    ads.sync()
    last = ads.lead(form)
    ads.pages.forms[form]["status"] = "ARCHIVED"
    ads.sync()
    assert ads.rows().keys() == {last}
    assert ads.rows("lead_forms")[form]["status"] == "ARCHIVED"

    very_late = ads.lead(form, days_ago=3)
    ads.sync()
    assert ads.lead_calls() == []
    ads.sync("--audit")
    assert ads.rows().keys() == {last, very_late}


@pytest.mark.slow
def test_a_lead_keeps_what_meta_no_longer_gives_and_outlives_the_ledger(make_lead_ads):
    ads = make_lead_ads()
    form = ads.pages.add_form(ads.page)
    ads.lead(form, ads.ad(form), days_ago=89), ads.lead(form, ads.ad(form))
    ads.sync()
    before = ads.rows()
    ads.workspace.wait(days=2)
    shutil.rmtree(ads.workspace.lake / "_ledger")
    bare = rewrite(lambda page: {"data": [{"id": lead["id"]} for lead in page["data"]]})
    ads.workspace.meta.fail_next(bare, when=is_lead_call)
    ads.sync("--full-refresh")
    assert ads.rows() == before
    assert len(before) == 2


@pytest.mark.slow
def test_a_lead_belongs_to_a_client_only_where_that_is_certain(make_lead_ads, tmp_path):
    ads = make_lead_ads(accounts=4)
    a, a2, b, stranger = ads.accounts
    ads.workspace.configure(accounts=[a, a2, b], clients={"A": [a, a2], "B": [b]})
    of_a, of_both, unused, outside = (ads.pages.add_form(ads.page) for _ in range(4))
    on_page_of_b = ads.pages.add_form(ads.pages.add_page())
    ads.ad(None, 2, 2, page=ads.pages.forms[on_page_of_b]["page_id"])
    ads.ad(outside, 0, 2)
    true = {
        ads.lead(of_a, ads.ad(of_a, 0)): a,
        ads.lead(of_a, ads.ad(of_a, 1)): a2,
        (organic := ads.lead(of_a)): a,
        ads.lead(of_both, ads.ad(of_both, 0, 1)): a,
        ads.lead(of_both, ads.ad(of_both, 2, 1)): b,
        ads.lead(of_both): None,
        ads.lead(unused): None,
        ads.lead(on_page_of_b): None,
        ads.lead(outside): None,
    }
    strangers = ads.lead(outside, ads.ad(outside, 3))
    assert f"Form {of_both} has 1 recent lead whose client" in " ".join(ads.sync().split())
    assert ads.owners() == true
    assert len(ads.lead_calls()) == 5

    # An ad that is newer than the stored ones shows that B uses A's form too.
    ads.world.add_ad(b)
    true |= {ads.lead(of_a, ads.ad(of_a, 2, -1)): b, organic: None}
    ads.sync("--tables", "leads")
    assert ads.owners() == true

    ads.workspace.run("export", "--client", "B", "--to", tmp_path / "out")
    as_files = ("--format", "csv", "--tables", "leads", "--to", tmp_path / "files")
    ads.workspace.run("export", "--client", "B", *as_files)
    as_csv = pl.read_csv(tmp_path / "files" / "leads.csv", infer_schema=False)
    for exported in (ads.workspace.table("../out/leads"), as_csv):
        assert set(exported["id"]) == {id_ for id_, account in true.items() if account == b}

    ads.workspace.configure(accounts=[a, a2], clients=None)
    ads.workspace.run("purge", "--accounts", b, "--yes")
    ads.workspace.configure(accounts=[a, a2, stranger])
    ads.sync("--full-refresh")
    left = {id_: account for id_, account in true.items() if account != b}
    assert ads.owners() == left | {strangers: stranger}


@pytest.mark.slow
def test_an_organic_lead_never_moves_to_another_client(make_lead_ads):
    ads = make_lead_ads(accounts=2)
    a, b = ads.accounts
    ads.workspace.configure(clients={"A": [a], "B": [b]})
    form, other, unused = (ads.pages.add_form(ads.page) for _ in range(3))
    ads.ad(form)
    of_a, of_nobody = ads.lead(form), ads.lead(unused)
    ads.sync()
    assert ads.owners() == {of_a: a, of_nobody: None}
    ads.ad(other), ads.ad(form, 1), ads.ad(unused, 1, 1)
    for _ in range(2):
        ads.sync("--full-refresh")
        assert ads.owners() == {of_a: None, of_nobody: None}


@pytest.mark.slow
def test_a_purged_clients_leads_come_back_only_with_its_account(make_lead_ads):
    ads = make_lead_ads(accounts=2)
    (a, b), meta = ads.accounts, ads.workspace.meta
    of_a, of_b, of_both, taken_over = (ads.pages.add_form(ads.page) for _ in range(4))
    ads.ad(of_a), ads.ad(of_both, 0, 1), ads.ad(taken_over, 1, 2)
    own_ad, shared_ad = ads.ad(of_b, 1), ads.ad(of_both, 1, 1)
    left = {ads.lead(of_a): a, ads.lead(of_both): None}
    paid = {ads.lead(of_b, own_ad), ads.lead(of_both, shared_ad)}
    ads.lead(of_b), ads.lead(taken_over)
    ads.sync()
    ads.workspace.configure(accounts=[a])
    ads.workspace.run("purge", "--accounts", b, "--yes")

    hidden = (own_ad["id"], shared_ad["id"])
    meta.fail_next(GraphError(100, 33), math.inf, lambda call: call.target in hidden)
    ads.ad(taken_over, 0, 2)
    paid.add(ads.lead(of_both, shared_ad))
    ads.lead(of_b)
    left |= {ads.lead(of_both): None, ads.lead(taken_over): a}
    shutil.rmtree(ads.workspace.lake / "_ledger")
    ads.sync()
    assert ads.owners() == left
    assert of_b not in ads.rows("lead_forms")

    meta.clear_faults()
    ads.workspace.configure(accounts=[a, b])
    ads.sync()
    assert {ads.owners()[id_] for id_ in paid} == {b}
    assert len(ads.rows()) == 10


@pytest.mark.slow
def test_a_lead_waits_while_its_ads_account_cannot_be_asked_for(make_lead_ads):
    ads = make_lead_ads(accounts=2)
    ads.workspace.configure(accounts=ads.accounts[:1], exclude_accounts=ads.accounts[1:])
    form = ads.pages.add_form(ads.page)
    ours, theirs = ads.lead(form, ads.ad(form)), ads.ad(form, 1)
    organic, _ = ads.lead(form, days_ago=1), ads.lead(form, theirs)
    ads.workspace.meta.fail_next(GraphError(2), math.inf, lambda c: c.target == theirs["id"])
    ads.sync(status=1)
    assert ads.rows().keys() == {ours}
    ads.workspace.meta.clear_faults()
    ads.sync()
    assert ads.owners() == {ours: ads.accounts[0], organic: None}


@pytest.mark.slow
def test_a_page_is_still_read_when_no_ad_uses_it_any_more(ads):
    ads.sync()
    last, other = ads.lead(ads.form, ads.the_ad), ads.pages.add_form(ads.pages.add_page())
    for number in range(3):
        ads.ad(other, number=number)
    ads.sync("--full-refresh")
    assert ads.owners() == {last: ads.accounts[0]}


@pytest.mark.slow
def test_a_lead_dated_in_the_future_does_not_move_the_cursor(ads):
    ids = {ads.lead(ads.form, days_ago=-400)}
    ads.sync()
    ads.workspace.wait(hours=6)
    ids.add(ads.lead(ads.form, days_ago=0.2))
    ads.sync()
    assert ads.rows().keys() == ids


@pytest.mark.slow
def test_a_refused_page_fails_while_a_paused_ad_has_leads_to_save(make_workspace):
    options = {"steady": True, "tables": ["leads"], "meta": {"scopes": LEAD_SCOPES}}
    workspace = make_workspace(accounts=2, ads=8, days=9, **options)
    for account in workspace.world.account_ids:
        for ad in workspace.world.ad_ids(account):
            workspace.world.edit(account, ad, status="PAUSED")
    workspace.meta.pages.refused.add("104000000000001")
    output = " ".join(
        workspace.sync("--tables", "ads,ad_sets,ad_creatives,leads", status=1).split()
    )
    assert "Could not read Page 104000000000001, form 108000000000001" in output
    assert output.count("In Meta's business settings") == 1


def test_a_field_that_meta_lacks_is_not_taken_for_a_missing_role(ads):
    ads.options(fields=["campaign_name"])
    assert "`fields` name it" in " ".join(ads.sync(status=1).split())


@pytest.mark.slow
def test_a_sync_that_loses_its_commit_joins_its_leads_to_the_winners(make_lead_ads, monkeypatch):
    ads = make_lead_ads(accounts=2, now=None)
    form = ads.pages.add_form(ads.page)
    ads.sync()
    ids, load = {ads.lead(form, ads.ad(form)), ads.lead(form)}, by_id._load

    def overtaken(step, config, *read):
        if config.table.name == "leads":
            ads.pages.leads[form].pop()
            ids.add(ads.lead(form, ads.ad(form, 1)))
            with ads.workspace.start("sync", "--tables", "leads") as other:
                assert other.wait() == 0
        load(step, config, *read)

    monkeypatch.setattr(by_id, "_load", overtaken)
    ads.sync()
    assert ads.rows().keys() == ids


@pytest.mark.slow
def test_a_sync_that_keeps_losing_its_commit_fails_and_keeps_its_cursor(ads, monkeypatch):
    ids = {ads.lead(ads.form, days_ago=9)}
    ads.sync()
    ids |= {ads.lead(ads.form, days_ago=5), ads.lead(ads.form)}
    merged, lake = by_id.shared_load, MetaAds().lake

    def overtaken(*arguments):
        exchange_files(lake.open("leads"), [], [], commit_metadata(Scope.whole(["1"])))
        return merged(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(by_id, "shared_load", overtaken)
        assert "Other runs kept writing to leads" in ads.sync("--tables", "leads", status=1)
    assert len(ads.rows()) == 1
    ads.sync()
    assert ads.rows().keys() == ids


@pytest.mark.slow
def test_a_page_out_of_quota_stops_no_other_and_is_left_alone(make_lead_ads):
    ads = make_lead_ads()
    spent, other = ads.pages.add_form(ads.page), ads.pages.add_form(ads.pages.add_page())
    waiting, loaded = ads.lead(spent, ads.ad(spent)), ads.lead(other, ads.ad(other, number=1))
    ads.pages.calls_left[ads.page] = 0
    assert f"Meta has paused Page {ads.page}" in ads.sync(status=1)
    assert ads.rows().keys() == {loaded}

    ads.sync(status=1)
    assert [call.target for call in ads.lead_calls()] == [other]
    ads.pages.calls_left.clear()
    ads.workspace.wait(hours=5)
    ads.sync()
    assert ads.rows().keys() == {waiting, loaded}


def test_a_refused_page_without_lead_ads_is_only_noted(make_lead_ads):
    ads = make_lead_ads()
    ads.ad(None, page=(partner := ads.pages.add_page()))
    ads.pages.refused.add(partner)
    assert f"Could not read Page {partner}" in ads.sync()


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["leads_retrieval", "pages_manage_ads"])
def test_check_and_sync_name_the_missing_permission(make_lead_ads, missing):
    ads = make_lead_ads(meta={"scopes": tuple(set(LEAD_SCOPES) - {missing})})
    ads.lead(form := ads.pages.add_form(ads.page), ads.ad(form))
    for command in ("check", "sync"):
        output = " ".join(ads.workspace.run(command, status=1).split())
        assert f"META_ADS_ACCESS_TOKEN lacks {missing}." in output
        assert "Put a new token" not in output
    assert ads.workspace.table("account_totals").height

    ads.workspace.meta.scopes = LEAD_SCOPES
    ads.workspace.run("check")


@pytest.mark.slow
def test_leads_are_not_loaded_until_a_form_was_read(make_lead_ads):
    ads = make_lead_ads(meta={"scopes": ("ads_read",)})
    lead = ads.lead(form := ads.pages.add_form(ads.page), ads.ad(form))
    [failed] = MetaAds().sync(tables=["ads", "ad_sets", "ad_creatives", "leads"]).failures
    assert f"Could not read Page {ads.page}, form {form}: The token" in failed
    assert failed.count("Leads need them, so make a token that has them.") == 1
    assert "leads: not loaded; last read failed\n" in ads.workspace.run("status", "--tables=leads")

    ads.workspace.meta.scopes = LEAD_SCOPES
    ads.sync()
    assert ads.rows().keys() == {lead}
    ads.workspace.run("status", "--strict")


@pytest.mark.slow
def test_a_dead_token_is_not_taken_for_a_missing_permission(make_lead_ads, monkeypatch):
    ads = make_lead_ads()
    form = ads.pages.add_form(ads.page)
    ads.sync()
    ads.workspace.meta.token_revoked = True
    assert "Put a new token" in ads.sync("--tables", "leads", status=1)

    ads.workspace.meta.token_revoked = False
    ads.workspace.meta.more_tokens["EAAExpired0123456789"] = Token(set(), expires_at=1)
    monkeypatch.setenv("META_ADS_ACCESS_TOKEN_OLD", "EAAExpired0123456789")
    id_ = ads.lead(form)
    ads.sync("--tables", "leads")
    assert ads.rows().keys() == {id_}


@pytest.mark.slow
def test_an_app_in_development_mode_is_found_out_and_caught_up_with(make_workspace):
    meta = {"scopes": LEAD_SCOPES}
    workspace = make_workspace(ads=8, days=9, steady=True, tables=["leads"], meta=meta)
    pages = workspace.meta.pages
    pages.in_development = True
    assert "development mode" in workspace.sync()
    pages.add_lead(min(pages.forms), answers={"name": ["<test lead: dummy data for name>"]})
    workspace.sync()
    assert "development mode" in " ".join(workspace.run("status", "--strict", status=1).split())

    assert "Far fewer rows" in _answer(Limits(None, True), "SELECT count(*) FROM leads")

    pages.in_development = False
    workspace.sync()
    assert workspace.table("leads").height == len(pages.leads[min(pages.forms)]) > 20
    assert "development mode" not in " ".join(workspace.run("status").split())


@pytest.mark.slow
def test_no_lead_of_a_few_is_a_shortfall_even_beside_a_refused_form(ads):
    ads.ad(refused := ads.pages.add_form(ads.page), number=1)
    ads.sync()
    ads.workspace.wait(days=1)
    ads.pages.refused.add(refused)
    actions = [{"action_type": "onsite_conversion.lead_grouped", "value": "3"}]
    counted = rewrite(lambda page: {"data": [{"ad_id": ads.the_ad["id"], "actions": actions}]})
    ads.workspace.meta.fail_next(counted, when=lambda call: call.edge == "insights")
    assert "Insights count 3 leads" in " ".join(ads.sync("--tables", "leads", status=1).split())

    # The warning ends with the shortfall, although the other form stays refused.
    for _ in range(3):
        ads.lead(ads.form, ads.the_ad, days_ago=2)
    ads.sync("--tables", "leads", status=1)
    assert "development mode" not in " ".join(ads.workspace.run("status").split())


def test_check_warns_of_a_permission_that_nothing_has_needed_yet(make_lead_ads):
    ads = make_lead_ads(meta={"scopes": tuple(set(LEAD_SCOPES) - {"leads_retrieval"})})
    assert "lacks leads_retrieval." in " ".join(ads.workspace.run("check").split())


@pytest.mark.slow
def test_new_leads_rewrite_no_file_until_there_are_many(make_lead_ads, monkeypatch):
    monkeypatch.setattr(by_id, "_MOST_FILES", 3)
    ads = make_lead_ads()
    form, ids, files = ads.pages.add_form(ads.page), set(), []
    for _ in range(4):
        ids.add(ads.lead(form))
        ads.sync()
        files.append(len(DeltaTable(ads.workspace.lake / "leads").file_uris()))
    assert (files, ads.rows().keys()) == ([1, 2, 3, 2], ids)


def test_leads_alone_say_what_to_load_first(make_lead_ads):
    assert "Sync ads first" in make_lead_ads().sync("--tables", "leads", status=1)
