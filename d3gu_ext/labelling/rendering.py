"""The templates of the labelling page and of Label Studio."""

from d3gu_ext.report.templating import renderer

render = renderer("d3gu_ext.labelling")
