// Goalward viewer: reads a JSON Schema.
"use strict";

// The schemas that a value may fit, with references followed and unions taken apart.
function optionsOf(root, schema, hops = 0) {
  if (!isObject(schema) || hops > 10) return [{}];
  const { $ref, anyOf, oneOf, ...rest } = schema;
  const inner = $ref ? [root.$defs?.[$ref.split("/").pop()]] : (anyOf ?? oneOf);
  if (!inner) return [schema];
  return inner.flatMap((one) => optionsOf(root, one, hops + 1)).map((one) => ({ ...one, ...rest }));
}

// One schema for a field. "X or null" becomes X with `nullable`, and a Decimal gets the type "decimal".
function resolve(root, schema) {
  const all = optionsOf(root, schema);
  const real = all.filter((option) => option.type !== "null");
  const { description, examples, default: otherwise } = all[0];
  const union = {
    description,
    examples,
    default: otherwise,
    type: real.length && real.every(isDecimal) ? "decimal" : undefined,
  };
  return { ...(real.length === 1 ? real[0] : union), nullable: real.length < all.length };
}

// The server marks both ways to write a Decimal: as a number, and as a string.
const isDecimal = (option) => option.$comment === "decimal";

// The schemas of an object's field, or of a list's item.
function optionsAt(root, options, name) {
  const own = (fields) => (fields && Object.hasOwn(fields, name) ? fields[name] : undefined);
  return options.flatMap((one) => {
    const inner = own(one.properties) ?? own(one.prefixItems) ?? one.items ?? one.additionalProperties;
    return inner ? optionsOf(root, inner) : [];
  });
}
