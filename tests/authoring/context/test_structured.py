import pytest
from pydantic import BaseModel

from goalward.authoring.context.structured import shape_of
from goalward.authoring.serialization.validation import Invalid


class Node(BaseModel):
    name: str
    kids: list["Node"]


def test_part_of_broken_json_does_not_pass_for_the_whole():
    with pytest.raises(Invalid):
        shape_of(Node).read('{"name":"root","kids":[{"name":"leaf","kids":[]},]}')


def test_json_is_found_after_prose_with_brackets():
    assert shape_of(Node).read('See [the note] {below}: {"name":"root","kids":[]}').name == "root"
