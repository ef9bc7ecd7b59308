// A Host's probe history.
import { chart, colour } from "./chart.js";
import { $, utc } from "./console.js";

const place = $("#probes");
if (place) {
  const probes = JSON.parse(place.dataset.probes);
  const milliseconds = (key) => probes.map((probe) => (probe[key] == null ? null : probe[key] * 1000));
  const line = (label, tone) => ({ label, stroke: () => colour(tone), width: 2, value: (_, ms) => (ms == null ? "" : `${ms.toFixed(1)} ms`) });
  const series = [
    { label: "UTC", value: (_, at) => utc(at) },
    line("Connect", "--busy"),
    line("Round trip", "--ok"),
    { ...line("Failed", "--bad"), paths: () => null, points: { show: true, size: 9, fill: () => colour("--bad") }, value: (_, v, s, at) => probes[at]?.error ?? "" },
  ];
  const data = [probes.map((probe) => probe.at), milliseconds("connect"), milliseconds("round_trip"), probes.map((probe) => (probe.error ? 0 : null))];
  const scales = { x: { range: (_, from, to) => (probes.length > 1 ? [from, to] : [data[0][0] - 600, data[0][0] + 600]) } };
  chart(place, 240, { series, scales }, data, { size: 70, values: (_, ticks) => ticks.map((ms) => `${ms} ms`) });
}
