// The timeline. A window's transfers are loaded once and searched here; only one too large for that asks the server.
import { chart, colour } from "./chart.js";
import { $, $$, call, element, utc } from "./console.js";

const TONES = { DONE: "--ok", EXEC: "--busy", FETC: "--busy", RETR: "--warn", INTR: "--warn", FAIL: "--bad", STOP: "--bad" };
const TABLE_STEP = 50;
const { api } = $("#timeline").dataset;
const search = $("#search");
const number = (count) => count.toLocaleString("en");

let columns = [], loaded = [], matching = [], drawn = [];
let inWindow = 0, partial = false, total = 0, view = "chart", requests = 0, typing, plot, whole;

const parameters = (q) => new URLSearchParams({ q, since: $("#since").value });

async function load(text) {
  const mine = ++requests;
  const answer = await call(`${api}/timeline?${parameters(text)}`);
  if (mine !== requests) return;
  if (!answer) return void ($("#count").textContent = "unavailable");
  const now = Date.now() / 1000;
  ({ columns, total } = answer);
  loaded = answer.rows.map((row) => {
    const it = {};
    columns.forEach((name, place) => (it[name] = row[place]));
    it.text = [it.target, it.label, it.status, it.host].join("\n").toLowerCase();
    it.to = it.finished ?? Math.max(now, it.scheduled);
    it.from = Math.min(it.scheduled, it.started ?? it.to, it.to);
    it.moving = it.status === "EXEC" || it.status === "FETC" || it.finished ? (it.started ?? it.to) : it.to;
    return it;
  });
  loaded.sort((one, other) => one.from - other.from || one.id - other.id);
  if (!text) (inWindow = total), (partial = total > loaded.length);
  if (!text && partial && search.value.trim()) return load(search.value.trim());
  filter();
}

function filter() {
  const text = search.value.trim().toLowerCase();
  matching = partial ? loaded : loaded.filter((it) => it.text.includes(text));
  const count = partial ? total : matching.length;
  const shown = count > matching.length ? `; the latest ${number(matching.length)} are shown` : "";
  $("#count").textContent = `${number(count)} of ${number(inWindow)} match${shown}`;
  $("#csv").href = `${api}/timeline.csv?${parameters(search.value)}`;
  whole = null;
  $("#unzoom").disabled = true;
  show();
}

function show() {
  $("#nothing").hidden = matching.length > 0;
  for (const name of ["chart", "table"]) $(`#${name}-view`).hidden = name !== view || !matching.length;
  if (!matching.length) return;
  if (view === "table") {
    $("#table-view thead tr").replaceChildren(...columns.map((name) => element("th", { textContent: name })));
    $("#table-view tbody").replaceChildren();
    addRows();
  } else if (!whole) {
    const from = matching[0].from, to = matching.reduce((latest, it) => Math.max(latest, it.to), from);
    const margin = Math.max((to - from) / 50, 1);
    whole = [from - margin, to + margin];
    plot ??= makeChart();
    plot.setData([whole, [0, 1]]);
  }
}

function addRows() {
  const body = $("#table-view tbody");
  const end = matching.length - body.rows.length;
  for (const it of matching.slice(Math.max(0, end - TABLE_STEP), end).reverse()) {
    const row = body.insertRow();
    for (const name of columns) {
      const cell = Object.assign(row.insertCell(), { className: `col-${name}` });
      if (name === "target") cell.append(element("a", { href: `/transfers/${it.id}`, textContent: it.target }));
      else if (name === "status") cell.append(element("span", { className: `state state-${it.status.toLowerCase()}`, textContent: it.status }));
      else if (["scheduled", "started", "finished"].includes(name)) cell.append(utc(it[name]));
      else cell.append(name === "size" && it.size != null ? number(it.size) : (it[name] ?? ""));
    }
  }
  $("#more").parentElement.hidden = body.rows.length === matching.length;
}

const rowHeight = (height, pixel) => Math.min(height / drawn.length, 26 * pixel);

// A bar for each transfer in view, the earliest on top. Where many share a row of pixels, so do their bars.
function drawBars({ ctx, bbox, scales: { x: { min, max } } }) {
  drawn = matching.filter((it) => it.to >= min && it.from <= max);
  const step = rowHeight(bbox.height, devicePixelRatio), thickness = Math.max(step * 0.75, 2);
  const x = (time) => Math.round(bbox.left + (Math.min(Math.max(time, min), max) - min) * (bbox.width / (max - min)));
  const tones = { "--idle": [], "--ok": [], "--busy": [], "--warn": [], "--bad": [] }; // failures end up on top
  drawn.forEach((it, row) => tones[TONES[it.status] ?? "--idle"].push(row));
  ctx.save();
  for (const [start, alpha] of [["from", 0.3], ["moving", 1]]) {
    for (const [tone, rows] of Object.entries(tones)) {
      Object.assign(ctx, { fillStyle: colour(tone), globalAlpha: alpha });
      let lastY, lastLeft, lastRight;
      for (const row of rows) {
        const y = Math.round(bbox.top + row * step), left = x(drawn[row][start]), right = Math.max(x(drawn[row].to), left + 3);
        if (y === lastY && left >= lastLeft && right <= lastRight) continue;
        ctx.fillRect(left, y, right - left, thickness);
        (lastY = y), (lastLeft = left), (lastRight = right);
      }
    }
  }
  ctx.restore();
  $("#unzoom").disabled = !whole || (min <= whole[0] && max >= whole[1]);
}

function makeChart() {
  const pointed = ({ cursor, over }) => drawn[Math.floor(cursor.top / rowHeight(over.clientHeight, 1))];
  const describe = (plot) => {
    const it = pointed(plot);
    $("#pointed").textContent = it ? `${it.status} ${it.target} · ${it.host ?? "no Host yet"} · tries ${it.tries} · ${utc(it.from)}` : "\u00a0";
  };
  const hooks = { draw: [drawBars], setCursor: [describe] };
  const options = { legend: { show: false }, cursor: { points: { show: false } }, series: [{}, { paths: () => null, points: { show: false } }], padding: [8, 36, 0, 36], hooks };
  return chart($("#chart"), 440, options, [whole, [0, 1]], { show: false });
}

search.oninput = () => {
  clearTimeout(typing);
  partial ? (typing = setTimeout(() => load(search.value.trim()), 250)) : filter();
};
$("#clear").onclick = () => ((search.value = ""), search.oninput(), search.focus());
$("#since").onchange = $("#reload").onclick = () => load("");
$("#more").onclick = addRows;
$("#unzoom").onclick = () => plot.setScale("x", { min: whole[0], max: whole[1] });
$("#zoom").onclick = () => {
  const { min, max } = plot.scales.x;
  plot.setScale("x", { min: (min + max) / 2, max });
};
for (const button of $$("[data-view]")) {
  button.onclick = () => {
    view = button.dataset.view;
    for (const each of $$("[data-view]")) each.ariaPressed = each === button;
    show();
  };
}
load("");
