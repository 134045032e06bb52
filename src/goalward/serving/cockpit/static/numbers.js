// Goalward viewer: a number that a person types is sent as typed, or refused. It is never rounded.
"use strict";

const NUMBER = /^([-+]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([-+]?\d+))?$/i;

// The same text for all spellings of one value, such as 19.90 and 1.99e1.
function exactValue(text) {
  const [, sign, whole, fraction = "", exponent = 0] = NUMBER.exec(text);
  const digits = (whole + fraction).replace(/^0+/, "");
  const significant = digits.replace(/0+$/, "");
  const power = Number(exponent) - fraction.length + digits.length - significant.length;
  return significant ? `${sign === "-" ? "-" : ""}${significant}e${power}` : "0";
}

// The JSON value for the text of an "integer", a "number" or a "decimal". An error's message follows the field's name.
function typedNumber(text, type) {
  const [number, shown] = [Number(text), clip(text, 40)];
  if (!NUMBER.test(text))
    throw new Error(`must be a number such as 1234${type === "integer" ? "" : ".50"}, not ${shown}`);
  // On its way a JSON number becomes a float, which would drop a zero at the end, or digits.
  if (type === "decimal") return String(number) === text && text.length < 15 ? number : text;
  if (type === "integer") {
    if (!/^[-+]?\d+$/.test(text)) throw new Error(`must be a whole number, not ${shown}`);
    return parseJson(BigInt(text).toString());
  }
  if (!Number.isFinite(number) || exactValue(String(number)) !== exactValue(text))
    throw new Error(`cannot hold ${shown} exactly: as a float it would become ${number}`);
  return number;
}

// The server would take bare digits, such as 20270301, for seconds since 1970.
function checkTime(text) {
  if (NUMBER.test(text)) throw new Error(`must be a time such as 2030-01-31T12:00, not ${clip(text, 40)}`);
}

// JSON that a person has typed, for a value of this schema.
function typedJson(root, schema, text) {
  let parsed;
  try {
    parsed = JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
  } catch (error) {
    throw new Error(`is not valid JSON: ${error.message}`);
  }
  function exact(value, options) {
    const real = options.filter((one) => one.type !== "null");
    if (real.length && real.every((one) => ["date-time", "date"].includes(one.format)))
      checkTime(value?.rawJSON ?? String(value));
    if (JSON.isRawJSON(value)) {
      const type = options.some(isDecimal) ? "decimal" : /^-?\d+$/.test(value.rawJSON) ? "integer" : "number";
      return typedNumber(value.rawJSON, type);
    }
    if (!isNested(value)) return value;
    const entries = Object.entries(value).map(([name, item]) => [name, exact(item, optionsAt(root, options, name))]);
    return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
  }
  return exact(parsed, optionsOf(root, schema));
}
