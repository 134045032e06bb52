// Goalward viewer: what is typed into a form outlives a reload, a change of screen and a change of the app.
"use strict";

// A draft is in the tab's own storage until its form is sent. It has no password and no file.
const DRAFT = "goalward-draft ";
const CONTROLS = "input:not([type=file], [type=password]), textarea, select, [data-shape]";

// Marks a part of a form whose shape the person can change, such as a list's items. `get` and `set` are for its draft.
function withShape(node, name, get, set) {
  node.dataset.shape = name;
  node.shape = { get, set };
  return node;
}

// The keys of a form and of all that holds it tell it from any other.
function draftKey(form) {
  const keys = [];
  for (let node = form; node; node = node.parentElement) keys.push(node.viewer?.key ?? "");
  return DRAFT + JSON.stringify(keys.filter((key) => !key.endsWith(" ") && key));
}

const formOnShow = (like) =>
  [...document.querySelectorAll("form.fields")].find((one) => draftKey(one) === draftKey(like));

function groupsAround(control) {
  const group = control.parentElement.closest("fieldset.group");
  return group ? [...groupsAround(group), group.firstChild.textContent] : [];
}

// Pairs of a name and a control. A name is its groups' labels and its own, without the numbers of a list's items, and
// which of its kind it is.
function namedControls(form) {
  const seen = new Map();
  return [...form.querySelectorAll(CONTROLS)].map((control) => {
    const label = control.dataset.shape ?? control.ariaLabel ?? control.labels[0]?.textContent ?? "";
    const name = [...groupsAround(control), label].map((one) => one.replace(/( \d+)+$/, "")).join(".");
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${seen.get(name)} ${name}`, control];
  });
}

const isTick = ({ type }) => type === "checkbox" || type === "radio";

function stateOf(control) {
  if (control.shape) return control.shape.get();
  return isTick(control) ? control.checked : control.options ? control.selectedOptions[0]?.text : control.value;
}

// Returns whether the control can show the value.
function setState(control, value) {
  const option = control.options && [...control.options].find(({ text }) => text === value);
  if (control.shape) control.shape.set(value);
  else if (isTick(control)) control.checked = value === true;
  else if (control.options) control.value = option?.value ?? control.value;
  else if (typeof value === "string") control.value = value;
  if (control.type !== "radio" || value) control.dispatchEvent(new Event("change"));
  return sameJson(stateOf(control), value);
}

function saveDraft(form) {
  form.hasNewerDraft = true;
  const draft = Object.fromEntries(namedControls(form).map(([name, control]) => [name, stateOf(control)]));
  try {
    sessionStorage.setItem(draftKey(form), JSON.stringify(draft));
  } catch {
    forgetDraft(form); // The storage is full, and an older draft must not come back in this one's place.
  }
}

const forgetDraft = (form) => sessionStorage.removeItem(draftKey(form));

function forgetAllDrafts() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(DRAFT)) sessionStorage.removeItem(key);
}

// Fills in the forms that are new on the page. A shape brings controls of its own, so they are listed anew after each.
function restoreDrafts() {
  for (const form of document.querySelectorAll("form.fields")) {
    if (form.isRestored) continue;
    form.isRestored = true;
    const left = new Map(Object.entries(JSON.parse(sessionStorage.getItem(draftKey(form))) ?? {}));
    for (let index = 0, all; left.size && index < (all = namedControls(form)).length; index++) {
      const [name, control] = all[index];
      if (left.has(name) && (sameJson(stateOf(control), left.get(name)) || setState(control, left.get(name))))
        left.delete(name);
    }
    const lost = [...left].filter(([, value]) => typeof value === "string" && value);
    const lines = lost.map(([name, value]) => `\n${name.replace(/^\d+ /, "")}: ${value}`);
    if (lost.length)
      form.append(h("p.why.prose", null, "The form has changed, and has no place for what you had typed:", lines));
  }
}
