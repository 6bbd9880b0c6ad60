// One chart for everything: values over an index (tests in order, or nights), drawn at the
// width it is given. The pointer or the arrow keys pick a point, and a line below reads it out.

/**
 * spec: {title, metric, height, series: [{name, values, kind: "line" | "area" | "spikes"}],
 *   tick(i): axis text, describe(i): the point's name, marks: [{at, label}], breaks: [i], open(i)}
 */
function chart(spec) {
  const plot = el("div", { class: "plot", tabindex: 0, role: "img", style: `height:${spec.height ?? 150}px`,
    "aria-label": `${spec.title}. The arrow keys read its values.` });
  const readout = el("p", { class: "readout", "aria-live": "polite" });
  const length = spec.series[0].values.length;
  let picked = spec.series[0].values.findLastIndex((value) => value != null);
  let drawing;

  function pick(index, shown = true) {
    picked = Math.max(0, Math.min(length - 1, index));
    drawing?.point(shown ? picked : null);
    const values = spec.series.map(({ name, values }) => `${name ? `${name} ` : ""}${amount(values[picked], spec.metric)}`);
    fill(readout, el("b", null, values.join(", ")), " · ", spec.describe(picked));
  }

  plot.addEventListener("pointermove", (event) => drawing && pick(drawing.index(event.clientX - plot.getBoundingClientRect().left)));
  plot.addEventListener("pointerleave", () => drawing?.point(null));
  plot.addEventListener("blur", () => drawing?.point(null));
  plot.addEventListener("keydown", (event) => {
    const page = Math.ceil(length / 10);
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -length, End: length }[event.key];
    if (!move) return;
    event.preventDefault();
    pick(picked + move);
  });
  new ResizeObserver(() => {
    if (!plot.clientWidth) return;
    drawing = drawChart(spec, plot.clientWidth, plot.clientHeight, length);
    fill(plot, drawing.node);
  }).observe(plot);
  pick(picked, false);

  const legend = spec.series.length > 1 && spec.series.map(({ name, kind }) => el("span", { class: `key ${kind}` }, name));
  return el("figure", { class: "chart" }, !spec.untitled && el("figcaption", null, el("b", null, spec.title), legend), plot, readout);
}

/** The y axis, from zero or below: its values, which are round in its unit, and that unit. */
function axis(spec, height) {
  let [low, high] = [0, 0];
  for (const { values } of spec.series) for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  const [scale, unit] = unitOf(Math.max(high, -low), spec.metric);
  const rough = (high - low || 1) / scale / (height > 120 ? 4 : 3);
  const power = 10 ** Math.floor(Math.log10(rough));
  let step = [1, 2, 5, 10].find((each) => each * power >= rough) * power * scale;
  if (!spec.metric.endsWith("seconds")) step = Math.max(step, 1);
  const [first, last] = [Math.floor(low / step), Math.max(1, Math.ceil(high / step))];
  return { ticks: Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step), scale, unit };
}

/** Runs of measured points. Of the points in one pixel only the extremes and the last are kept. */
function stretches(values, x, breaks) {
  const all = [[]];
  values.forEach((value, i) => {
    if (breaks.has(i) || value == null) all.push([]);
    if (value == null) return;
    const columns = all.at(-1);
    const column = columns.at(-1);
    if (column && x(i) - column.x < 1) Object.assign(column, { low: Math.min(column.low, value), high: Math.max(column.high, value), last: value });
    else columns.push({ x: x(i), low: value, high: value, last: value });
  });
  return all.filter((columns) => columns.length);
}

function drawSeries({ values, kind }, { x, y, slot }, breaks) {
  const parts = stretches(values, x, breaks);
  const path = (name, pieces, style) => svg("path", { class: name, d: pieces.join(""), style });
  const sweep = (c) => `V${y(c.low)}V${y(c.high)}V${y(c.last)}`;
  if (kind === "spikes") {
    return path(kind, parts.flat().map((c) => `M${c.x} ${y(0)}V${y(c.high)}`), `stroke-width:${Math.min(14, Math.max(1, slot * 0.6))}`);
  }
  if (kind === "area") {
    const tops = parts.map((part) => `M${part[0].x - slot / 2} ${y(part[0].low)}${part.map((c) => `${sweep(c)}H${c.x + Math.max(1, slot / 2)}`).join("")}`);
    return [path("area", tops.map((top, i) => `${top}V${y(0)}H${parts[i][0].x - slot / 2}Z`)), path("line", tops)];
  }
  const dots = parts.filter((part) => slot > 9 || part.length === 1).flat();
  return [
    path("line", parts.map((part) => part.map((c, i) => `${i ? "L" : "M"}${c.x} ${y(c.low)}${sweep(c)}`).join(""))),
    path("dots", dots.map((c) => `M${c.x} ${y(c.last)}h0`)),
  ];
}

/** Labels sit above the plot, each in the first row where it fits; one that fits nowhere is left out. */
function placeLabels(marks, x, width) {
  const ends = [0, 0, 0];
  return marks.map(({ at, label, short }) => {
    for (const text of [label, short].filter(Boolean)) {
      const size = text.length * 6.8 + 8;
      const left = x(at) + size > width ? x(at) - size : x(at);
      const row = ends.findIndex((end) => end <= left);
      if (row < 0 || size > width * (short && text === label ? 0.4 : 1)) continue;
      ends[row] = left + size;
      return { at, text, left, row };
    }
    return { at, row: 0 };
  });
}

function drawChart(spec, width, height, length) {
  const { ticks, scale, unit } = axis(spec, height);
  const left = 72; // the same in every chart, so that those above one another line up
  const slot = (width - left) / length;
  const x = (i) => +(left + (i + 0.5) * slot).toFixed(1);
  const edge = (i) => x(i) - slot / 2;
  const labels = placeLabels(spec.marks ?? [], edge, width);
  const top = 8 + 16 * Math.max(0, ...labels.map(({ row }) => row + 1));
  const bottom = height - 22;
  const y = (value) => +(bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - top)).toFixed(1);
  const rule = (name, at, from) => svg("path", { class: name, d: `M${at} ${from}V${bottom}` });
  const cursor = svg("g");
  const node = svg("svg", { width, height, "aria-hidden": "true" },
    ticks.map((tick) => [
      svg("path", { class: "gridline", d: `M${left} ${y(tick)}H${width}` }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, tick ? figure(tick / scale) + unit : "0"),
    ]),
    svg("text", { x: left, y: height - 4 }, spec.tick(0)),
    length > 1 && svg("text", { x: width, y: height - 4, "text-anchor": "end" }, spec.tick(length - 1)),
    (spec.breaks ?? []).slice(0, 200).map((at) => rule("break", edge(at), top)),
    spec.series.toReversed().map((series) => drawSeries(series, { x, y, slot }, new Set(spec.breaks))),
    labels.map(({ at, row }) => rule("step", edge(at), 16 * row + 2)),
    labels.map(({ text, left, row }) => text && svg("text", { class: "label", x: left + 4, y: 16 * row + 12 }, text)),
    cursor);
  return {
    node,
    index: (offset) => Math.floor((offset - left) / slot),
    point: (i) => fill(cursor, i != null && rule("cursor", x(i), top)),
  };
}

/** For names that begin with a moment: the axis shows their dates, or their times if all are of one day. */
const oneDay = (names) => names.length > 1 && names[0].slice(0, 10) === names.at(-1).slice(0, 10);
const dateTicks = (names) => (i) => (oneDay(names) ? names[i].slice(11, 20) : names[i].slice(0, 10));

/** Draws the charts that regressions.history_chart() prepared, beside their regressions. */
function drawHistories({ histories }) {
  for (const holder of document.querySelectorAll("[data-history]")) {
    const { title, metric, values, runs, marks } = histories[holder.dataset.history];
    fill(holder, chart({ title, metric, marks, untitled: true, height: 110, series: [{ values }],
      tick: dateTicks(runs), describe: (i) => runs[i] }));
  }
}
