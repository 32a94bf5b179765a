"""Makes a report from the lake, and gives it a format."""

import io
from pathlib import Path

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.tools.report.figures import report_figures
from meta_ads_dagster.tools.report.page import featured_creatives, render_page
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.revisions import late_conversions, restatements
from meta_ads_dagster.tools.report.sheets import write_sheets
from meta_ads_dagster.tools.report.sources import ReportLake
from meta_ads_dagster.tools.report.summary import Report

_MOST_LOGO_MB = 2
_LOGO_TYPES = ("PNG", "JPEG", "GIF", "WEBP")
_PDF_SCALE = 0.74
"""A PDF is laid out on a page that is larger by this ratio, and then shrunk to A4."""


class NoPdf(MetaAdsError):
    """This machine lacks a library or a font that the PDF needs."""


def make_report(lake: ReportLake, period: Period, group_by: str | None = None) -> Report:
    sources = lake.sources(period, group_by)
    rows = sources.performance.join(lake.last_reads(), on="account_id", how="left")
    return Report(
        title=lake.title,
        figures=report_figures(sources, period),
        made_on=max(lake.now.date(), lake.date_at(lake.now)),
        agency=lake.state.settings.agency.name,
        notes=[
            *restatements(lake, period, sources.custom_conversions),
            *late_conversions(rows, lake.optional_rows("conversion_lag"), period),
        ],
    )


def render(lake: ReportLake, report: Report, format_: str) -> bytes:
    """The report as `html`, `pdf` or `xlsx`."""
    if format_ == "xlsx":
        write_sheets(report, buffer := io.BytesIO())
        return buffer.getvalue()
    logos = {"logo": lake.options.logo, "agency_logo": lake.state.settings.agency.logo}
    pictures = lake.pictures(featured_creatives(report.figures)["creative_id"].to_list())
    pictures |= {name: _logo(Path(path)) for name, path in logos.items() if path}
    page = render_page(report, pictures)
    return as_pdf(page) if format_ == "pdf" else page.encode()


def as_pdf(page: str) -> bytes:
    """The page on A4, without any emoji or other symbol that no font has. Raises `NoPdf`."""
    try:
        import weasyprint
    except (ImportError, OSError):
        raise NoPdf(
            "A PDF needs WeasyPrint and the system library Pango. Run `pip install "
            "'meta-ads-dagster[pdf]'`, and on Debian `apt install libpangoft2-1.0-0 "
            "libharfbuzz-subset0`."
        ) from None
    size = f"@page {{ size: {210 / _PDF_SCALE}mm {297 / _PDF_SCALE}mm }}"
    # A logo in SVG could name a file or an address.
    html = weasyprint.HTML(
        string=page, url_fetcher=weasyprint.URLFetcher(allowed_protocols=["data"])
    )
    document = html.render(stylesheets=[weasyprint.CSS(string=size)])
    content = bytes(document.write_pdf(zoom=_PDF_SCALE))
    missing = {chr(code) for font in document.fonts.values() for code in font.missing}
    if letters := "".join(sorted(filter(str.isalnum, missing))):
        raise NoPdf(
            f"No font on this machine has {letters[:10]}, so a PDF would show boxes. Install one, "
            "on Debian with `apt install fonts-noto-core fonts-noto-cjk`, or choose HTML."
        )
    plain = page.translate(dict.fromkeys(map(ord, missing)))
    return content if plain == page else as_pdf(plain)


def _logo(path: Path) -> tuple[str, bytes]:
    """The picture's content type and bytes."""
    from PIL import Image

    try:
        if path.stat().st_size > _MOST_LOGO_MB * 2**20:
            raise SettingsError(f"The logo {path} is over {_MOST_LOGO_MB} MB. Use a smaller file.")
        content = path.read_bytes()
        if path.suffix.lower() == ".svg" and b"<svg" in content:
            return "image/svg+xml", content
        with Image.open(io.BytesIO(content), formats=_LOGO_TYPES) as image:
            image.load()
            return image.get_format_mimetype() or "", content
    except (OSError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "not a whole picture"
        raise SettingsError(
            f"The logo {path} cannot be read ({reason}). Name a PNG, JPEG, GIF, WebP or SVG file."
        ) from None
