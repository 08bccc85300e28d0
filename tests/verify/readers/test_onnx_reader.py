import gzip

import numpy as np
import onnx
import pytest

from repairrl.errors import InputError
from repairrl.verify.network import LoadedModel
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
    "kernel": (2, 1, 2, 2),
    "b2": (2,),
}
WEIGHTS = {name: RANDOM.normal(size=shape).astype("f") for name, shape in SHAPES.items()}
WEIGHTS |= {"flat": np.array([0, -1]), "nan": np.full(3, np.nan, "f")}
WEIGHTS |= {f"i{value}": np.array([value]) for value in (-1, 0, 1, 2, 3, -9)}
WEIGHTS |= {"order": np.array([2, 0, 0]), "sizes": np.array([1, 2]), "mask": np.array([True, False, True])}
WEIGHTS |= {"low": np.float32(-0.5), "high": np.float32(0.7), "far": np.float32(1e9), "yes": np.array(True)}
WEIGHTS |= {"no_limit": np.finfo("f").min, "variance": np.array([0.1, 1, 4], "f")}

SAME = ["any", 3]
GRAPHS = {
    "neg and abs": (SAME, [("Neg", "x", "h"), ("Add", "h b3", "g"), ("Abs", "g", "y")]),
    "leaky": (SAME, [("LeakyRelu", "x", "h"), ("LeakyRelu", "h", "y", {"alpha": -2.0})]),
    "tanh with a skip": (SAME, [("Tanh", "x", "h"), ("Sigmoid", "h", "g"), ("Sum", "x h g", "y")]),
    "prelu": (SAME, [("PRelu", "x b3", "y")]),
    "clip": (SAME, [("Clip", "x low high", "y")]),
    "clip crossed": (SAME, [("Clip", "x high low", "y")]),
    "clip below": (SAME, [("Clip", "x low", "y")]),
    "clip above": (SAME, [("Clip", "x _ high", "h"), ("Clip", "h no_limit high", "y")]),
    "clip far": (SAME, [("Clip", "x low far", "y")]),
    "max and min": (SAME, [("Gemm", "x w33", "h"), ("Max", "b3 x h", "g"), ("Min", "g high x", "y")]),
    "batch norm": (SAME, [("BatchNormalization", "x b3 variance b3 variance", "y", {"epsilon": 0.5})]),
    "cast": (SAME, [("Cast", "x", "h", {"to": 11}), ("Cast", "h", "g", {"to": 1}), ("Dropout", "g", "y")]),
    "gather": (SAME, [("Gather", "x order", "h", {"axis": 1}), ("Sum", "h x b3", "y")]),
    "reverse": (SAME, [("Slice", "x i-1 i-9 i1 i-1", "y")]),
    "where": (SAME, [("Where", "mask x b3", "y")]),
    "running sum": (SAME, [("Squeeze", "i1", "axis"), ("CumSum", "x axis", "y")]),
    "dueling": (SAME, [("ReduceMean", "x", "h", {"axes": [1]}), ("Sub", "x h", "y")]),
    "folded constants": (
        SAME,
        [("Exp", "b3", "e"), ("Sqrt", "e", "r"), ("Div", "r s", "q"), ("Mul", "x q", "y")],
    ),
    "folded integers": (
        [1, 3],
        [("Size", "x", "n"), ("Div", "n i2", "half"), ("Slice", "x half i3 i1", "y")],
    ),
    "split and join": (
        [1, 3],
        [
            ("Split", "x sizes", "a b", {"axis": 1}),
            ("Relu", "b", "c"),
            ("Concat", "c x a a", "y", {"axis": 1}),
        ],
    ),
    "join a constant": ([3], [("Concat", "b4 x", "h", {"axis": 0}), ("Unsqueeze", "h i0", "y")]),
    "tile": ([1, 3], [("Tile", "x sizes", "h"), ("ReduceSum", "h i0", "y")]),
    "convolution": ([1, 1, 3, 3], [("Conv", "x kernel b2", "h", {"pads": [1, 0, 0, 1]}), ("Relu", "h", "y")]),
    "unused branch": ([1, 3], [("Sin", "x", "unused"), ("Relu", "x", "y")]),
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
        ([1, 3], [("Sin", "x", "y")], "unsupported operator Sin"),
        ([1, 3], [("RandomNormalLike", "b3", "h"), ("Add", "x h", "y")], "it is random"),
        ([1, 3], [("Dropout", "x high yes", "y")], "random in training mode"),
        ([1, 3], [("Cast", "x", "y", {"to": 7})], "changes the values"),
        ([1, 3], [("Cast", "x", "y", {"to": 10})], "changes the values"),
        ([1, 3], [("Gather", "b3 x", "y")], "not piecewise affine"),
        ([1, 3], [("Clip", "x x", "y")], "not piecewise affine"),
        ([1, 3], [("Gather", "x i3", "y", {"axis": 1})], "Gather node 'y'"),
        ([1, 3], [("Relu", "x", "y", {"domain": "custom"})], "unsupported operator custom.Relu"),
        ([1, 3], [("Add", "x b3", "y", {"axis": 0})], "cannot be broadcast from axis 0"),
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
        LoadedModel(model.network, lambda point: model.run(point) + 0.01).cross_check(np.ones(3))


@pytest.mark.parametrize("seed", range(5))
def test_random_chains_of_operators(seed, tmp_path):
    random = np.random.default_rng(seed)
    keeping_shape = [nodes for shape, nodes in GRAPHS.values() if shape == SAME]
    nodes, value = [], "x"
    for link, choice in enumerate(random.integers(len(keeping_shape), size=4)):
        names = {node[2]: f"{node[2]}_{link}" for node in keeping_shape[choice]} | {"x": value}
        for operator, inputs, output, *attributes in keeping_shape[choice]:
            inputs = " ".join(names.get(name, name) for name in inputs.split())
            nodes.append((operator, inputs, value := names[output], *attributes))
    model = read_onnx(write_onnx(tmp_path / "net.onnx", [*nodes, ("Identity", value, "y")], WEIGHTS, SAME))
    for point in random.normal(size=(20, 3)):
        np.testing.assert_allclose(model.network(point), model.run(point), atol=1e-4)


def test_gzipped_model_is_read_and_a_cut_one_refused(tmp_path):
    path = write_onnx(tmp_path / "net.onnx", GRAPHS["gemm"][1], WEIGHTS, [1, 3])
    (zipped := tmp_path / "net.onnx.GZ").write_bytes(content := gzip.compress(path.read_bytes()))
    assert (read_onnx(zipped).run(np.ones(3)) == read_onnx(path).run(np.ones(3))).all()
    for damaged in (content[:-9], path.read_bytes(), content[:20] + content[30:]):
        zipped.write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole gzip file"):
            read_onnx(zipped)


CUBE = np.arange(-8, 0, dtype="f").reshape(1, 2, 2, 2)
PER_CHANNEL = WEIGHTS["b2"].reshape(2, 1, 1)
NORM = ("BatchNormalization", "x b2 b2 b2 ones")


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (6, ("PRelu", "x b2", "y"), CUBE * PER_CHANNEL),
        (7, ("PRelu", "x b2", "y"), CUBE * WEIGHTS["b2"]),
        (6, ("PRelu", "x s", "y"), CUBE * WEIGHTS["s"]),
        (6, ("Add", "x b2", "y", {"broadcast": 1, "axis": 1}), CUBE + PER_CHANNEL),
        (6, ("Mul", "x b2", "y", {"broadcast": 1}), CUBE * WEIGHTS["b2"]),
        (1, ("Div", "x b2", "y", {"broadcast": 1, "axis": 1, "consumed_inputs": [0]}), CUBE / PER_CHANNEL),
        (6, ("Clip", "x", "y", {"min": -3.0}), CUBE.clip(-3)),
        (4, ("Reshape", "x", "y", {"shape": [0, -1]}), CUBE),
        (6, ("Dropout", "x", "y", {"is_test": 1}), CUBE),
        (6, (*NORM, "y", {"is_test": 1, "epsilon": 0.0}), (CUBE - PER_CHANNEL + 1) * PER_CHANNEL),
        (6, ("Dropout", "x", "y"), "training mode"),
        (6, (*NORM, "y"), "training mode"),
        (9, (*NORM, "y m v sm sv"), "training mode"),
        (6, ("PRelu", "x b3", "y"), "one for each channel"),
        (6, ("Clip", "x low high", "y"), "not valid in opset 6"),
        (13, ("Clip", "x", "y", {"min": -3.0}), "not valid in opset 13"),
        (13, ("Add", "x b2", "y", {"broadcast": 1, "axis": 1}), "not valid in opset 13"),
        (99, ("Relu", "x", "y"), "its opset is 99"),
    ],
)
def test_operators_are_read_by_the_files_opset(opset, node, expected, tmp_path):
    path = write_onnx(tmp_path / "net.onnx", [node], WEIGHTS | {"ones": np.ones(2, "f")}, CUBE.shape, opset)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_onnx(path)
    else:
        np.testing.assert_allclose(read_onnx(path).network(CUBE.ravel()), expected.ravel(), rtol=1e-5)


@pytest.mark.parametrize(("opset", "is_one_choice"), [(11, True), (13, False)])
def test_softmax_is_over_the_axes_of_its_opset(opset, is_one_choice, tmp_path):
    nodes = [("Softmax", "x", "h", {"axis": 1}), ("ArgMax", "h", "y", {"axis": 2})]
    path = write_onnx(tmp_path / "net.onnx", nodes, {}, [1, 1, 3], opset)
    model = onnx.load(path)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(model, path)
    if is_one_choice:
        assert read_onnx(path).head.act(np.array([[0.0, 2, 1]])).tolist() == [[1]]
    else:  # Every value becomes 1, so the scores decide nothing.
        with pytest.raises(InputError, match="one row of scores"):
            read_onnx(path)
