"""The tools that MCP's conformance suite asks for, each as an ordinary agent."""

import asyncio
import base64
import os
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from temporalio.client import Client

from goalward import Agent, Attachment, Context

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
IMAGE, AUDIO = Attachment(PNG, "image/png"), Attachment(b"RIFF\0\0\0\0WAVE", "audio/wav")
DOCUMENT = Attachment(b"A document", "text/plain")


class Text(BaseModel):
    text: str


class Files(BaseModel):
    files: list[Attachment]


class Name(BaseModel):
    name: str
    confirm: bool = True


class Other(BaseModel):
    name: str
    confirm: bool = True


class Color(BaseModel):
    color: str


class Ok(BaseModel):
    ok: bool


class Confirm(BaseModel):
    confirm: bool
    model_config = ConfigDict(extra="allow")


class Job(BaseModel):
    model_config = ConfigDict(extra="allow")
    seconds: float = 0


class Greeting(BaseModel):
    name: str = "World"


class Routed(BaseModel):
    region: str = Field("eu", json_schema_extra={"x-mcp-header": "Region"})


class Address(BaseModel):
    model_config = ConfigDict(json_schema_extra={"$anchor": "addressDef"})
    street: str = ""
    city: str = ""


def _with_keywords(schema):
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    schema["allOf"] = [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}]
    schema["if"] = {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]}
    schema["then"], schema["else"] = {"required": ["phone"]}, {"required": ["email"]}


address = type("address", (Address,), {})


class Contact(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra=_with_keywords)
    name: str = ""
    address: address
    contactMethod: Literal["phone", "email"] = "email"
    phone: str = ""
    email: str = ""


def declare(name, function, result=Text, questions=(), **options):
    agent = globals()[f"agent {name}"] = Agent(name, **options)
    for key, kind in dict(questions).items():
        agent.question(kind, name=key)(ask_after_name if kind is Color else ask)
    agent.action(function)
    agent.goal("done", result)


def ask() -> str:
    return "Please fill this in."


def ask_after_name(name: Name) -> str:
    return "What is your favourite colour?"


def say() -> Text:
    return Text(text="This is a simple text response for testing.")


def giving(*files):
    def give() -> Files:
        return Files(files=files)

    return give


def fail() -> Text:
    raise ValueError("This tool fails on purpose.")


async def compute(job: Job, ctx: Context) -> Text:
    await ctx.sleep(job.seconds)
    return Text(text="Computed")


async def take_steps(ctx: Context) -> Ok:
    await ctx.sleep(0.5)
    return Ok(ok=True)


async def be_terminated(ctx: Context) -> Text:
    await (await Client.connect(os.environ["TEMPORAL_ADDRESS"])).get_workflow_handle(ctx.run_id).terminate()
    return await asyncio.Event().wait()


def greet(greeting: Greeting) -> Text:
    return Text(text=f"Hello, {greeting.name}!")


def hello(name: Name) -> Text:
    return Text(text=f"Hello, {name.name}!")


def hello_both(name: Name, other: Other) -> Text:
    return Text(text=f"Hello, {name.name} and {other.name}!")


def paint(color: Color) -> Text:
    return Text(text=color.color)


def check_state(ok: Ok) -> Text:
    return Text(text="state-ok")


def delete(job: Job, confirm: Confirm) -> Text:
    return Text(text="Deleted")


def route(routed: Routed) -> Text:
    return Text(text=routed.region)


def contact(contact: Contact) -> Text:
    return Text(text=contact.name)


declare("test_simple_text", say)
declare("test_image_content", giving(IMAGE), Files)
declare("test_audio_content", giving(AUDIO), Files)
declare("test_embedded_resource", giving(DOCUMENT), Files)
declare("test_multiple_content_types", giving(IMAGE, DOCUMENT), Files)
declare("test_error_handling", fail)
declare("test_tool_with_progress", take_steps, Ok)
declare("json_schema_2020_12_tool", contact)
declare("test_custom_header", route)
declare("greet", greet)
declare("slow_compute", compute)
declare("failing_job", fail)
declare("protocol_error_job", be_terminated)
declare("confirm_delete", delete, questions={"confirm": Confirm})
declare("multi_input", hello_both, questions={"first": Name, "second": Other}, max_parallel=2)
declare("test_input_required_result_elicitation", hello, questions={"user_name": Name})
declare("test_input_required_result_request_state", check_state, questions={"confirm": Ok})
declare("test_input_required_result_tampered_state", check_state, questions={"confirm": Ok})
declare("test_input_required_result_multi_round", paint, questions={"step1": Name, "step2": Color})
declare("test_streaming_elicitation", hello, questions={"user_name": Name})
declare("test_logging_tool", say)
