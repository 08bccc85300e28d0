import pytest

from tools.check_lowest import lowest


@pytest.mark.parametrize(
    ("requirement", "pin"),
    [
        ("javaobj-py3>=0.4", "javaobj-py3==0.4"),
        ("numpy <3, >= 1.26", "numpy==1.26"),
        ("dd[cudd]~=0.6; python_version >= '3.11'", "dd[cudd]==0.6; python_version >= '3.11'"),
    ],
)
def test_a_requirement_is_pinned_to_its_lower_bound(requirement, pin):
    assert lowest(requirement) == pin


def test_a_requirement_without_a_lower_bound_is_refused():
    with pytest.raises(SystemExit, match="no lower bound"):
        lowest("numpy; python_version >= '3.11'")
