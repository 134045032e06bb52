// Goalward viewer: a form for a JSON Schema, which can also be edited as JSON, and how any form is sent.
"use strict";

// Returns {node, read, peek, locate}. `peek` reads a form that is not filled in yet.
// `locate` takes the path of a field, and gives the control that stands for it.
function schemaForm(schema, start) {
  const whole = resolve(schema, schema);
  const build = (value) =>
    whole.properties ? objectFields(schema, whole, value, 0) : field(schema, schema, "Value", true, value, 0);
  const json = jsonField(schema, schema, "JSON", {}, undefined);
  const holder = h("div.fields");
  let shown;
  const show = (one) => {
    shown = one;
    holder.replaceChildren(...nodes([one.node]));
    switcher.textContent = one === json ? "Back to the form" : "Edit as JSON";
  };
  // Only one of the two exists at a time, and is made from the other. A value that cannot cross over stays put.
  const other = () => {
    const value = shown.read(false);
    if (shown !== json) {
      json.control.value = JSON.stringify(value, null, 2) ?? "";
      return json;
    }
    const form = build(value);
    const lost = value === undefined ? null : firstDifference(value, form.read(false), []);
    if (lost)
      throw new FieldError(
        json.control,
        `The form cannot show ${lost.length ? `"${lost.join(".")}"` : "this value"} as it is written here.`,
      );
    return form;
  };
  const switcher = button("button.link", "", () => {
    const form = switcher.form;
    submitting(form, () => show(other())).then(() => saveDraft(form));
  });
  show(build(start ?? whole.default));
  withShape(
    holder,
    "as JSON",
    () => shown === json,
    () => show(json),
  );
  return {
    node: [holder, switcher],
    read: () => shown.read(true) ?? null,
    peek: () => shown.read(false),
    locate: (path) => locateIn(shown, path),
  };
}

// The path of the first part of `value` that `shown` lacks or has changed. Beside that, it may have defaults.
function firstDifference(value, shown, path) {
  if (!(isObject(value) && isObject(shown)) && !(Array.isArray(value) && value.length === shown?.length))
    return sameJson(value, shown ?? null) ? null : path;
  const differences = Object.keys(value).map((name) => firstDifference(value[name], shown[name], [...path, name]));
  return differences.find(Boolean) ?? null;
}

const SLOW_MS = 2000;

// Runs what a form asks for, once at a time. A refusal is shown beside it, and marks the field that it is about.
async function submitting(form, work, fields) {
  if (form.ariaBusy === "true") return;
  const problem = form.querySelector(".problem");
  problem.textContent = "";
  form.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
  Object.assign(form, { ariaBusy: "true", hasNewerDraft: false });
  const slow = h("p.hint", { role: "status" }, form.dataset.ifSlow ?? "Still sending…");
  const patience = setTimeout(() => form.append(slow), SLOW_MS);
  try {
    await work();
    if (!form.hasNewerDraft) forgetDraft(form);
  } catch (error) {
    problem.textContent = error.message;
    const path = /(?:field|argument|option) "([^"]+)"/.exec(error.message)?.[1].split(".");
    const control = error.control ?? (path && fields?.()?.locate?.(path));
    control?.setAttribute("aria-invalid", "true");
    control?.closest("details")?.setAttribute("open", "");
    control?.focus();
  } finally {
    clearTimeout(patience);
    slow.remove();
    form.ariaBusy = "false";
  }
}

const problemLine = () => h("p.problem", { role: "alert" });

// A form that refreshes leave alone, and that keeps a draft. `send` gets it, and the button that has submitted it.
function keptForm(key, send, ...content) {
  const submit = (event) => {
    event.preventDefault();
    send(event.currentTarget, event.submitter);
  };
  const input = (event) => saveDraft(event.currentTarget);
  return h("form.fields", { key, keep: true, novalidate: true, on: { submit, input } }, content);
}

// Makes a refresh replace a kept form once what it was made from has changed. Its draft goes over to the new one.
function madeFrom(definition, form) {
  form.viewer.keep = JSON.stringify(definition);
  return form;
}

// Calls `send` with the id that stands for this request until a reply has confirmed it. So it can be sent again after
// a lost reply, even once the page has been reloaded, and takes effect once.
async function sendOnce(request, send) {
  const key = `goalward-unconfirmed-${fingerprint(JSON.stringify(request))}`;
  const id = sessionStorage.getItem(key) ?? randomId();
  sessionStorage.setItem(key, id);
  const reply = await send(id);
  sessionStorage.removeItem(key);
  return reply;
}

// Two polynomial hashes. A browser offers its own only over HTTPS and on localhost.
function fingerprint(text) {
  let [one, other] = [0, 0];
  for (let index = 0; index < text.length; index++) {
    one = (one * 65_599 + text.charCodeAt(index)) % 4_294_967_291;
    other = (other * 92_821 + text.charCodeAt(index)) % 4_294_967_279;
  }
  return `${text.length}-${one}-${other}`;
}

const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const randomId = () => hex(crypto.getRandomValues(new Uint8Array(6)));
