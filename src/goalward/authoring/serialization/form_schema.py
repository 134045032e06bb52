"""JSON Schemas for the forms that people fill in."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class FormSchema(GenerateJsonSchema):
    """Marks each `Decimal`, which a form must send as a string. Pydantic describes it just as it does `float | str`."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        for option in described.get("anyOf", ()):
            option["$comment"] = "decimal"
        return described
