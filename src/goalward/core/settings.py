"""Settings, from the environment and from `.env`. The environment wins."""

import io
import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from dotenv.parser import Binding, parse_stream
from dotenv.variables import parse_variables
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, SecretStr, ValidationError

from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.core.files import read_text
from goalward.core.limits import HEARTBEAT_TIMEOUT
from goalward.core.secrets import keep_secrets_among

DEFAULT_TASK_QUEUE = "goalward"
DATABASE_CONNECTIONS = 10
OPENAI_URL = "https://api.openai.com/v1"

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")
_CURLY_QUOTED = re.compile(r"[^=]*=[ \t]*[“”„‘’«]")
_OTHER_SHELL = re.compile(r"\$env:|setx?[ \t]+(?=[^=\s])", re.IGNORECASE)
_PLAIN_URL = r"^https?://[^?#@\s]+$"
"""With no password or token in it, since it is sent to others."""
_NAME = re.compile(r"[A-Za-z0-9_.:-]+")
_exported: dict[str, str] = {}
"""What `export_dotenv` has put into `os.environ`. It still counts as coming from `.env`, which may be edited."""
_exporting = threading.Lock()


class Settings(BaseModel):
    """Goalward's settings. Each field's alias is its environment variable, which the docs describe."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    model: str | None = Field(None, validation_alias="AGENT_MODEL")
    api_key: SecretStr | None = Field(None, validation_alias=AliasChoices("AGENT_API_KEY", "OPENAI_API_KEY"))
    base_url: str | None = Field(None, validation_alias=AliasChoices("AGENT_BASE_URL", "OPENAI_BASE_URL"), repr=False)
    api: Literal["chat", "responses"] = Field("chat", validation_alias="AGENT_API")
    output_mode: str = Field(
        "json_schema", validation_alias="AGENT_OUTPUT_MODE", pattern="^(json_schema|json_object|prompt)$"
    )
    stream: bool = Field(True, validation_alias="AGENT_STREAM")
    return_reasoning: bool = Field(True, validation_alias="AGENT_RETURN_REASONING")
    model_timeout: float = Field(300, validation_alias="AGENT_TIMEOUT", gt=0)
    calls_at_once: int | None = Field(None, validation_alias="AGENT_CALLS_AT_ONCE", ge=1)
    calls_per_minute: int | None = Field(None, validation_alias="AGENT_CALLS_PER_MINUTE", ge=1)
    home: Path = Field(Path(".goalward"), validation_alias="GOALWARD_HOME")
    database_url: SecretStr | None = Field(None, validation_alias="GOALWARD_DATABASE_URL")
    database_connections: int = Field(DATABASE_CONNECTIONS, validation_alias="GOALWARD_DATABASE_CONNECTIONS", ge=1)
    cockpit_token: SecretStr | None = Field(None, validation_alias="GOALWARD_COCKPIT_TOKEN", min_length=16)
    cockpit_url: str = Field("http://localhost:8787", validation_alias="GOALWARD_COCKPIT_URL", pattern=_PLAIN_URL)
    oidc_issuer: str | None = Field(None, validation_alias="GOALWARD_OIDC_ISSUER", pattern=_PLAIN_URL)
    oidc_client_id: str | None = Field(None, validation_alias="GOALWARD_OIDC_CLIENT_ID")
    oidc_client_secret: SecretStr | None = Field(None, validation_alias="GOALWARD_OIDC_CLIENT_SECRET", min_length=16)
    oidc_scopes: str = Field("email", validation_alias="GOALWARD_OIDC_SCOPES")
    oidc_role_claim: str = Field("goalward_role", validation_alias="GOALWARD_OIDC_ROLE_CLAIM")
    oidc_tenants_claim: str = Field("goalward_tenants", validation_alias="GOALWARD_OIDC_TENANTS_CLAIM")
    session_seconds: float = Field(3600, validation_alias="GOALWARD_SESSION_SECONDS", gt=0, le=7 * 86_400)
    notify: SecretStr | None = Field(None, validation_alias="GOALWARD_NOTIFY")
    server_port: int = Field(7233, validation_alias="GOALWARD_SERVER_PORT", ge=1, le=64535)
    ui_url: str | None = Field(None, validation_alias="GOALWARD_TEMPORAL_UI_URL", pattern="^https?://")
    codec: str | None = Field(None, validation_alias="GOALWARD_CODEC")
    drain_seconds: float = Field(30, validation_alias="GOALWARD_DRAIN_SECONDS", ge=0)
    retention_days: float | None = Field(None, validation_alias="GOALWARD_RETENTION_DAYS", gt=0, le=36_500)
    heartbeat_timeout: float = Field(HEARTBEAT_TIMEOUT, validation_alias="GOALWARD_HEARTBEAT_TIMEOUT", ge=2, le=3600)

    @property
    def has_login(self) -> bool:
        """Whether a login is meant. Half its settings must not leave the cockpit open."""
        return any((self.oidc_issuer, self.oidc_client_id, self.oidc_client_secret))

    @classmethod
    def names(cls) -> list[str]:
        """Return the name of every environment variable that a field is read from."""
        aliases = [field.validation_alias for field in cls.model_fields.values()]
        return [str(name) for alias in aliases for name in getattr(alias, "choices", [alias])]

    @classmethod
    def load(cls) -> "Settings":
        """Read the settings from the environment and `.env`, and register the keys among them as secrets.

        Raises:
            GoalwardError: `.env` cannot be read, or a value is wrong. The message names the variable, not its value.
        """
        values = environment()
        keep_secrets_among(values)
        if "AGENT_BASE_URL" in values and not is_for_openai_variables(values["AGENT_BASE_URL"], values):
            values.pop("OPENAI_API_KEY", None)
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            problems = "; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())
            raise GoalwardError(f"A setting in the environment or .env is wrong. {problems}.") from None
        return with_fields(settings, home=settings.home.expanduser().absolute())


def is_for_openai_variables(url: str, values: Mapping[str, str]) -> bool:
    """Return whether the key and headers in the `OPENAI_*` variables are meant for this address."""
    try:
        return urlsplit(url)[:2] == urlsplit(values.get("OPENAI_BASE_URL", OPENAI_URL))[:2]
    except ValueError:
        return False


def own_task_queue(agent: str) -> str:
    """Return the task queue for an agent's runs that a process serves itself, as `agent.run` does.

    The name depends only on the agent, so that the next process to start resumes the runs that a crash left open.
    """
    return f"goalward.{agent}"


def environment() -> dict[str, str]:
    """Return the variables of `.env` and of the environment, stripped. The environment wins.

    Empty ones are left out, so that an unedited copy of `.env.example` changes nothing.
    """
    pairs = [*_dotenv().items(), *_own_environment().items()]
    return {name: value.strip() for name, value in pairs if value and value.strip()}


def export_dotenv(prefix: str = "") -> None:
    """Copy the variables of `.env` that start with `prefix` into `os.environ`, unless they are there already.

    This is for users' code and libraries, which read the process's environment themselves.
    """
    with _exporting:
        own = _own_environment()
        wanted = {name: value for name, value in _dotenv().items() if name.startswith(prefix) and name not in own}
        for name in [name for name in _exported if name.startswith(prefix) and not wanted.get(name)]:
            if _exported.pop(name) == os.environ.get(name):
                del os.environ[name]
        for name, value in wanted.items():
            if value and os.environ.get(name) != value:
                _exported[name] = os.environ[name] = value


def _own_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.copy().items() if _exported.get(name) != value}


def _dotenv() -> dict[str, str]:
    """Return the variables in the current folder's `.env`, if there is one.

    A line that is not NAME=value raises GoalwardError, where python-dotenv would carry on without it. That
    library would also expand `${NAME}` between single quotes, where a shell and Docker Compose do not.
    """
    path = Path(".env")
    if not path.is_file():
        return {}
    values: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(read_text(path, 2**20))):
        if mistake := _mistake_in(binding):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise GoalwardError(f".env, line {line}: {mistake}.")
        if binding.key and binding.value is not None:
            is_literal = "${" not in binding.value or _SINGLE_QUOTED.match(binding.original.string)
            values[binding.key] = binding.value if is_literal else _expanded(binding.value, values)
    return values


def _mistake_in(binding: Binding) -> str | None:
    """Return why a line would not set what its author meant, or None. This never quotes a value."""
    source = binding.original.string.lstrip()
    if shell := _OTHER_SHELL.match(source):
        return f'"{shell[0].strip()}" belongs to a Windows shell; write NAME=value'
    if binding.error or (binding.key and binding.value is None):
        return "expected NAME=value, with any quote closed"
    if binding.key and not _NAME.fullmatch(binding.key):
        return "a variable's name has only ASCII letters, digits and _; retype it"
    if binding.key and _CURLY_QUOTED.match(source):
        return f'the value of {binding.key} is in curly quotes, which would be part of it; use straight ones (")'
    return None


def _expanded(value: str, earlier: dict[str, str]) -> str:
    known = _own_environment() | earlier
    return "".join(part.resolve(known) for part in parse_variables(value))
