"""Writes the mail that carries a report: the headline figures in its body, and the file."""

from collections.abc import Iterator, Sequence
from email.message import EmailMessage

from meta_ads_dagster.operations.mail import new_mail
from meta_ads_dagster.tools.report.measures import isolated
from meta_ads_dagster.tools.report.summary import Report, Tile, blocks, cautions
from meta_ads_dagster.wording import name_some

_TYPES = {
    "html": ("text", "html"),
    "pdf": ("application", "pdf"),
    "xlsx": ("application", "vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
}


def report_mail(
    report: Report, sender: str, recipients: Sequence[str], file_name: str, content: bytes
) -> EmailMessage:
    subject = f"{report.title}: Meta Ads report, {report.figures.period}"
    text = "\n\n".join(_paragraphs(report))
    message = new_mail(sender, recipients, subject, text, sender_name=report.agency or "")
    message.add_attachment(content, *_TYPES[file_name.rpartition(".")[2]], filename=file_name)
    return message


def _paragraphs(report: Report) -> Iterator[str]:
    period, found = report.figures.period, blocks(report.figures)
    yield f"Here is the Meta Ads report for {isolated(report.title)}, for {period}."
    yield from cautions(report.figures)
    for block in found:
        heading = name_some(list(map(isolated, block.accounts))) or "In total"
        lines = (_line(tile, period.noun) for tile in block.tiles)
        notes = (tile.note for tile in block.tiles if tile.note)
        yield "\n".join([*[f"{heading}, in {block.currency}"] * (len(found) > 1), *lines, *notes])
    if not found:
        yield "No ads were delivered on these days."
    yield from report.notes
    yield "The full report is attached."
    yield from filter(None, [report.agency])


def _line(tile: Tile, noun: str) -> str:
    line = f"- {isolated(tile.measure.label)}: {tile.text(tile.value)} {tile.unit}".rstrip()
    if tile.change is None:
        return line
    way = f"{'up' if tile.change > 0 else 'down'} {abs(tile.change):,.1%} on"
    return f"{line} ({way if round(tile.change, 3) else 'as in'} the {noun} before)"
