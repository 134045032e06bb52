// Goalward viewer: a form made from a JSON Schema. Each field is {node, read}; `read` gives undefined to leave it out.
"use strict";

const DEEPEST_FORM = 5;

function schemaForm(schema) {
  const whole = resolve(schema, schema);
  const form = whole.properties
    ? objectFields(schema, whole, startingValue(whole), 0)
    : field(schema, schema, "Value", true, undefined, 0);
  const json = jsonField("JSON", {}, undefined);
  const holder = h("div.fields", null, form.node);
  let raw = false;
  const click = (event) => {
    raw = !raw;
    try {
      if (raw) json.control.value = JSON.stringify(form.read(), null, 2) ?? "";
    } catch {
      // A field that cannot be read yet leaves the JSON as it was.
    }
    holder.replaceChildren(...nodes([raw ? json.node : form.node]));
    event.target.textContent = raw ? "Back to the form" : "Edit as JSON";
  };
  return {
    node: [holder, h("button.link", { type: "button", on: { click } }, "Edit as JSON")],
    read: () => (raw ? json : form).read() ?? null,
  };
}

// Follows references, and turns "X or null" into X with `nullable`.
function resolve(root, schema, hops = 0) {
  if (!isObject(schema) || hops > 10) return {};
  const { $ref, anyOf, ...rest } = schema;
  if ($ref) return { ...resolve(root, root.$defs?.[$ref.split("/").pop()], hops + 1), ...rest };
  if (!anyOf) return schema;
  const real = anyOf.filter((option) => option.type !== "null");
  return {
    ...(real.length === 1 ? resolve(root, real[0], hops + 1) : {}),
    ...rest,
    nullable: real.length < anyOf.length,
  };
}

const startingValue = (schema) => schema.default ?? schema.examples?.[0];

function field(root, given, name, required, value, depth) {
  const schema = resolve(root, given);
  const start = value ?? startingValue(schema);
  const about = { ...schema, optional: !required };
  let made;
  if (schema.format === ATTACHMENT) made = fileField(name, about);
  else if (schema.enum || "const" in schema) made = choiceField(name, about, start, schema.enum ?? [schema.const]);
  else if (schema.type === "boolean") made = choiceField(name, about, start, [true, false]);
  else if (schema.type === "string") made = textField(name, about, start);
  else if (schema.type === "integer" || schema.type === "number") made = numberField(name, about, start);
  else if (schema.properties && depth < DEEPEST_FORM) made = groupField(root, name, about, start, depth + 1);
  else if (schema.items && !schema.prefixItems && depth < DEEPEST_FORM)
    made = listField(root, name, about, start, depth + 1);
  else made = jsonField(name, about, start);
  // Emptying a field must not bring its default back.
  const blank = () => {
    if (schema.nullable) return required || schema.default != null ? null : undefined;
    return schema.type === "string" && !schema.enum && !schema.format && (required || schema.default) ? "" : undefined;
  };
  return {
    node: made.node,
    read() {
      const found = made.read();
      return found === undefined ? blank() : found;
    },
  };
}

function labelled(name, about, control) {
  control.id = newId();
  const hint = about.description && h("p.hint", { id: newId() }, about.description);
  if (hint) control.setAttribute("aria-describedby", hint.id);
  if (about.optional === false && !about.nullable) control.ariaRequired = "true";
  const title = h(
    "div.field-name",
    null,
    h("label", { for: control.id }, name),
    about.optional && h("span", null, "optional"),
  );
  return h("div.field", null, title, control, hint);
}

function choiceField(name, about, start, options) {
  const words = (option) => (option === true ? "yes" : option === false ? "no" : asText(option));
  const control = h(
    "select",
    null,
    (start === undefined || about.nullable) &&
      h("option", { value: "" }, about.optional || about.nullable ? "not set" : "choose…"),
    options.map((option, index) => h("option", { value: index, selected: option === start }, words(option))),
  );
  return { node: labelled(name, about, control), read: () => (control.value ? options[control.value] : undefined) };
}

function textField(name, about, start) {
  const short = about.format || about.pattern || about.maxLength <= 200;
  const type = { date: "date", password: "password" }[about.format] ?? "text";
  const control = short ? h("input", { type, placeholder: about.format }) : h("textarea", { rows: 1 });
  control.value = start ?? "";
  return { node: labelled(name, about, control), read: () => control.value || undefined };
}

function numberField(name, about, start) {
  const control = h("input", { type: "text", placeholder: about.type, value: start == null ? null : asText(start) });
  const read = () => {
    const text = control.value.trim();
    if (!text) return undefined;
    if (!Number.isFinite(Number(text))) throw new Error(`"${name}" must be a number, not ${clip(text, 40)}.`);
    return /^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text);
  };
  return { node: labelled(name, about, control), read };
}

function jsonField(name, about, start) {
  const control = h("textarea.code", { rows: 2, spellcheck: "false", placeholder: "JSON" });
  control.value = start == null ? "" : JSON.stringify(start, null, 2);
  const read = () => {
    try {
      return control.value.trim() ? parseJson(control.value) : undefined;
    } catch (error) {
      throw new Error(`"${name}" is not valid JSON: ${error.message}`);
    }
  };
  return { node: labelled(name, about, control), read, control };
}

function objectFields(root, schema, start, depth) {
  const made = Object.entries(schema.properties).map(([name, inner]) => [
    name,
    field(root, inner, name, schema.required?.includes(name) ?? false, start?.[name], depth),
  ]);
  return {
    node: made.map(([, one]) => one.node),
    read: () =>
      Object.fromEntries(made.map(([name, one]) => [name, one.read()]).filter(([, value]) => value !== undefined)),
  };
}

// An optional object is built only once it is wanted, since a type may contain itself.
function groupField(root, name, about, start, depth) {
  const holder = h("div.fields");
  let inner = null;
  const show = (wanted) => {
    inner = wanted ? objectFields(root, about, start, depth) : null;
    holder.replaceChildren(...nodes([inner?.node]));
  };
  const optional = about.optional || about.nullable;
  const box = h("input", { type: "checkbox", checked: start != null, on: { change: () => show(box.checked) } });
  show(!optional || start != null);
  const legend = h("legend", null, optional ? h("label", null, box, name) : name);
  return { node: h("fieldset.group", null, legend, holder), read: () => inner?.read() };
}

function listField(root, name, about, start, depth) {
  const items = new Set();
  const holder = h("div.fields");
  let added = 0;
  let touched = false;
  function add(value) {
    const label = `${name} ${++added}`;
    const item = field(root, about.items, label, true, value, depth);
    const click = () => {
      items.delete(item);
      row.remove();
      touched = true;
      adder.focus();
    };
    const remove = h("button.quiet", { type: "button", "aria-label": `Remove ${label}`, on: { click } }, "×");
    const row = h("div.item", null, item.node, remove);
    items.add(item);
    holder.append(row);
    return row;
  }
  const click = () => add().querySelector("input, select, textarea")?.focus();
  const adder = h("button.link", { type: "button", on: { click } }, `Add to ${name}`);
  if (Array.isArray(start)) start.forEach((value) => add(value));
  const hint = about.description && h("p.hint", null, about.description);
  return {
    node: h("fieldset.group", null, h("legend", null, name), hint, holder, adder),
    read: () => (items.size || touched || !about.optional ? [...items].map((item) => item.read() ?? null) : undefined),
  };
}
