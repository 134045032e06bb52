import pytest

from goalward import GoalwardError
from goalward.core.settings import Settings

ENV = "AGENT_MODEL=modèle🙂\nAGENT_API_KEY=sk-0123456789\n"


@pytest.mark.parametrize(
    "data",
    [
        ENV.encode(),
        ENV.encode("utf-8-sig"),
        ENV.replace("\n", "\r\n").encode("utf-16"),
        ENV.encode("utf-16-le"),
        ("\n# note\n" + ENV.replace("=", " = ").replace("\n", "  \n\n")).encode(),
        """export AGENT_MODEL="modèle🙂"\nexport AGENT_API_KEY='sk-0123456789' # mine\n""".encode(),
    ],
)
def test_dotenv_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / ".env").write_bytes(data)
    settings = Settings.load()
    assert (settings.model, settings.api_key.get_secret_value()) == ("modèle🙂", "sk-0123456789")
    assert "sk-0123" not in repr(settings)


def test_environment_beats_dotenv_and_agent_variables_beat_openai_ones(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("AGENT_MODEL=file\nAGENT_API_KEY=\nAGENT_BASE_URL=http://a\n")
    for name, value in {"AGENT_MODEL": "env", "OPENAI_API_KEY": "sk-other", "OPENAI_BASE_URL": "http://b"}.items():
        monkeypatch.setenv(name, value)
    settings = Settings.load()
    assert (settings.model, settings.api_key, settings.base_url) == ("env", None, "http://a")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://a/v1")
    assert Settings.load().api_key.get_secret_value() == "sk-other"


def test_example_file_loads(tmp_path, request):
    (tmp_path / ".env").write_text((request.config.rootpath / ".env.example").read_text())
    assert Settings.load().database_url is None


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("A=1\n\nAGENT_API_KEY sk-secret\n", "line 3"),
        ('AGENT_API_KEY="sk-secret\n', "line 1"),
        ("AGENT_TIMEOUT=sk-secret", "AGENT_TIMEOUT"),
    ],
)
def test_broken_setting_is_named_without_its_value(tmp_path, text, says):
    (tmp_path / ".env").write_text(text)
    with pytest.raises(GoalwardError, match=says) as error:
        Settings.load()
    assert "sk-secret" not in str(error.value)
