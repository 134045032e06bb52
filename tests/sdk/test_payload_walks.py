"""The two functions of the SDK that `payload_walks` wraps."""

import pytest
from temporalio.bridge import worker as bridge
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.converter import DataConverter

from goalward._sdk.payload_walks import skip_needless_walks
from support.codecs import Reversing


@pytest.fixture(autouse=True)
def wrapped():
    skip_needless_walks()


async def test_a_converter_that_is_not_ours_still_sees_every_payload():
    converter = DataConverter(payload_codec=Reversing())
    completion, activation = WorkflowActivationCompletion(), WorkflowActivation()
    result = completion.successful.commands.add().complete_workflow_execution.result
    result.CopyFrom(plain := converter.payload_converter.to_payload("text"))
    await bridge.encode_completion(completion, converter, encode_headers=False, storage_concurrency_limit=1)
    assert result.metadata["encoding"] == b"reversed"
    (given := activation.jobs.add().signal_workflow.input).append(result)
    await bridge.decode_activation(activation, converter, decode_headers=False, storage_concurrency_limit=1)
    assert list(given) == [plain]
