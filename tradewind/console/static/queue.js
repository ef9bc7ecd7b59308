// A Destination's page: Host status, the basket, and the choice of columns.
import { $, $$, call, changed, fetchPage, replaceContent, whileVisible } from "./console.js";

const STATUS_EVERY = 4000;
const hosts = $("#hosts");

async function loadStatus() {
  const page = await fetchPage(hosts.dataset.status, STATUS_EVERY - 200);
  hosts.classList.toggle("unavailable", !page);
  for (const part of page ? $$("[data-part]", hosts) : []) replaceContent(part, $(`[data-part="${part.dataset.part}"]`, page));
}
if ("polled" in hosts.dataset) whileVisible(STATUS_EVERY, loadStatus);
document.addEventListener("changed", loadStatus);

// The basket outlives searching, sorting and paging, for as long as the tab is open.
const { api, query } = $("#queue").dataset;
const form = $("#basket");
const basket = new Set(JSON.parse(sessionStorage[api] ?? "[]"));

function showBasket() {
  const boxes = $$("[data-id]");
  for (const box of boxes) box.checked = basket.has(Number(box.dataset.id));
  if (boxes.length) $("#tick-page").checked = boxes.every((box) => box.checked);
  form.hidden = !basket.size;
  $("#basket-count").textContent = `${basket.size.toLocaleString("en")} in the basket`;
}

function put(ids, wanted) {
  for (const id of ids) wanted ? basket.add(Number(id)) : basket.delete(Number(id));
  showBasket();
  sessionStorage[api] = JSON.stringify([...basket]);
}

function askForValue(hint) {
  Object.assign(form.elements.value, { hidden: !hint, required: Boolean(hint), placeholder: hint, value: "" });
}

$("#rows").onchange = ({ target }) =>
  put((target.dataset.id ? [target] : $$("[data-id]")).map((box) => box.dataset.id), target.checked);
$("#add-matching").onclick = async () => put((await call(`${api}/transfer-ids?q=${encodeURIComponent(query)}`)) ?? [], true);
form.elements.verb.onchange = ({ target }) => askForValue(target.selectedOptions[0].dataset.hint);
form.onreset = () => (askForValue(""), put([...basket], false));
form.onsubmit = async (event) => {
  event.preventDefault();
  const { verb, value } = Object.fromEntries(new FormData(form));
  if (verb === "cancel" && !confirm(`Cancel the ${basket.size} in the basket?`)) return;
  const answer = await call(`${api}/transfers/${verb}`, "POST", { ids: [...basket], value });
  if (answer) form.reset(), changed(answer);
};
document.addEventListener("refreshed", showBasket);
showBasket();

$("#columns").onsubmit = async (event) => {
  event.preventDefault();
  const chosen = new FormData(event.target);
  const mode = chosen.get("mode");
  if (await call("/account/columns", "POST", { mode, custom: mode === "custom" ? chosen.getAll("custom") : null })) location.reload();
};
