"""A report for a client, from the lake: as a page, a PDF or a workbook, in a file or by mail."""
