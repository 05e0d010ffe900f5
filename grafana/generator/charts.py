"""Panels that draw figures. A unit is one of Grafana's unit ids."""

from collections.abc import Mapping

from grafana_foundation_sdk.builders import common, dashboard, heatmap, stat, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode

from .promql import target

RATIO = "percentunit"
HOURS = "suffix:h"

# Work is green and blue, and waiting is warm, in every panel.
COLORS = {
    "productive": "green",
    "forward": "green",
    "backward": "blue",
    "optimizer": "super-light-blue",
    "data": "yellow",
    "input": "yellow",
    "communication": "orange",
    "straggler": "red",
    "hang": "dark-red",
    "checkpoint": "purple",
    "graph": "light-blue",
    "evaluation": "super-light-purple",
    "compile": "dark-purple",
    "generation": "super-light-green",
    "stage_imbalance": "light-red",
    "pipeline_bubble": "super-light-orange",
    "uneven_work": "dark-orange",
    "host_bound": "dark-yellow",
    "startup": "#c7c7c7",
    "gc": "#a0622d",
    "restart": "#e377c2",
    "not_learning": "#bcbd22",
    "redone": "#17becf",
    "other": "#8e8e8e",
}


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def _fixed_color(color: str) -> model.DynamicConfigValue:
    return setting("color", {"mode": "fixed", "fixedColor": color})


def figure(title: str, description: str, unit: str, expression: str, alarming: bool = False) -> stat.Panel:
    """One number, as of the end of the time range. An alarming one is red from 1 up."""
    steps = [model.Threshold(color="text"), *[model.Threshold(value=1, color="red")] * alarming]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .no_value("unknown")
        .with_target(target(0, expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_mode(style.BigValueColorMode.VALUE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def lines(
    title: str,
    description: str,
    unit: str,
    expressions: Mapping[str, str],
    references: Mapping[str, str] | None = None,
    points: int = 120,
) -> timeseries.Panel:
    """Both mappings go from legend to query. `references` are dashed, and stay out of a stack."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .min(0)
        .max_data_points(points)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(tooltip)
    )
    if unit == RATIO:
        panel.axis_soft_max(1)
    for position, (name, expression) in enumerate(expressions.items()):
        panel.with_target(target(position, expression).legend_format(name).range())
    for position, (name, expression) in enumerate((references or {}).items(), len(expressions)):
        query = target(position, expression).legend_format(name).range()
        dashed = [
            setting("custom.lineStyle", {"fill": "dash", "dash": [10, 6]}),
            setting("custom.lineWidth", 2),
            setting("custom.fillOpacity", 0),
            setting("custom.stacking", {"mode": "none"}),
            _fixed_color("text"),
        ]
        panel.with_target(query).override_by_query(str(query.build().ref_id), dashed)
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(60)


def time_spent(panel: timeseries.Panel) -> timeseries.Panel:
    """A stack of phases or causes."""
    for name, color in COLORS.items():
        panel.override_by_name(name, [_fixed_color(color)])
    return stacked(panel)


def rank_map(title: str, description: str, expression: str) -> heatmap.Panel:
    """A row for each rank, of a ratio to its peers. The scale is fixed, so that noise looks flat."""
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("RdYlGn").steps(64)
    return (
        heatmap.Panel()
        .title(title)
        .description(description)
        .unit(RATIO)
        .max_data_points(60)
        .with_target(target(0, expression).legend_format("{{rank}}").range())
        .calculate(False)
        .rows_frame(heatmap.RowsHeatmapOptions().layout(style.HeatmapCellLayout.UNKNOWN).value("Own work"))
        .y_axis(
            heatmap.YAxisConfig().axis_placement(style.AxisPlacement.LEFT).axis_label("rank").unit("none")
        )
        .cell_values(heatmap.CellValues().unit(RATIO))
        .color(colors.min(0.95).max(1.3))
        .tooltip(heatmap.HeatmapTooltip().mode(style.TooltipDisplayMode.SINGLE))
        .show_legend()
    )
