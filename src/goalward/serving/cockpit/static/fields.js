// Goalward viewer: the fields of a form. What a field shows is what it sends.
"use strict";

// Each field is {node, read}, with a `control` or with `inner` fields by name. `read` gives undefined to leave it out.
// It throws a FieldError for what cannot be read, and with `isFinal` also for a blank that must be filled in.

const DEEPEST_FORM = 5;

class FieldError extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

// A part of the path that names no field, such as the member of a union, is passed over.
function locateIn(made, path) {
  for (const name of path) made = made.inner?.().get(name) ?? made;
  return made.control;
}

function field(root, given, name, required, value, depth) {
  const schema = resolve(root, given);
  const start = value === undefined ? schema.default : value;
  const about = { ...schema, optional: !required };
  let made;
  if (schema.format === ATTACHMENT) made = fileField(name, about, start);
  else if (schema.enum || "const" in schema) made = choiceField(name, about, start, schema.enum ?? [schema.const]);
  else if (schema.type === "boolean") made = choiceField(name, about, start, [true, false]);
  else if (schema.type === "string") made = textField(name, about, start);
  else if (["integer", "number", "decimal"].includes(schema.type)) made = numberField(name, about, start);
  else if (schema.properties && depth < DEEPEST_FORM) made = groupField(root, name, about, start, depth + 1);
  else if (schema.items && !schema.prefixItems && depth < DEEPEST_FORM)
    made = listField(root, name, about, start, depth + 1);
  else made = jsonField(root, given, name, about, start);
  // Emptying a field must not bring its default back.
  const blank = (isFinal) => {
    if (schema.nullable) return schema.default == null && !required ? undefined : null;
    if (!required && schema.default == null) return undefined;
    if (!required && schema.type === "string" && !schema.enum && !schema.format) return "";
    if (!isFinal) return undefined;
    const mend = required ? "is required" : `cannot be empty. Its default is ${clip(asText(schema.default), 60)}`;
    throw new FieldError(made.control, `"${name}" ${mend}.`);
  };
  return {
    ...made,
    read(isFinal) {
      const found = made.read(isFinal);
      return found === undefined ? blank(isFinal) : found;
    },
  };
}

// A field of one control. An error that `read` throws gets the field's name in front.
function simpleField(name, about, control, read) {
  return {
    node: labelled(name, about, control),
    control,
    read() {
      try {
        return read();
      } catch (error) {
        throw new FieldError(control, `"${name}" ${error.message}.`);
      }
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

// A default that code makes is not in the schema, so the form can only say that there is one.
const hasUnseenDefault = (about) => about.optional && about.default === undefined;

function placeholderOf(about, otherwise) {
  if (hasUnseenDefault(about)) return "its default";
  return about.examples?.length ? `For example: ${asText(about.examples[0])}` : otherwise;
}

function choiceField(name, about, start, options) {
  const words = (option) => (option === true ? "yes" : option === false ? "no" : asText(option));
  const none = hasUnseenDefault(about) ? "its default" : about.optional || about.nullable ? "not set" : "choose…";
  const chosen = options.findIndex((option) => sameJson(option, start));
  const control = h(
    "select",
    null,
    (chosen < 0 || about.nullable) && h("option", { value: "" }, none),
    options.map((option, index) => h("option", { value: index, selected: index === chosen }, words(option))),
  );
  return simpleField(name, about, control, () => (control.value ? options[control.value] : undefined));
}

function textField(name, about, start) {
  const text = typeof start === "string" ? start : "";
  const short = (about.format || about.pattern || about.maxLength <= 200) && !text.includes("\n");
  const type = { date: "date", password: "password" }[about.format] ?? "text";
  const placeholder = start === "" ? "empty text" : placeholderOf(about, about.format);
  const control = short ? h("input", { type, placeholder }) : h("textarea", { rows: 1, placeholder });
  control.value = text;
  const shown = control.value; // The browser turns each "\r\n" into "\n".
  return simpleField(name, about, control, () => {
    if (control.validity.badInput) throw new Error("is not a whole date, or there is no such day");
    if (shown && control.value === shown && control.type === "textarea") return text;
    if (about.format === "date-time" && control.value.trim()) checkTime(control.value.trim());
    const isBlank = about.optional ? !control.value : !control.value.trim();
    return isBlank && control.value !== start ? undefined : control.value;
  });
}

function numberField(name, about, start) {
  const shown = start == null ? "" : asText(start);
  const control = h("input", { type: "text", placeholder: placeholderOf(about, about.type), value: shown });
  return simpleField(name, about, control, () => {
    const text = control.value.trim();
    if (!text) return undefined;
    return text === shown ? start : typedNumber(text, about.type);
  });
}

function jsonField(root, schema, name, about, start) {
  const control = h("textarea.code", { rows: 2, spellcheck: "false", placeholder: placeholderOf(about, "JSON") });
  const isLeftBlank = start === undefined || (start === null && about.nullable);
  control.value = isLeftBlank ? "" : JSON.stringify(start, null, 2);
  const read = () => (control.value.trim() ? typedJson(root, schema, control.value) : undefined);
  return simpleField(name, about, control, read);
}

function objectFields(root, schema, start, depth) {
  const valueOf = (name) => (isObject(start) && Object.hasOwn(start, name) ? start[name] : undefined);
  const made = Object.entries(schema.properties).map(([name, inner]) => [
    name,
    field(root, inner, name, schema.required?.includes(name) ?? false, valueOf(name), depth),
  ]);
  return {
    node: made.map(([, one]) => one.node),
    inner: () => new Map(made),
    read: (isFinal) =>
      Object.fromEntries(
        made.map(([name, one]) => [name, one.read(isFinal)]).filter(([, value]) => value !== undefined),
      ),
  };
}

// An object that may be left out is built only once it is wanted, since a type may contain itself.
function groupField(root, name, about, start, depth) {
  const holder = h("div.fields");
  const mayBeLeftOut = about.nullable || (about.optional && about.default == null);
  const without = hasUnseenDefault(about) && h("p.hint", null, "Not ticked, so the agent’s default is used.");
  let made = null;
  const show = () => {
    if (box.checked) made ??= objectFields(root, about, start, depth);
    holder.replaceChildren(...nodes([box.checked ? made.node : without]));
  };
  const box = h("input", { type: "checkbox", checked: !mayBeLeftOut || start != null, on: { change: show } });
  show();
  const legend = h("legend", null, mayBeLeftOut ? h("label", null, box, name) : name);
  const node = h("fieldset.group", { tabindex: -1 }, legend, holder);
  return {
    node,
    control: node,
    inner: () => (box.checked ? made.inner() : new Map()),
    read: (isFinal) => (box.checked ? made.read(isFinal) : undefined),
  };
}

function listField(root, name, about, start, depth) {
  const items = new Set();
  const holder = h("div.fields");
  const isByDefault = hasUnseenDefault(about) && start == null;
  const byDefault = isByDefault && h("p.hint", null, "With nothing added, the agent’s default is used.");
  let added = 0;
  // `origin` is the item's place in `start`. An item has more than its controls show, such as a file or an empty text.
  function add(origin = null) {
    const label = `${name} ${++added}`;
    const item = {
      ...field(root, about.items, label, true, origin === null ? undefined : start?.[origin], depth),
      origin,
    };
    const remove = () => {
      items.delete(item);
      row.remove();
      adder.focus();
      saveDraft(adder.form);
    };
    const row = h(
      "div.item",
      null,
      item.node,
      button("button.quiet", "×", remove, { "aria-label": `Remove ${label}` }),
    );
    items.add(item);
    holder.append(row);
    return row;
  }
  const adder = button("button.link", `Add to ${name}`, () => add().querySelector("input, select, textarea")?.focus());
  if (Array.isArray(start)) start.forEach((_, origin) => add(origin));
  const hint = about.description && h("p.hint", null, about.description);
  const node = h("fieldset.group", { tabindex: -1 }, h("legend", null, name), hint, byDefault, holder, adder);
  withShape(
    node,
    `items of ${name}`,
    () => [...items].map(({ origin }) => origin),
    (origins) => {
      items.clear();
      holder.replaceChildren();
      added = 0;
      for (const origin of origins) add(origin);
    },
  );
  const isUnset = () => !items.size && (about.nullable || hasUnseenDefault(about)) && start == null;
  return {
    node,
    control: node,
    inner: () => new Map([...items].map((item, index) => [String(index), item])),
    read: (isFinal) => (isUnset() ? undefined : [...items].map((item) => item.read(isFinal) ?? null)),
  };
}
