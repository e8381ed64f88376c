// Draws the figure that the page carries, in the page's own colours.
const { data, layout } = JSON.parse(document.getElementById("figure").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
layout.paper_bgcolor = layout.plot_bgcolor = "rgba(0,0,0,0)";
layout.font = { color: colour("--ink"), family: "system-ui, sans-serif" };
layout.xaxis.gridcolor = layout.yaxis.gridcolor = colour("--rule");
Plotly.newPlot("chart", data, layout, {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
});
