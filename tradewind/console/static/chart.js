// A uPlot chart over UTC time that follows the theme and the width of its place.

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

const axis = () => ({ stroke: () => colour("--idle"), grid: { stroke: () => colour("--bs-border-color"), width: 1 }, ticks: { show: false } });
const DAY = "\n{YYYY}-{MM}-{DD}";
const TICKS = [
  [86400, "{YYYY}-{MM}-{DD}", null, null, null, null, null, null, 1],
  [60, "{HH}:{mm}", DAY, null, DAY, null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}", DAY, null, DAY, null, null, null, 1],
];

export function chart(place, height, options, data, vertical) {
  const tzDate = (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC");
  const axes = [{ ...axis(), values: TICKS, space: 90 }, { ...axis(), ...vertical }];
  const plot = new uPlot({ width: place.clientWidth, height, tzDate, axes, ...options }, data, place);
  new ResizeObserver(() => place.clientWidth && plot.setSize({ width: place.clientWidth, height })).observe(place);
  document.addEventListener("themed", () => plot.redraw(false));
  return plot;
}
