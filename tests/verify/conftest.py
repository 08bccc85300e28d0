import pytest

pytest.importorskip("onnx", reason="needs the 'verify' extra")


@pytest.fixture(params=["marabou", "z3"])
def solver(request):
    pytest.importorskip("maraboupy" if request.param == "marabou" else "z3")
    return request.param
