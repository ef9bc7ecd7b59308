// What every page shares: calling the API, messages, refreshing, and help panels. Data only ever becomes text.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const utc = (seconds) => (seconds == null ? "" : new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " "));

const HEADERS = { "X-CSRF-Token": $("meta[name=csrf]").content };
const REFRESH = 10_000;

export function toast(text, tone) {
  const box = element("div", { className: `alert alert-${tone} alert-dismissible shadow mb-2`, textContent: text });
  box.append(element("button", { className: "btn-close", ariaLabel: "Dismiss", onclick: () => box.remove() }));
  $("#toasts").append(box);
  if (tone !== "danger") setTimeout(() => box.remove(), 8000);
}

// Shows an answer's message and warnings: here, or on the page that `then` names.
export function announce({ message, warnings = [], ok }, then) {
  if (then) {
    sessionStorage.announcement = JSON.stringify({ message, warnings, ok });
    return location.assign(then);
  }
  if (message) toast(message, ok === false ? "danger" : "success");
  for (const warning of warnings) toast(warning, "warning");
}

// Never throws: a failure is an answer with `failed` and `error`.
export async function ask(url, method = "GET", body = undefined) {
  try {
    const headers = { ...HEADERS, "Content-Type": "application/json" };
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
    if (response.status === 401) return { failed: true, error: "your session has ended; log in again" };
    const answer = await response.json();
    return response.ok ? answer : { ...answer, failed: true };
  } catch {
    return { failed: true, error: "the console does not answer" };
  }
}

// As `ask`, but shows a failure and returns nothing for it.
export async function call(...request) {
  const answer = await ask(...request);
  return answer.failed ? toast(answer.error, "danger") : answer;
}

export function whileVisible(period, work) {
  const run = () => document.hidden || work();
  setInterval(run, period);
  document.addEventListener("visibilitychange", run);
}

// Gives the page at an address, or nothing if it can't be had.
export async function fetchPage(url, patience) {
  try {
    const response = await fetch(url, { headers: HEADERS, signal: AbortSignal.timeout(patience) });
    if (response.status === 401) location.reload();
    if (response.ok) return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // the caller shows that it is out of date
  }
}

// Keeps the keyboard's place and the sideways scroll.
export function replaceContent(part, fresh) {
  if (!fresh || part.innerHTML === fresh.innerHTML) return;
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const scrolled = $(".table-responsive", part)?.scrollLeft;
  part.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  if (scrolled) $(".table-responsive", part)?.scrollTo(scrolled, 0);
}

let refreshes = 0;
async function refresh(selector) {
  if (!$(selector)) return;
  const mine = ++refreshes;
  const page = await fetchPage(location.href, REFRESH - 500);
  if (mine !== refreshes) return;
  $("#stale").hidden = Boolean(page);
  for (const part of page ? $$(selector) : []) replaceContent(part, page.getElementById(part.id));
  document.dispatchEvent(new Event("refreshed"));
}

export function changed(answer, then) {
  announce(answer, then);
  if (!then) document.dispatchEvent(new Event("changed"));
}

async function act(source, body) {
  const { call: url, method, confirm: question, then } = source.dataset;
  if (source.ariaBusy || (question && !confirm(question))) return;
  source.ariaBusy = "true";
  const answer = await call(url, method ?? "POST", body);
  source.ariaBusy = null;
  if (!answer) return;
  source.closest(".menu")?.removeAttribute("open");
  source.reset?.();
  changed(answer, then);
}

function chooseTab(chosen) {
  for (const tab of chosen.parentElement.children) {
    tab.ariaSelected = tab.classList.toggle("active", tab === chosen);
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
}

document.addEventListener("click", ({ target }) => {
  for (const menu of $$(".menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("button");
  if (!button) return;
  if (button.dataset.call) act(button);
  if (button.role === "tab") chooseTab(button);
  if ("guide" in button.dataset) $("#guide-text").replaceChildren(), $("#guide").showModal();
  if (button.dataset.toggle) button.ariaExpanded = !document.getElementById(button.dataset.toggle).toggleAttribute("hidden");
});
document.addEventListener("keydown", ({ key }) => {
  const menu = key === "Escape" && $(".menu[open]");
  if (menu) (menu.open = false), $("summary", menu).focus();
});
document.addEventListener("submit", (event) => {
  if (!event.target.dataset.call) return;
  event.preventDefault();
  act(event.target, Object.fromEntries(new FormData(event.target)));
});
document.addEventListener("change", ({ target }) => "submit" in target.dataset && target.form.requestSubmit());
document.addEventListener("changed", () => refresh("[data-live]"));
document.addEventListener("htmx:configRequest", ({ detail }) => Object.assign(detail.headers, HEADERS));
document.addEventListener("htmx:sendError", () => toast("the console does not answer", "danger"));
document.addEventListener("htmx:responseError", ({ detail: { xhr } }) => {
  const explained = xhr.getResponseHeader("Content-Type") === "application/json";
  toast(explained ? JSON.parse(xhr.response).error : xhr.statusText, "danger");
});
whileVisible(REFRESH, () => getSelection().isCollapsed && refresh("[data-live='']"));

$("#theme").onclick = () => {
  const root = document.documentElement.dataset;
  localStorage.theme = root.bsTheme = root.bsTheme === "dark" ? "light" : "dark";
  document.dispatchEvent(new Event("themed"));
};
const tick = () => ($("#clock").textContent = `${utc(Date.now() / 1000)} UTC`);
tick();
setInterval(tick, 1000);

announce(JSON.parse(sessionStorage.announcement ?? "{}"));
delete sessionStorage.announcement;
