"""Leads are personal data: they can be hashed, expired and erased, and go nowhere else."""

import logging
import math
import shutil
import subprocess
import sys
from hashlib import sha256
from io import BytesIO
from unittest.mock import Mock

import openpyxl
import pytest
from click.testing import CliRunner
from dagster import Failure

from meta_ads_dagster import MetaAds, build_definitions
from meta_ads_dagster.cli import main
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import GraphError, rewrite
from meta_ads_dagster.lake import rows as lake_rows
from meta_ads_dagster.lake.storage import Folder
from meta_ads_dagster.operations.purge import named_people
from meta_ads_dagster.sync.contacts import hashed, hashed_answers
from meta_ads_dagster.sync.objects import by_id
from meta_ads_dagster.sync.objects.answers import country_of, question_types, with_answers


def digest(text):
    return sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("answers", "columns"),
    [
        ({"EMAIL": "a@b.c", "Phone Number": "123456", "NAME": "A B"}, ("a@b.c", "123456", "A B")),
        ({"email": "none", "phone": "0", "work_email": "w@b.c"}, ("w@b.c", None, None)),
        ({"reply_to": "\u200ea@b.c"}, ("\u200ea@b.c", None, None)),
        ({"work_email": "w@b.c", "email": " a@b.c "}, ("a@b.c", None, None)),
        ({"last_name": "B", "vorname": "A"}, (None, None, "A B")),
        (
            {"ihre_adresse?": "a@b.de", "rückruf": "+49 170 1234567"},
            ("a@b.de", "+49 170 1234567", None),
        ),
        (
            {"budget": "1000000000", "seu_celular": "(11) 91234-5678"},
            (None, "(11) 91234-5678", None),
        ),
        *(
            ({"your_phone?": typed}, (None, typed, None))
            for typed in (
                "20 12 34 56",
                "0170 / 1234567",
                "415\xa0555\u20130123",
                "415 555 0123x12",
            )
        ),
        ({"your_email?": "r&d@acme.example"}, ("r&d@acme.example", None, None)),
        ({"immobilienwert": "500000", "when_to_phone": "2027-01-15 10:30"}, (None, None, None)),
        ({"phone_budget": "50000-100000", "site": "tiktok.com/@a.b"}, (None, None, None)),
        ({"email": "", "note": "write to a@b.c"}, (None, None, None)),
    ],
)
def test_contact_columns_are_found_whatever_the_form_calls_them(answers, columns):
    choice = {"key": "phone_budget", "type": "CUSTOM", "options": [{"key": "50000-100000"}]}
    first_name = {"key": "q1", "label": "Vorname", "type": "FIRST_NAME"}
    types = question_types({"questions": [first_name, choice]})
    lead = {"field_data": [{"name": name, "values": [value]} for name, value in answers.items()]}
    row = with_answers(lead, types)
    assert (row["email"], row["phone"], row["name"]) == columns


@pytest.mark.parametrize(
    "odd", ["text", 5, {"name": "a", "values": "x"}, [["x"], {"values": [{}]}]]
)
def test_answers_of_another_shape_are_kept_as_text(odd):
    values = [each["value"] for each in with_answers({"field_data": odd}, {})["answers"]]
    assert set(map(type, values)) == {str}


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("Or Bo.B@Work.example.", f"Or {digest('bo.b@work.example')}."),
        ("ask r&d@acme.example", f"ask {digest('r&d@acme.example')}"),
        ("call +1 (415) 555-0123!", f"call {digest('14155550123')}!"),
        ("office 030 / 123456 78", f"office {digest('493012345678')}"),
        ("as said, 0170 1234567", f"as said, {digest('491701234567')}"),
        (digest("x"), digest("x")),
    ],
)
def test_a_hashed_kind_is_hashed_inside_any_other_answer(text, stored):
    answers = [{"kind": "phone", "value": "+491701234567"}, {"kind": None, "value": text}]
    assert hashed_answers(("email", "phone"), answers)[1]["value"] == stored


@pytest.mark.parametrize(
    "own", ["+491701234567", "+14155550123", "+919812345678", "+4520123456", "55512345"]
)
def test_a_hash_destroys_no_amount_or_date(own):
    amounts = ("50000-100000", "75000-90000", "100000 - 200000", "1.000.000.000", "DE123456789")
    for text in (*amounts, "2027-01-15 10:30", "15/01/2027 14:00", "1990-01-15", "94107"):
        answers = [{"kind": "phone", "value": own}, {"kind": None, "value": text}]
        assert hashed_answers(("phone",), answers)[1]["value"] == text


@pytest.mark.parametrize(
    "typed", ["+49 170 1234567", "0049 170/1234567", "+49 (0)170 123-4567", "\u202a00491701234567"]
)
def test_an_international_number_has_one_hash(typed):
    assert hashed("phone", typed) == digest("491701234567")


@pytest.mark.parametrize(
    "typed",
    [
        *(" ZOË@X.example\r\n", "zoe\u0308@x.example", "\ufeffzoë\uff20x.example\u200b"),
        *("zoë@x.example.", "zoë@x.example,", '"zoë@x.example";', "zoë @ x.example"),
        *("MAILTO:zoë@x.example", "Doe, Zoë <mailto:zoë@x.example>"),
    ],
)
def test_an_address_has_one_hash_and_one_erasure_however_it_is_typed(typed):
    assert hashed("email", typed) == digest("zoë@x.example")
    assert named_people([typed]) == [("email", "zoë@x.example")]


@pytest.mark.parametrize("typed", ["p:+491701234567", "\u202a+491701234567\u202c"])
def test_purge_takes_a_number_as_it_is_pasted(typed):
    assert named_people([typed]) == [("phone", "+491701234567")]


@pytest.mark.parametrize(
    ("typed", "locale", "digits"),
    [
        ("0170 / 1234567", "de_DE", "491701234567"),
        ("49 170 1234567", "DE_DE", "491701234567"),
        ("+1 415 555 0123", "de_DE", "14155550123"),
        ("1 (415) 555-0123", "en_US", "14155550123"),
        ("91234 56789", "hi_IN", "919123456789"),
        ("02 1234 5678", "it_IT", "390212345678"),
        ("0170 1234567", "en_US", "1701234567"),
        ("011 2345-6789", "ar_AR", "1123456789"),
        ("0170 1234567", None, "1701234567"),
    ],
)
def test_a_national_number_gets_the_country_in_which_it_is_valid(typed, locale, digits):
    assert hashed("phone", typed, country_of(locale)) == digest(digits)


@pytest.mark.slow
def test_a_national_number_is_hashed_and_erased_as_its_international_form(ads):
    ads.pages.forms[ads.form]["locale"] = "fr_FR"
    targeting = {"geo_locations": {"cities": [{"key": "1", "country": "DE"}]}}
    ads.world.edit(ads.accounts[0], ads.the_ad["adset_id"], targeting=targeting)
    german = ads.lead(ads.form, ads.the_ad, phone_number="0170 1234567", plan="or 0170-1234567")
    french = ads.lead(ads.form, phone_number="06 12 34 56 78")
    plain = ads.lead(ads.form, phone_number="06 12 34 56 79")
    ads.sync()
    ads.workspace.run("purge", "--lead", "+33 6 12 34 56 79", "--yes")
    assert plain not in ads.rows()

    ads.options(hash=["phone"])
    ads.sync("--full-refresh")
    rows, number = ads.rows(), digest("491701234567")
    assert {id_: row["phone"] for id_, row in rows.items()} == {
        german: number,
        french: digest("33612345678"),
    }
    assert [answer["value"] for answer in rows[german]["answers"]] == [number, f"or {number}"]
    ads.workspace.run("purge", "--lead", "+491701234567", "--yes")
    assert ads.rows().keys() == {french}


def test_phonenumbers_is_imported_only_for_a_number():
    modules = "meta_ads_dagster.sync.tables, meta_ads_dagster.operations.purge"
    script = f"import sys, {modules}; sys.exit('phonenumbers' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script]) == 0


@pytest.mark.slow
def test_no_later_read_changes_stored_answers(ads):
    ads.options(hash=["email"], keep_days=30)
    ads.lead(ads.form, days_ago=40), ads.lead(ads.form, email="a@b.de", plan="Rosebud")
    ads.sync()
    before, late = ads.rows(), ads.lead(ads.form, email="late@b.de")

    def without_values(page):
        for lead in page["data"]:
            lead["field_data"] = [{"name": "plan"}]

    ads.options()
    ads.workspace.meta.fail_next(rewrite(without_values), when=lambda call: call.edge == "leads")
    ads.sync()
    assert ads.rows()[late]["answers"] is None
    ads.sync("--full-refresh")
    rows = ads.rows()
    assert (rows.pop(late)["email"], rows) == ("late@b.de", before)


@pytest.mark.slow
def test_a_form_listed_without_its_questions_stores_no_plain_name(ads):
    ads.options(hash=["name"])
    known = ads.pages.add_form(ads.page, {"nachname": "LAST_NAME"})
    ads.sync()
    unknown = ads.pages.add_form(ads.page, {"apellido": "LAST_NAME"})
    ids = [ads.lead(known, nachname="Geheimrat"), ads.lead(unknown, apellido="Geheimrat")]

    def without_questions(page):
        for form in page["data"]:
            del form["questions"]

    meta = ads.workspace.meta
    meta.fail_next(rewrite(without_questions), math.inf, lambda c: c.edge == "leadgen_forms")
    ads.sync(status=1)
    assert list(ads.rows()) == ids[:1]
    meta.clear_faults()
    ads.sync()
    assert [ads.rows()[id_]["name"] for id_ in ids] == [digest("geheimrat")] * 2
    assert ads.files_with("Geheimrat") == []


@pytest.mark.slow
def test_hash_keep_days_and_erasure_reach_a_former_destination(ads):
    ads.lead(ads.form, days_ago=89, email="old@x.example")
    ads.lead(ads.form, email="eve@x.example", plan="Rosebud")
    ads.sync()
    ads.workspace.wait(days=2)
    ads.options(destination="crm/leads", hash=["email"], keep_days=30)
    assert "Your hash or keep_days applies to it" in " ".join(ads.sync().split())
    assert {row["email"] for row in ads.rows().values()} == {None, digest("eve@x.example")}
    assert ads.files_with("@x.example") == []
    ads.workspace.run("purge", "--lead", "eve@x.example", "--yes")
    assert ads.files_with("Rosebud") == []

    ads.workspace.configure(tables=["campaigns"])
    assert "No hash or keep_days applies to it" in " ".join(ads.sync().split())


@pytest.mark.slow
def test_a_former_destination_is_redacted_without_the_ledger_or_else_the_sync_fails(ads, tmp_path):
    ads.lead(ads.form, email="eve@x.example")
    ads.sync()
    [file] = (ads.workspace.lake / "leads").glob("*.parquet")
    file.rename(tmp_path / "away")
    ads.options(destination="crm/leads", hash=["email"])
    assert "former destination was not hashed" in " ".join(ads.sync(status=1).split())
    assert len(ads.rows("crm/leads")) == 1

    (tmp_path / "away").rename(file)
    shutil.rmtree(ads.workspace.lake / "_ledger")
    ads.sync()
    assert ads.files_with("eve@") == []


@pytest.mark.slow
def test_an_answer_that_is_no_address_or_number_erases_nobody_else(ads):
    eve, bob = (ads.lead(ads.form, email="none", phone_number=f"+1415555010{n}") for n in (0, 1))
    kim, al = ads.lead(ads.form, email="kim@x.example", phone="0"), ads.lead(ads.form, phone="0")
    ads.sync()
    ads.workspace.run("purge", "--lead", eve, "--lead", kim, "--yes")
    assert ads.rows().keys() == {bob, al}


@pytest.mark.slow
def test_a_write_that_loses_to_an_erasure_leaves_no_file(ads, monkeypatch):
    for email in ("eve@x.example", "bob@x.example"):
        ads.lead(ads.form, email=email)
        ads.sync("--tables", "ads,ad_sets,ad_creatives,lead_forms,leads")
    write, purges = lake_rows.write_files, ["eve@x.example"]

    def overtaken(snapshot, schema, partition_by, parts):
        if snapshot.path == "leads" and purges:
            parts = [part.collect().lazy() for part in parts]
            MetaAds().purge(lead=purges.pop())
        return write(snapshot, schema, partition_by, parts)

    monkeypatch.setattr(lake_rows, "write_files", overtaken)
    ads.workspace.run("maintain")
    assert ([row["email"] for row in ads.rows().values()], purges) == (["bob@x.example"], [])
    assert ads.files_with("eve@") == []


@pytest.mark.slow
def test_purge_erases_exactly_the_people_given(ads):
    def lead(email=None, phone=None, **more):
        return ads.lead(ads.form, email=email or [], phone_number=phone or [], **more)

    given = ["r&d@acme.example", "eve@x.example.", "-kim@x.example"]
    for address in given:
        lead(address, "+14155550100")
    lead(phone="+1 415 555 0100"), lead("jo@x.example", "+14155550111"), lead("jo@x.example")
    lead("al@x.example", **{"a_friend?": given[0]})
    kept = {lead(a, "+14155550100") for a in ("d@acme.example", "kim@x.example", "al@x.example")}
    ads.sync()

    output = ads.workspace.run("purge", "--lead", "+14155550100", "--yes", status=2)
    assert "nothing was erased" in " ".join(output.split())
    asked = CliRunner().invoke(main, ["purge", "--lead", given[0]], input="n").output
    assert f"{given[0]}: 3 stored leads of {ads.rows()[min(kept)]['created_time'].date()}" in asked
    ads.workspace.run("purge", *(f"--lead={p}" for p in (*given, "+1 415 555 0111")), "--yes")
    assert ads.rows().keys() == kept
    assert MetaAds().sync(full_refresh=True).rows_by_table["leads"] == len(kept)
    assert ads.rows().keys() == kept


@pytest.mark.slow
def test_nothing_passes_for_complete_while_the_mirror_of_leads_has_no_url(ads):
    ads.lead(ads.form, email="eve@x.example")
    ads.workspace.configure(mirror_tables=["leads"], tables={"leads": {"hash": ["email"]}})
    for command in (
        ["sync"],
        ["purge", "--lead=eve@x.example"],
        ["purge", "--accounts", ads.accounts[0]],
    ):
        said = ads.workspace.run(*command, *["--yes"] * ("purge" in command), status=1)
        assert "The mirror has no URL" in said
        assert "Purged" not in said
        assert len(ads.rows()) == (command == ["sync"])
    job = build_definitions().resolve_job_def("meta_ads_mirror")
    with pytest.raises(Failure, match="The mirror has no URL"):
        job.execute_in_process()


@pytest.mark.slow
def test_purge_fails_for_an_id_that_leads_to_no_person(ads):
    ads.options(keep_days=30)
    expired, known = ads.lead(ads.form, days_ago=40), ads.lead(ads.form)
    ads.sync()
    for id_, said in {expired: "had no address or number", "4917012345": "No stored lead"}.items():
        assert said in ads.workspace.run("purge", "--lead", id_, "--yes", status=1)
        ads.workspace.run("purge", "--lead", id_, "--yes", status=1)
    for _ in range(2):
        ads.workspace.run("purge", "--lead", known, "--yes")
    assert ads.rows() == {}


@pytest.mark.slow
@pytest.mark.parametrize("then", ["sync", "sync without leads", "purge"])
def test_an_erasure_that_is_killed_after_its_first_write_is_finished_at_once(
    ads, monkeypatch, then
):
    id_ = ads.lead(ads.form, days_ago=2, email="eve@x.example", phone_number="+14155550100")
    ads.lead(ads.form, days_ago=1, phone_number="+14155550100")
    kept, write = ads.lead(ads.form), Folder.write
    ads.sync()

    def killed(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", killed)
        with pytest.raises(KeyboardInterrupt):
            MetaAds().purge(lead=id_)
    if then == "sync without leads":
        ads.workspace.configure(tables=["campaigns"])
    ads.workspace.run(*(("purge", "--accounts", "1", "--yes") if then == "purge" else ("sync",)))
    assert ads.rows().keys() == {kept}
    assert ads.files_with("eve@") == []

    ads.options()
    ads.sync("--full-refresh")
    assert ads.rows().keys() == {kept}


@pytest.mark.slow
def test_a_file_that_comes_back_brings_no_erased_person(ads, tmp_path):
    kept = ads.lead(ads.form, days_ago=89)
    ads.lead(ads.form, days_ago=89, email="eve@x.example")
    ads.sync()
    [file] = (ads.workspace.lake / "leads").glob("*.parquet")
    ads.workspace.wait(days=2)
    file.rename(tmp_path / "away")
    ads.sync()
    ads.workspace.run("purge", "--lead", "eve@x.example", "--yes")
    (tmp_path / "away").rename(file)
    ads.sync()
    assert (ads.rows().keys(), ads.files_with("eve@")) == ({kept}, [])


@pytest.mark.slow
def test_purge_mends_the_table_first(ads, tmp_path):
    old = ads.lead(ads.form, days_ago=89)
    ads.sync()
    [file] = (folder := ads.workspace.lake / "leads").glob("*.parquet")
    ads.workspace.wait(days=2)
    ads.lead(ads.form, email="eve@x.example")
    file.rename(tmp_path / "away")
    ads.sync()
    (tmp_path / "away").rename(file)
    ads.workspace.run("purge", "--lead", "eve@x.example", "--yes")
    assert ads.rows().keys() == {old}

    before = set(folder.glob("*.parquet"))
    ads.lead(ads.form)
    ads.sync()
    [new] = set(folder.glob("*.parquet")) - before
    new.write_text("damaged")
    assert "had a damaged" in ads.workspace.run("purge", "--lead", old, "--yes")
    assert ads.rows() == {}


@pytest.mark.slow
def test_a_new_hash_reaches_expired_leads_and_old_files(ads):
    said = {"email": " Ann@Example.com", "phone_number": "+1 (555) 010-9999", "full_name": "Ann"}
    old = ads.lead(ads.form, days_ago=89, **said, plan="mail ann@example.com")
    ads.lead(ads.form, email="ann@example.com", full_name="...ann@example.com")
    ads.sync()
    ads.workspace.wait(days=2)
    ads.options(hash="Email, phone")
    new = ads.lead(ads.form, **said, plan="mail ann@example.com")
    for arguments in ((), ("--full-refresh",)):
        ads.sync(*arguments)
        email, phone = digest("ann@example.com"), digest("15550109999")
        for row in (ads.rows()[old], ads.rows()[new]):
            assert (row["email"], row["phone"], row["name"]) == (email, phone, "Ann")
            assert [a["value"] for a in row["answers"]] == [email, phone, "Ann", f"mail {email}"]
        assert ads.files_with("ann@example") == ads.files_with("010-9999") == []

    ads.workspace.run("purge", "--lead", "ANN@example.com", "--yes")
    assert ads.rows() == {}
    assert ads.files_with(email) == []


@pytest.mark.slow
def test_keep_days_removes_answers_and_keeps_the_count_even_without_meta(ads):
    ads.options(keep_days=30)
    ids = [ads.lead(ads.form, days_ago=age, email=f"{age}@days.old") for age in (40, 29, 1)]
    ads.sync()
    assert [ads.rows()[id_]["email"] for id_ in ids] == [None, "29@days.old", "1@days.old"]

    ads.workspace.wait(days=2)
    ads.workspace.meta.token_revoked = True
    ads.sync(status=1)
    assert ads.files_with("29@days") == []
    ads.workspace.meta.token_revoked = False
    ads.sync("--full-refresh")
    rows = [ads.rows()[id_] for id_ in ids]
    assert [bool(row["answers"] or row["consents"]) for row in rows] == [False, False, True]
    assert {row["form_id"] for row in rows} == {ads.form}
    assert ads.files_with("29@days") == ads.files_with("40@days") == []


@pytest.mark.slow
@pytest.mark.parametrize("by", ["id", "email"])
def test_an_erased_person_is_never_loaded_again(ads, by):
    in_common = {"phone_number": "+15550001111", "work_email": "none"}
    first = ads.lead(ads.form, email="Eve@example.com", plan="Rosebud", **in_common)
    other = ads.lead(ads.form, email="bob@example.com", **in_common)
    ads.sync()
    ads.lead(ads.form, email="e@home.example", work_email="eve@example.com ")
    ads.sync()
    ads.workspace.configure(tables=["campaigns"])
    person = {"id": f"l:{first}", "email": " Eve <EVE@example.com>"}[by]
    assert "2 rows deleted" in ads.workspace.run("purge", "--lead", person, "--yes")
    assert ads.files_with("eve@") == ads.files_with("Rosebud") == []

    ads.lead(ads.form, email="EVE@example.com")
    for table in ("_ledger", "leads"):
        shutil.rmtree(ads.workspace.lake / table)
    ads.options()
    ads.sync("--full-refresh")
    assert ads.rows().keys() == {other}
    assert ads.files_with("eve@") == []


@pytest.mark.slow
def test_an_erasure_wins_against_a_sync_that_has_read_the_person(ads, monkeypatch):
    kept = {ads.lead(ads.form)}
    ads.sync()
    kept.add(ads.lead(ads.form))
    ads.lead(ads.form, email="eve@example.com")
    prepared, purges = by_id.shared_load, ["eve@example.com"]

    def overtaken(step, config, read):
        load = prepared(step, config, read)
        if config.table.is_personal and purges:
            MetaAds().purge(lead=purges.pop())
        return load

    monkeypatch.setattr(by_id, "shared_load", overtaken)
    ads.sync()
    assert ads.rows().keys() == kept
    assert ads.files_with("eve@") == []


@pytest.mark.slow
def test_a_sync_deletes_the_old_files_of_a_purge_that_broke_off(ads, monkeypatch):
    ads.lead(ads.form, email="eve@example.com")
    ads.sync()
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", Mock(side_effect=OSError("The disk is gone")))
        ads.workspace.run("purge", "--lead", "eve@example.com", "--yes", status=1)
    assert ads.files_with("eve@")
    ads.sync()
    assert ads.files_with("eve@") == []


@pytest.mark.slow
def test_no_answer_or_page_token_leaves_the_table(ads, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DAGSTER_HOME", str(home := tmp_path / "home"))
    home.mkdir()
    caplog.set_level(logging.DEBUG)
    meta, token = ads.workspace.meta, ads.pages.tokens[ads.page]
    meta.echo_token, meta.page_cap = True, 2
    for _ in range(3):
        ads.lead(ads.form, email="zq@secret.example", born="1971-02-03", plan="=HYPERLINK(1)")
    refused = ads.pages.add_form(ads.page)
    error = GraphError(190, message=f"Bad {token}")
    meta.fail_next(error, float("inf"), lambda call: call.target == refused and call.token == token)
    meta.fail_next(GraphError(100), float("inf"), lambda call: call.target == refused)
    output = ads.sync(status=1) + ads.sync("--full-refresh", status=1)
    output += ads.workspace.run("status")
    meta.clear_faults()
    del ads.pages.forms[refused]
    output += ads.workspace.run("check", "--record", tmp_path / "cassette.yaml")
    assert ads.lead_calls()

    for secret in ("zq@secret", "1971-02-03", token):
        assert secret not in output + caplog.text
        folders = {file.parent.name for file in ads.files_with(secret, tmp_path)}
        assert folders == (set() if secret == token else {"leads"})

    query = "SELECT answers[3].value AS plan FROM leads"
    assert "'=HYPERLINK(1)" in ads.workspace.run("sql", query, "--format", "csv")
    workbook = CliRunner().invoke(main, ["sql", query, "--format", "xlsx"]).stdout_bytes
    cell = openpyxl.load_workbook(BytesIO(workbook)).active["A2"]
    assert (cell.value, cell.data_type) == ("=HYPERLINK(1)", "s")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"extra_tables": {"leads": {"hash": ["emial"]}}}, "The nearest is 'email'"),
        ({"extra_tables": {"leads": {"keep_days": 0}}}, "keep_days"),
        ({"extra_tables": {"ads": {"keep_days": 5}}}, "is for personal data"),
        ({"extra_tables": {"basic_ad_report": {"hash": "email"}}}, "is for personal data"),
        ({"extra_tables": {"leads": {"scd_type": "SCD_TYPE_2"}}}, "keeps no versions"),
        ({"extra_tables": {"leads": {"exclude_columns": "form_id"}}}, "always stays in leads"),
        ({"extra_tables": {"leads": {"fields": "field_data"}}}, "not a readable field"),
        ({"extra_tables": ["leads"], "exclude_tables": ["ads"]}, "is needed for leads"),
        ({"automation": {"leads_cron": "*/5 * * * *"}}, "leads_cron"),
    ],
)
def test_a_mistake_in_the_settings_is_named(config, message):
    with pytest.raises(SettingsError, match=message):
        load_settings({"accounts": [1], **config})


@pytest.mark.parametrize("person", ["Eve", "a@b.c d@e.f", "A <a@b.c>, <d@e.f>", "", "0170 1234567"])
def test_purge_refuses_what_is_neither_an_id_nor_an_address(ads, person):
    assert "one lead's id or" in ads.workspace.run("purge", "--lead", person, "--yes", status=2)
