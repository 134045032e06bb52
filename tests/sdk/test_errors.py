"""`_sdk/temporal_errors.py`. test_query_guard.py covers `was_overlooked`."""

import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError

from goalward._sdk.temporal_errors import PlainError


@pytest.mark.parametrize(("kind", "has_stack_trace"), [(PlainError, False), (ApplicationError, True)])
async def test_plain_error_reaches_temporal_without_a_stack_trace(kind, has_stack_trace):
    with pytest.raises(kind) as raised:
        raise kind("no", type="Stuck")
    await DataConverter.default.encode_failure(raised.value, failure := Failure())
    assert (failure.message, failure.application_failure_info.type) == ("no", "Stuck")
    assert bool(failure.stack_trace) == has_stack_trace
