// Every page works without this. It keeps the [data-live] regions current, and adds a few conveniences.
"use strict";

const POLL_MS = 2000;
const renderedHtml = new Map([...document.querySelectorAll("[data-live]")].map((element) => [element.id, element.innerHTML]));
let isRefreshing = false;
let isStale = false;
let failureCount = 0;
let isPointerDown = false;
let source = null;

function isChanged(control) {
  if (control.type === "checkbox") return control.checked !== control.defaultChecked;
  if (control.options) return control.selectedIndex !== Math.max([...control.options].findIndex((o) => o.defaultSelected), 0);
  return control.value !== control.defaultValue;
}

// A region is not replaced while the user clicks, edits a control or selects text in it.
function isInUse(region) {
  const selection = getSelection();
  return (
    isPointerDown ||
    [...region.querySelectorAll("input, textarea, select")].some(isChanged) ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

function replaceRegion(region, fresh) {
  const getIdentity = (element) => element.id || element.href || element.form?.action + element.textContent;
  const focused = region.contains(document.activeElement) && getIdentity(document.activeElement);
  const open = [...region.querySelectorAll("details[open]")].map((element) => element.id);
  region.replaceChildren(...fresh.childNodes);
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  const candidates = focused ? [...region.querySelectorAll("a, button, input, summary")] : [];
  candidates.find((element) => getIdentity(element) === focused)?.focus({ preventScroll: true });
}

async function refreshRegions() {
  isStale = isRefreshing;
  if (isRefreshing || document.hidden) return;
  isRefreshing = true;
  try {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, redirect: "error" });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const [id, before] of renderedHtml) {
      const [region, fresh] = [document.getElementById(id), page.getElementById(id)];
      if (!fresh) continue;
      if (region.dataset.version) region.hidden = region.dataset.version === fresh.dataset.version;
      if (fresh.innerHTML === before || isInUse(region)) continue;
      renderedHtml.set(id, fresh.innerHTML);
      replaceRegion(region, fresh);
    }
    failureCount = 0;
  } catch {
    failureCount += 1;
  }
  document.getElementById("offline").hidden = failureCount < 2;
  setTimeout(() => {
    isRefreshing = false;
    if (isStale) refreshRegions();
  }, 250);
}

// A browser allows few connections to one host, so a hidden tab closes its stream.
function connectEventStream() {
  const address = document.querySelector("[data-events]")?.dataset.events;
  source?.close();
  source = address && !document.hidden ? new EventSource(address) : null;
  for (const name of ["state", "step"]) source?.addEventListener(name, refreshRegions);
  for (const name of ["text", "reset"]) source?.addEventListener(name, showReply);
}

// Shows the model's latest reply while it streams. Text is written at its offset, so a duplicate has no effect.
let reply = { step: null, characters: [] };
function showReply({ type, data }) {
  const { step, offset, text } = JSON.parse(data);
  if (type === "reset" || step !== reply.step) reply = { step, characters: [] };
  if (type === "text") reply.characters = [...reply.characters.slice(0, offset), ...text];
  const panel = document.getElementById("reply");
  panel.querySelector("p").textContent = reply.characters.join("");
  panel.hidden = !reply.characters.length;
}

document.addEventListener("pointerdown", () => (isPointerDown = true));
for (const name of ["pointerup", "pointercancel"]) document.addEventListener(name, () => (isPointerDown = false));

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-select-all]")) {
    for (const box of target.form.querySelectorAll(".tick input")) box.checked = target.checked;
  }
  const approve = target.closest("[data-decision]")?.querySelector("button[value=approve]");
  if (approve) {
    const isEdited = target.form.dataset.decision || [...target.form.querySelectorAll("[name^='f.']")].some(isChanged);
    approve.textContent = isEdited ? "Approve with changes" : "Approve";
  }
});

if (renderedHtml.size) {
  setInterval(refreshRegions, POLL_MS);
  document.addEventListener("visibilitychange", () => (connectEventStream(), refreshRegions()));
  connectEventStream();
}
