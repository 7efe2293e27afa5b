"""Picks out and labels in: the spreadsheet, the labelling page and Label Studio. Nothing here loads torch."""
