import numpy as np
import onnx
import pytest

from repairrl.errors import InputError
from repairrl.verify.network import Model
from repairrl.verify.readers.onnx_reader import read_onnx
from tests.verify.networks import write_onnx

RANDOM = np.random.default_rng(0)
SHAPES = {
    "w33": (3, 3),
    "w34": (3, 4),
    "w43": (4, 3),
    "w64": (6, 4),
    "b3": (3,),
    "b4": (4,),
    "b41": (4, 1),
    "s": (),
}
WEIGHTS = {name: RANDOM.normal(size=shape).astype("f") for name, shape in SHAPES.items()}
WEIGHTS |= {"flat": np.array([0, -1]), "nan": np.full(3, np.nan, "f")}

GRAPHS = {
    "gemm": ([1, 3], [("Gemm", "x w43 b4", "y", {"transB": 1, "alpha": 0.5, "beta": -2.0})]),
    "gemm without bias": (["batch", 3], [("Gemm", "x w34", "y")]),
    "gemm transA": ([3, 1], [("Gemm", "x w34 s", "y", {"transA": 1})]),
    "gemm weight first": ([1, 3], [("Gemm", "w43 x b41", "y", {"transB": 1})]),
    "gemm input as bias": ([1, 3], [("Relu", "x", "h"), ("Gemm", "h w33 x", "y", {"beta": 3.0})]),
    "matmul weight first": ([3], [("MatMul", "w43 x", "h"), ("Relu", "h", "y")]),
    "matmul by a vector": ([2, 3], [("MatMul", "x b3", "y")]),
    "matmul of rows": ([1, 2, 3], [("MatMul", "x w34", "h"), ("Relu", "h", "g"), ("Flatten", "g", "y")]),
    "constant minus input": ([1, 3], [("Sub", "b3 x", "h"), ("Relu", "h", "g"), ("Relu", "g", "y")]),
    "broadcast": ([3], [("Add", "x b41", "y")]),
    "flatten at 0": ([2, 3], [("Flatten", "x", "h", {"axis": 0}), ("MatMul", "h w64", "y")]),
    "flatten at -1": ([1, 2, 3], [("Flatten", "x", "h", {"axis": -1}), ("MatMul", "h w34", "y")]),
    "reshape": (
        [1, 2, 3],
        [("Transpose", "x", "t", {"perm": [0, 2, 1]}), ("Reshape", "t flat", "h"), ("MatMul", "h w64", "y")],
    ),
    "scaling": ([1, 3], [("Mul", "b3 x", "h"), ("Div", "h s", "g"), ("Identity", "g", "y")]),
    "skips and branches": (
        [1, 3],
        [
            ("Gemm", "x w33 b3", "a"),
            ("Relu", "a", "b"),
            ("Relu", "x", "c"),
            ("Sub", "b c", "d"),
            ("Relu", "d", "e"),
            ("Add", "e a", "f"),
            ("Add", "f b", "y"),
            ("Relu", "y", "unused"),
        ],
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_network_computes_what_onnx_runtime_does(name, tmp_path):
    shape, nodes = GRAPHS[name]
    model = read_onnx(write_onnx(tmp_path / "net.onnx", nodes, WEIGHTS, shape))
    for point in RANDOM.normal(size=(20, model.network.inputs)):
        np.testing.assert_allclose(model.network(point), model.run(point), atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "nodes", "message"),
    [
        ([1, 3], [("Tanh", "x", "y")], "unsupported operator Tanh"),
        ([1, 3], [("Relu", "x", "y", {"domain": "custom"})], "unsupported operator custom.Relu"),
        ([1, 3], [("Add", "x b3", "y", {"axis": 0})], "unsupported attribute axis"),
        ([1, 3], [("Relu", "x", "y", {"alpha": 0.1})], "unsupported attribute alpha"),
        ([3], [("MatMul", "x x", "y")], "not piecewise affine"),
        ([3], [("Mul", "x x", "y")], "not piecewise affine"),
        ([3], [("Div", "b3 x", "y")], "not piecewise affine"),
        ([1, 3], [("MatMul", "x w43", "y")], "MatMul node 'y'"),
        ([1, 3], [("MatMul", "x", "y")], "MatMul node 'y'"),
        ([1, 3], [("Add", "x missing", "y")], "'missing' is not defined"),
        ([1, 3], [("Relu", "x", "h")], "'y' is not defined"),
        ([1, 3], [("Relu", "x", "y"), ("Relu", "x", "y")], "defined twice"),
        ([1, 3], [("Add", "x nan", "y")], "NaN or infinite"),
        ([1, "n"], [("Relu", "x", "y")], "needs a fixed shape"),
        ([1, 10**6], [("Relu", "x", "y")], "1 to 4096"),
    ],
)
def test_unsupported_model_names_the_cause(shape, nodes, message, tmp_path):
    with pytest.raises(InputError, match=f"net.onnx: .*{message}"):
        read_onnx(write_onnx(tmp_path / "net.onnx", nodes, WEIGHTS, shape))


def test_damaged_files_are_refused_or_read_but_never_crash(tmp_path):
    path = write_onnx(
        tmp_path / "net.onnx", GRAPHS["gemm"][1], {k: WEIGHTS[k] for k in ("w43", "b4")}, [1, 3]
    )
    good = path.read_bytes()
    refused = 0
    for place in range(len(good)):
        for content in (good[:place], good[:place] + bytes([good[place] ^ 0x83]) + good[place + 1 :]):
            path.write_bytes(content)
            try:
                read_onnx(path)
            except InputError:
                refused += 1
    assert refused > len(good)


def test_external_weights_are_read_and_missed(tmp_path):
    path = write_onnx(tmp_path / "net.onnx", GRAPHS["gemm"][1], WEIGHTS, [1, 3])
    expected = read_onnx(path).network(np.ones(3))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert (read_onnx(path).network(np.ones(3)) == expected).all()
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match="weights"):
        read_onnx(path)


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE", "FLOAT16", "INT64", "INT32"])
def test_tensors_stored_as_lists(kind, tmp_path):
    tensor = onnx.helper.make_tensor("t", getattr(onnx.TensorProto, kind), [3], [1, -2, 3])
    nodes = [("Constant", "", "c", {"value": tensor}), ("Add", "x c", "y")]
    model = read_onnx(write_onnx(tmp_path / "net.onnx", nodes, {}, [3]))
    assert model.network(np.zeros(3)).tolist() == [1, -2, 3]


def test_cross_check_catches_a_misreading(tmp_path):
    model = read_onnx(write_onnx(tmp_path / "net.onnx", GRAPHS["gemm"][1], WEIGHTS, [1, 3]))
    model.cross_check(np.ones(3))
    with pytest.raises(InputError, match="cannot see"):
        Model(model.network, lambda point: model.run(point) + 0.01).cross_check(np.ones(3))
