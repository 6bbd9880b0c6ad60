"""Listening to PyTorch's operations must not change what they do."""

import pytest

from gpu_suite.device.libraries.torch_calls import Calls

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

calls = Calls(torch)


def listening(heard):
    return calls.heard_by(lambda function, *_: heard.append(function.__name__))


def encoder():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 1).eval()


def test_the_transformer_keeps_its_fast_path():
    model, heard = encoder(), []
    padding = torch.tensor([[False, False, True]])
    with listening(heard), torch.no_grad():
        out = model(torch.randn(1, 3, 8), src_key_padding_mask=padding)
    assert "_transformer_encoder_layer_fwd" in heard and not out[0, 2].any()


def test_a_mode_of_the_tests_own_is_still_seen():
    with listening([]), torch.device("cpu"):
        assert torch.overrides.has_torch_function((torch.ones(1),))


def test_a_wide_fixtures_mode_outlasts_a_test_and_ends_with_the_fixture():
    fixture = torch.device("meta")
    with listening([]):
        fixture.__enter__()
    with listening(heard := []):
        assert torch.ones(1).is_meta and "ones" in heard
        fixture.__exit__(None, None, None)
        assert torch.ones(1).is_cpu
    assert not torch.overrides._get_current_function_mode_stack()


def test_a_default_device_is_set_in_one_test_and_unset_in_another():
    with listening([]):
        torch.set_default_device("meta")
    with listening([]):
        assert torch.ones(1).is_meta
        torch.set_default_device(None)
        assert torch.ones(1).is_cpu
    assert not torch.overrides._get_current_function_mode_stack()


def test_scripting_and_compiling_the_transformer_work():
    model, x = encoder().layers[0], torch.randn(1, 3, 8)
    with listening([]):
        torch.testing.assert_close(torch.jit.script(model)(x), model(x))
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        torch.testing.assert_close(compiled(x), model(x))


def test_many_tests_share_one_compilation():
    graphs = []
    double = torch.compile(
        lambda x: x * 2, backend=lambda g, _: graphs.append(g) or g, fullgraph=True
    )
    for _ in range(12):
        with listening([]):
            assert double(torch.ones(1)) == 2
    assert len(graphs) == 1
