import polars as pl
import pytest

from meta_ads_dagster.demo import LEAD_SCOPES

DAY = 86_400


class LeadAds:
    """A workspace whose ads a test points at Pages and forms of its own."""

    def __init__(self, workspace):
        self.workspace, self.world, self.pages = workspace, workspace.world, workspace.meta.pages
        self.accounts = self.world.account_ids
        self.page = self.pages.add_page()

    def ad(self, form, account=0, number=0, page=None):
        """Point an ad at a form, or only at a Page."""
        account, page = self.accounts[account], page or self.pages.forms[form]["page_id"]
        ad = self.world.account(account).objects["ads"][self.world.ad_ids(account)[number]]
        button = {"call_to_action": {"value": {"lead_gen_form_id": form}}} if form else {}
        spec = {"page_id": page, "link_data": button}
        story = f"{page}_1"
        self.world.edit(
            account, ad["creative"]["id"], object_story_spec=spec, effective_object_story_id=story
        )
        return ad

    def lead(self, form, ad=None, days_ago=0, **answers):
        answers = {name: v if isinstance(v, list) else [v] for name, v in answers.items()}
        return self.pages.add_lead(form, ad, answers, self.world.clock() - days_ago * DAY)["id"]

    def options(self, **options):
        self.workspace.configure(tables={"leads": options})

    def sync(self, *arguments, status=0):
        return self.workspace.sync(*arguments, status=status)

    def rows(self, table="leads"):
        rows = self.workspace.table(table)
        assert rows["id"].is_unique().all()
        return {row["id"]: row for row in rows.to_dicts()}

    def owners(self, table="leads"):
        return {id_: row["account_id"] for id_, row in self.rows(table).items()}

    def lead_calls(self):
        return [call for call in self.workspace.meta.calls if call.edge == "leads"]

    def files_with(self, text, folder=None):
        """The files that hold the text, with Parquet decoded."""

        def content(file):
            is_parquet = file.suffix == ".parquet"
            return str(pl.read_parquet(file).rows()).encode() if is_parquet else file.read_bytes()

        files = (file for file in (folder or self.workspace.lake).rglob("*") if file.is_file())
        return [file for file in files if text.lower().encode() in content(file).lower()]


@pytest.fixture
def make_lead_ads(make_workspace):
    def make(meta=None, **options):
        options = {"ads": 3, "days": 2, "steady": True, "tables": ["leads"]} | options
        return LeadAds(make_workspace(meta={"scopes": LEAD_SCOPES} | (meta or {}), **options))

    return make


@pytest.fixture
def ads(make_lead_ads):
    """One `form`, which `the_ad` uses."""
    ads = make_lead_ads()
    ads.form = ads.pages.add_form(ads.page)
    ads.the_ad = ads.ad(ads.form)
    return ads
