// Goalward viewer: attachments, as a form takes them and as a run shows them.
"use strict";

const ATTACHMENT = "goalward.attachment";
const LARGEST_ATTACHMENT = 20 * 2 ** 20;
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

const isAttachment = (value) => isObject(value) && value.type === ATTACHMENT && "data" in value;

function attachmentsIn(value) {
  if (isAttachment(value)) return [value];
  return isObject(value) || Array.isArray(value) ? Object.values(value).flatMap(attachmentsIn) : [];
}

function sizeText(size) {
  if (size < 2 ** 10) return `${size} bytes`;
  return size < 2 ** 20 ? `${(size / 2 ** 10).toFixed(1)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

function labelOf({ name, media_type, size }) {
  return [name, media_type, Number.isInteger(size) && sizeText(size)].filter(Boolean).join(", ");
}

// The value with a label in place of each attachment.
function withLabels(value) {
  if (isAttachment(value)) return `[${labelOf(value)}]`;
  if (Array.isArray(value)) return value.map(withLabels);
  return isObject(value) ? Object.fromEntries(Object.entries(value).map(([k, v]) => [k, withLabels(v)])) : value;
}

// An export has no store to fetch from, so there it is only named.
function attachmentView(attachment) {
  const { name, media_type, data } = attachment;
  const location = source.live && data?.$goalward_stored?.location;
  const address = location && `api/attachment?${new URLSearchParams({ location, media_type })}`;
  const caption = address ? h("a", { href: address, download: name }, labelOf(attachment)) : labelOf(attachment);
  const image = address && IMAGE_TYPES.includes(media_type) && h("img", { src: address, alt: name });
  return h("figure.attachment", null, image, h("figcaption", null, caption));
}

function attachmentViews(key, value) {
  const found = attachmentsIn(value);
  const draw = (one) => h("li", null, attachmentView(one));
  return found.length > 0 && h("ul.attachments", null, paged(`${key}/attachments`, found, 6, draw));
}

// The worker tells the file's type from its content and name, as it does for `goalward run --attach`.
function fileField(name, about, start) {
  let read = () => (isAttachment(start) ? start : undefined);
  const kept = isAttachment(start) && h("p.hint", null, `It has ${labelOf(start)} until you choose another file.`);
  const refuse = (why) => () => {
    throw new FieldError(control, `"${name}": ${why}`);
  };
  const change = () => {
    const [file] = control.files;
    if (kept) kept.remove();
    if (!file) return void (read = () => undefined);
    if (file.size > LARGEST_ATTACHMENT) return void (read = refuse(`${file.name} is over the limit of 20 MiB.`));
    read = refuse(`${file.name} is still being read. Try again in a moment.`);
    const reader = new FileReader();
    reader.onloadend = () => {
      if (control.files[0] !== file) return;
      const data = reader.result?.split(";base64,")[1] ?? "";
      read = reader.error
        ? refuse(`${file.name} cannot be read.`)
        : () => ({ type: ATTACHMENT, name: file.name, data });
      control.dataset.ready = "true";
    };
    delete control.dataset.ready;
    reader.readAsDataURL(file);
  };
  const control = h("input", { type: "file", on: { change } });
  const node = labelled(name, about, control);
  node.append(...nodes([kept]));
  return { node, control, read: () => read() };
}
