// The edit form. It stays as typed whatever the answer, so a refusal loses nothing.
import { $, $$, announce, ask, toast } from "./console.js";

const form = $("#edit");
const opened = JSON.parse(form.dataset.opened);

function valueOf(field) {
  if (field.dataset.widget === "pairs") return $$("[data-pair]", field).map((row) => $$("input, textarea", row).map((box) => box.value));
  const control = $("input, select, textarea", field);
  return control.type === "checkbox" ? (control.checked ? "yes" : "") : control.value;
}

function blame(name, cause) {
  const field = $(`[data-field="${name}"]`);
  if (!field) return;
  $(".fault", field).textContent = cause;
  field.scrollIntoView({ block: "center" });
  $("input, select, textarea", field)?.focus({ preventScroll: true });
}

form.onclick = ({ target }) => {
  target.closest("[data-remove]")?.parentElement.remove();
  const add = target.closest("[data-add]");
  if (!add) return;
  add.before($("template", add.parentElement).content.cloneNode(true));
  $("input", add.previousElementSibling).focus();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  for (const fault of $$(".fault")) fault.textContent = "";
  $("#toasts").replaceChildren();
  const dry_run = event.submitter?.value === "check";
  const values = Object.fromEntries($$("[data-widget]").map((field) => [field.dataset.field, valueOf(field)]));
  const subject = form.dataset.name ? { name: form.dataset.name, opened } : { name: $("#field-name").value };
  const answer = await ask(form.dataset.save, "POST", { ...subject, values, dry_run });
  if (!answer.failed) return announce(answer, dry_run ? null : answer.url);
  toast(`Not saved: ${answer.error}`, "danger");
  blame(answer.field, answer.error);
  for (const [name, theirs] of Object.entries(answer.theirs ?? {})) {
    const shown = Array.isArray(theirs) ? theirs.map((row) => row.join(": ")).join("\n") : theirs;
    blame(name, `Somebody else has made it: ${shown || "(nothing)"}\nSave again to replace that with yours.`);
    opened[name] = theirs;
  }
};
