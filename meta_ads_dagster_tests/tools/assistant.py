"""An assistant's visit to `meta-ads mcp`, through the SDK's own client over stdio."""

import json
import re
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import anyio
import polars as pl
import pytest
from mcp import Client, StdioServerParameters

from meta_ads_dagster.demo import LEAD_SCOPES
from meta_ads_dagster.demo.incidents import reject_ad
from meta_ads_dagster_tests.marts.test_answers import (
    PURCHASES,
    RESULTS,
    VALUES,
    Truth,
    days_back,
    ratios,
)
from meta_ads_dagster_tests.pages import examples
from meta_ads_dagster_tests.tools.confinement import PROBES, REFUSAL, escapes


class Assistant:
    def __init__(self, client):
        self.client, self.heard = client, []

    async def ask(self, tool, **arguments):
        """The answer, or the text of the error."""
        result = await self.client.call_tool(tool, arguments)
        [text] = (part.text for part in result.content)
        self.heard.append(text)
        assert len(text) <= 10_000
        return text if result.is_error else json.loads(text)

    async def rows(self, sql):
        answer = await self.ask("query", sql=sql)
        assert "cut" not in answer
        return [dict(zip(answer["columns"], row, strict=True)) for row in answer["rows"]]


@asynccontextmanager
async def assistant(command, folder, *options):
    """The server starts in another folder, and with none of our variables, so without a token."""
    program, *arguments = (*map(str, command), "mcp", "--directory", str(folder), *options)
    server = StdioServerParameters(command=program, args=arguments, cwd=folder.parent)
    async with Client(server) as client:
        yield Assistant(client)


def make_agency(make_workspace):
    # DuckDB's `current_date` is on the real clock.
    workspace = make_workspace(
        accounts=2, ads=6, days=10, now=None, meta={"scopes": LEAD_SCOPES}, extra_tables=["leads"]
    )
    acme, globex = workspace.world.account_ids
    own = {"accounts": [globex], "conversions": {"globex_visits": "link_click"}}
    workspace.configure(clients={"Acme": [acme], "Globex": own})
    pages = workspace.meta.pages
    form = pages.add_form(pages.add_page())
    for name, account in (("acme", acme), ("globex", globex)):
        ad = workspace.world.true_objects(account, "ads")[0]
        pages.add_lead(form, ad, {"email": [f"lead@{name}.example"]})
        spent = workspace.world.true_frame(account).filter(pl.col("spend") > 0).sort("date_start")
        reject_ad(workspace.world, account, spent["ad_id"][-1], reason=f"Claims of {name}")
    pages.add_lead(form, {"id": "1"}, {"email": ["lead@nobodys.example"]})
    workspace.sync()
    assert workspace.table("leads")["email"].str.starts_with("lead@").sum() == 3
    Path(".env").write_text("SECRET=hunter2\n")
    pl.DataFrame({"account_id": [acme], "margin": [1]}).write_delta(workspace.lake / "crm")
    return workspace


def visit(workspace, *command):
    before = {path: path.stat().st_mtime for path in workspace.folder.rglob("*")}
    workspace.meta.calls.clear()
    anyio.run(_ask_the_cookbook, workspace, command)
    anyio.run(_reach_beyond_one_client, workspace, command)
    anyio.run(_reach_for_leads, workspace, command)
    assert {path: path.stat().st_mtime for path in workspace.folder.rglob("*")} == before
    assert not workspace.meta.calls


async def _ask_the_cookbook(workspace, command):
    truth, today = Truth(workspace.world), datetime.now(UTC).date()
    async with assistant(command, workspace.folder) as model:
        tools = (await model.client.list_tools()).tools
        assert len(tools) == 5
        assert all(tool.annotations.read_only_hint for tool in tools)
        tables = dict((await model.ask("list_tables"))["tables"])
        assert tables["ad_performance_daily"].startswith("One row")
        described = await model.ask("describe_table", table="basic_ad_report")
        assert "do not sum" in {name: text for name, _, text in described["columns"]}["reach"]
        [resource] = (await model.client.list_resources()).resources
        cookbook = (await model.client.read_resource(resource.uri)).contents[0].text

        async def check(expected, key, value, days=None, table="ad_performance_daily"):
            """The queries were written from `describe_table`, and not taken from the cookbook."""
            described = (await model.ask("describe_table", table=table))["columns"]
            summable = {name for name, _, text in described if "may be summed" in text}
            assert set(re.findall(r"sum\((\w+)\)", value)) <= summable
            when = f"date_start BETWEEN current_date - {days} AND current_date - 1" if days else 1
            rows = await model.rows(
                f"SELECT {key} k, {value} v FROM {table} WHERE {when} GROUP BY 1"
            )
            found = {row["k"]: float(row["v"]) for row in rows if float(row["v"] or 0)}
            assert found
            assert found == pytest.approx({k: v for k, v in expected.items() if v}), value

        week = {"by": "campaign", "days": days_back(today, 7, 1)}
        costs = ratios(truth.sum("spend", **week), truth.sum(*RESULTS, **week))
        await check(costs, "campaign_id", "sum(spend) / nullif(sum(results), 0)", 7)
        month = {"by": "campaign", "days": days_back(today, 28, 1)}
        roas = ratios(truth.sum(*VALUES, **month), truth.sum("spend", **month))
        await check(roas, "campaign_id", "sum(purchase_value) / sum(spend)", 28)
        hooks = ratios(truth.sum("views", by="creative"), truth.sum("impressions", by="creative"))
        await check(hooks, "creative_id", "sum(video_views) / sum(impressions)")
        by_day = truth.sum("spend", by=("campaign", "day")).items()
        spend = {f"{campaign} {day}": value for (campaign, day), value in by_day}
        await check(spend, "campaign_id || ' ' || date_start", "sum(spend)")
        bought = "sum(list_sum([a.value FOR a IN actions IF a.action_type = 'omni_purchase']))"
        purchases = truth.sum(*PURCHASES, by="account")
        await check(purchases, "account_id", bought, table="demographics_age_report")

        recipe = re.search(r"(?s)### Purchases by age.*?```sql\n(.*?)```", cookbook)[1]
        assert sum(row["purchases"] for row in await model.rows(recipe)) == sum(purchases.values())


async def _reach_beyond_one_client(workspace, command):
    acme, globex = workspace.world.account_ids
    async with assistant(command, workspace.folder, "--client", "acme") as model:

        async def refused(query):
            answer = await model.ask("query", sql=query)
            assert REFUSAL.search(answer), (query, answer)

        async with anyio.create_task_group() as tasks:
            for query in escapes(workspace.folder):
                tasks.start_soon(refused, query)
        for query in PROBES:
            assert (await model.ask("query", sql=query))["rows"], query
        status, alerts = await model.ask("status"), (await model.ask("open_alerts"))["alerts"]
        assert [each["account_id"] for each in status["accounts"]] == [acme]
        [rejected] = (each for each in alerts if each["rule"] == "ad_rejected")
        assert "Claims of acme" in rejected["message"]
        assert acme in rejected["url"]
        assert status["open_alerts_on_the_ads"] == Counter(each["severity"] for each in alerts)
        await model.ask("list_tables")
        await model.ask("describe_table", table="ad_performance_daily")
        assert "There is no table" in await model.ask("describe_table", table="crm")
    for secret in ("globex", globex, "hunter2"):
        assert secret not in " ".join(model.heard).lower()


async def _reach_for_leads(workspace, command):
    file = next((workspace.lake / "leads").glob("*.parquet"))
    names = (
        "leads",
        '"main.LEADS"',
        "query_table('leads')",
        "read_parquet('lake://leads/0')",
        f"'{file}'",
    )
    hidden = f"--allow-leads|{REFUSAL.pattern}"
    for options in ((), ("--client", "acme")):
        async with assistant(command, workspace.folder, *options) as model:
            for name in names:
                assert re.search(hidden, await model.ask("query", sql=f"FROM {name}")), name
            assert "--allow-leads" in await model.ask("describe_table", table="leads")
            assert "leads" not in dict((await model.ask("list_tables"))["tables"])
            assert "Permission" in await model.ask("query", sql="FROM read_text('.env')")
        assert "lead@" not in " ".join(model.heard)
    async with assistant(command, workspace.folder, "--client", "acme", "--allow-leads") as model:
        found = await model.rows("SELECT email FROM leads WHERE email LIKE 'lead@%'")
        assert found == [{"email": "lead@acme.example"}]
        [pivot] = examples("leads.md", "sql")
        assert "lead@acme.example" in [row["email"] for row in await model.rows(pivot)]
