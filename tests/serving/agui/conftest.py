import contextlib
import json
from typing import Annotated

import httpx2
import pytest
from fastapi import Depends, FastAPI, Header

from goalward.web import Access, agui, thread_id
from support.web import serving_http


def access(thread: Annotated[str, Depends(thread_id)], role: Annotated[str, Header()] = "staff"):
    return Access(thread, may_answer=role == "staff")


@pytest.fixture
def web(serving):
    """`async with web(agent) as post`, where `await post(text, **fields)` gives the events or the refusal."""

    @contextlib.asynccontextmanager
    async def serve(agent):
        async with serving(agent) as client:
            (app := FastAPI()).include_router(agui(agent, client, access=access), prefix="/chat")
            async with serving_http(app) as url, httpx2.AsyncClient(base_url=url, trust_env=False, timeout=90) as http:

                async def post(content, id="m1", before=(), **fields):
                    messages = [*before, {"id": id, "role": "user", "content": content}]
                    body = {"threadId": "t", "runId": "r", "messages": messages, **fields}
                    response = await http.post("/chat/", json=body)
                    lines = response.text.split("\n")
                    return [json.loads(line[5:]) for line in lines if line[:5] == "data:"] or response

                post.http, post.client, post.url = http, client, f"{url}/chat/"
                yield post

    return serve
