import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulpwatch.reference import functions
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS

F32 = FORMATS["float32"]


@given(st.sampled_from(list(functions.FUNCTIONS.values())), st.floats(-0.75, 0.75, width=32))
def test_a_form_at_a_location_is_its_definition_there(function, x):
    inputs = function.form.inputs_at(np.array([x]))
    assert (len(inputs), function.form.location(inputs)[0]) == (len(function.arguments), x)
    plain = functions.PLAIN.of(function.definition)
    assert function.exact(F32, inputs[:, 0]).rounded == plain.exact(F32, [x]).rounded


@pytest.mark.parametrize(
    ("name", "text", "message"), [("gelu", "1,2", "one number"), ("add_gelu", "1", "X,X2")]
)
def test_a_point_must_fit_the_form(name, text, message):
    with pytest.raises(UsageError, match=message):
        functions.lookup(name).parse(F32, text)
