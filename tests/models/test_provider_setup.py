"""How a provider is set up and chosen: its variables, its extra, and where a model's name leads."""

import subprocess
import sys

import pytest

from goalward.core.settings import Settings
from goalward.models import ModelError, OpenAIModel, providers
from goalward.models.by_name import model_by_name

from .kit import chatting, hello, model_of, value


@pytest.mark.slow
async def test_provider_is_set_up_from_dotenv(provider, monkeypatch, tmp_path):
    server = provider("anthropic")
    server.say("Hi")
    monkeypatch.setattr("goalward.core.settings._exported", {})
    (tmp_path / ".env").write_text("".join(f"{name}={text}\n" for name, text in server.environment().items()))
    for name in server.environment():
        monkeypatch.delenv(name)
    assert (await model_of(server).complete(hello())).text == "Hi"


@pytest.mark.parametrize(
    ("name", "variable"), [("anthropic", "ANTHROPIC_API_KEY"), ("google", "GEMINI_API_KEY"), ("bedrock", "AWS_REGION")]
)
async def test_missing_variable_or_extra_is_named(monkeypatch, name, variable):
    model = model_by_name(f"{name}:some-model", Settings.load())
    with pytest.raises(ModelError, match=variable):
        await model.complete(hello())
    monkeypatch.setattr(providers, "_is_installed", lambda module: False)
    with pytest.raises(ModelError, match=rf"pip install .*\[{name}\]"):
        await model.complete(hello())


async def test_name_with_another_prefix_goes_to_a_configured_base_url(model, run):
    model.say("Hi")
    assert value(await run(chatting(model="llama3.2:3b"))) == "Hi" and model.requests[0]["model"] == "llama3.2:3b"


@pytest.mark.parametrize("api", ["anthropic", "google"])
async def test_provider_s_name_never_goes_to_a_configured_base_url(model, provider, monkeypatch, api):
    server = provider(api)
    with monkeypatch.context() as without, pytest.raises(ModelError, match=r"pip install.*declare OpenAIModel"):
        without.setattr(providers, "_is_installed", lambda module: False)
        await model_of(server).complete(hello())
    assert model.requests == []
    server.say("Own API")
    model.say("Gateway")
    assert (await model_of(server).complete(hello())).text == "Own API"
    assert (await OpenAIModel(server.model).complete(hello())).text == "Gateway"


WORKER = """
import sys
from goalward import Agent, Context
from pydantic import BaseModel
class Said(BaseModel): text: str
agent = Agent("plain", model=sys.argv[1:] or None)
@agent.action
async def say(ctx: Context) -> Said:
    return Said(text=(await ctx.llm.chat("Hi", model="gpt-4o-mini")).text)
agent.goal("said", Said)
assert agent.run_sync().result.text == "Hello"
print(*sorted({"pydantic_ai", "anthropic", "google.genai", "boto3", "botocore", "pypdf"} & set(sys.modules)))
"""


@pytest.mark.parametrize(("named", "imported"), [((), ""), (("anthropic:claude-haiku-4-5",), "anthropic pydantic_ai")])
@pytest.mark.slow
def test_worker_imports_only_the_extras_that_it_uses_and_those_when_it_starts(
    temporal, model, provider, named, imported
):
    for api in ("anthropic", "google", "bedrock"):
        provider(api)
    model.say("Hello")
    ran = subprocess.run([sys.executable, "-c", WORKER, *named], capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout.strip()) == (0, imported), ran.stderr
