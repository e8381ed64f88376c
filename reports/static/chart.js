// Draws each chart from the data beside it, once it is in view, in the page's own colours.
(() => {
  const COLOURS = ["#1f83c4", "#d55e00", "#009e73", "#cc79a7", "#b58900", "#8a7fd6"];
  const DASHES = ["solid", "dot", "dash", "dashdot"];
  const TITLES = { ulp: "largest error (ULP)", abs: "largest absolute error", scaled: "largest scaled error (ULP)" };
  const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
  const twice = (values) => values.flatMap((value) => [value, value]);
  const line = (n) => ({ color: COLOURS[n % COLOURS.length], dash: DASHES[n % DASHES.length], width: 2 });
  const lane = (label, count) => ({
    domain: [0.91, 1], range: [count - 0.3, -0.7], tickvals: [(count - 1) / 2], ticktext: [label],
    showgrid: false, zeroline: false, fixedrange: true,
  });

  // A log axis has no zero, so smaller errors are drawn at a floor.
  function logAxis(values, title, absolute) {
    const top = values.reduce((a, b) => Math.max(a, b ?? 0), absolute ? 1e-300 : 1);
    const floor = absolute ? top * 1e-10 : 0.01;
    const [low, high] = [Math.log10(floor), Math.log10(top)];
    const axis = {
      type: "log", title: { text: title, standoff: 10 }, domain: [0, 0.89], exponentformat: "e", automargin: true,
      range: [low - 0.03 * (high - low), high + 0.06 * (high - low) + 0.1], dtick: Math.ceil((high - low) / 9),
    };
    return [axis, (value) => (value === null ? null : Math.max(value, floor))];
  }

  function errors({ series, xaxis, digits }, metric) {
    const [yaxis, lifted] = logAxis(series.flatMap((each) => each[metric]), TITLES[metric], metric === "abs");
    const data = series.flatMap((each, n) => {
      const common = { name: each.name, legendgroup: String(n), hoverinfo: "text+name" };
      const text = each[metric].map((v, k) => {
        const at = metric === "ulp" ? ` at ${each.at[k]?.toPrecision(digits) ?? "infinity"}` : "";
        return v === null ? "" : v.toPrecision(5) + at;
      });
      const { color } = line(n);
      return [
        { ...common, mode: "lines", line: line(n), text: twice(text), y: twice(each[metric].map(lifted)),
          x: each.low.flatMap((low, k) => [low, each.high[k]]) },
        { ...common, ...each.faults, y: each.faults.x.map(() => n), mode: "markers", yaxis: "y2", showlegend: false,
          marker: { symbol: "x-thin", size: 7, line: { color, width: 1.5 } } },
      ];
    });
    const half = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.5, y1: 0.5, layer: "below", line: { color: "#888", width: 1 } };
    return [data, { xaxis: { ...xaxis, zeroline: false }, yaxis, yaxis2: lane("faults", series.length), shapes: metric === "abs" ? [] : [half] }];
  }

  function trend({ names, lines, moves, notes, links }, _, width) {
    const x = names.map((_, k) => k);
    const [yaxis, lifted] = logAxis(lines.flatMap((each) => each.y), TITLES.ulp, false);
    const data = lines.map((each, n) => ({
      name: each.name, x, y: each.y.map(lifted), mode: x.length > 60 ? "lines" : "lines+markers", line: { ...line(n), shape: "hv" },
      hoverinfo: "text+name", text: each.y.map((v, k) => `${names[k]}: ${v?.toPrecision(5)}`), customdata: links,
    }));
    for (const [move, symbol, color] of [["worse", "triangle-up", css("--alarm")], ["better", "triangle-down", "#009e73"]]) {
      const at = x.filter((k) => moves[k] === move);
      data.push({
        name: move, x: at, y: at.map(() => 0), yaxis: "y2", mode: "markers", marker: { symbol, color, size: 14 },
        hoverinfo: "text", text: at.map((k) => `${names[k]}<br>${notes[k]}`), customdata: at.map((k) => links[k]),
      });
    }
    const ticks = x.filter((k) => k % Math.ceil((x.length * 90) / width) === 0);
    const xaxis = { tickvals: ticks, ticktext: ticks.map((k) => names[k]), zeroline: false, range: [-0.5, x.length - 0.5] };
    return [data, { xaxis, yaxis, yaxis2: lane("change", 1) }];
  }

  async function draw(figure) {
    const spec = JSON.parse(figure.querySelector("script").textContent);
    const plot = figure.querySelector(".plot");
    const metric = figure.querySelector("input:checked")?.value;
    const [data, layout] = { errors, trend }[spec.kind](spec, metric, plot.clientWidth);
    for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { gridcolor: css("--rule"), automargin: true });
    const fresh = !plot.data;
    await Plotly.react(plot, data, {
      ...layout, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", hovermode: "closest",
      font: { color: css("--ink"), family: "system-ui, sans-serif" }, hoverlabel: { namelength: -1 },
      showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom" }, margin: { l: 56, r: 8, t: 32, b: 48 },
    }, { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] });
    if (fresh) plot.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  }

  const inView = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting) { inView.unobserve(target); draw(target); }
  }, { rootMargin: "3000px" });
  const address = new URL(location);
  for (const figure of document.querySelectorAll("figure.chart")) {
    for (const radio of figure.querySelectorAll("input")) {
      radio.checked ||= radio.value === address.searchParams.get("metric");
      radio.addEventListener("change", () => {
        address.searchParams.set("metric", radio.value);
        history.replaceState(null, "", address.search + location.hash);  // relative, to keep a token in the address
        draw(figure);
      });
    }
    inView.observe(figure);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(figure));
  }
})();
