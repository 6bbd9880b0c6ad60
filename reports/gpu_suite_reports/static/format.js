// Measurements in words, as units.py writes them.

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const figure = (value) => (Math.abs(value) >= 100 ? count(Math.round(value)) : String(+value.toPrecision(3)));

/** The unit that suits a value of a metric, as [its size, its name]. */
function unitOf(value, metric) {
  const size = Math.abs(value);
  if (metric.endsWith("bytes")) {
    const power = [3, 2, 1].find((each) => size >= 1024 ** each) ?? 0;
    return [1024 ** power, [" B", " KiB", " MiB", " GiB"][power]];
  }
  if (!metric.endsWith("seconds")) return [1, ""];
  if (size >= 7200) return [3600, " h"];
  if (size >= 120) return [60, " min"];
  if (size >= 1 || size === 0) return [1, " s"];
  return size >= 1e-3 ? [1e-3, " ms"] : [1e-6, " µs"];
}

function amount(value, metric) {
  if (value == null) return "not measured";
  const [scale, unit] = unitOf(value, metric);
  return figure(value / scale) + unit;
}
