"""The start of an app that a worker process serves, and a reader for the log that its code writes."""

HEAD = """
    import asyncio, os, pathlib, time
    from pydantic import BaseModel
    from goalward import *
    class Ask(BaseModel): name: str = ""
    class Notes(BaseModel): text: str
    class Report(BaseModel): text: str
    agent = Agent("app")
    agent.goal("done", Report)
    def log(*words):
        with open("log", "a") as file: print(*words, file=file)
    async def told(name):
        while not pathlib.Path(name).exists(): await asyncio.sleep(0.05)
"""


def logged(processes):
    path = processes.folder / "log"
    return path.read_text().splitlines() if path.exists() else []


def tell(processes, name):
    """Let the app's `await told(name)` return."""
    (processes.folder / name).touch()
