import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tenon
from tenon.torch import MissingOpError, dispatch

GRAD_MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]


def override(vm, name, body):
    vm.run(f'tn.Library("aten", "IMPL"):impl("{name}", {body})')


@pytest.mark.parametrize("grad_mode", GRAD_MODES)
def test_an_override_takes_effect(vm, grad_mode):
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU()), torch.randn(5, 3)
    override(vm, "relu", "function(x) return x:abs() end")
    with grad_mode(), dispatch(vm) as mode:
        y = model(x)
    assert_close(y, model[0](x).abs())
    assert mode.calls == {"aten::addmm.default": 1, "aten::relu.default": 1}


@pytest.mark.parametrize("grad_mode", GRAD_MODES)
def test_an_override_of_a_composite_op_takes_effect(vm, grad_mode):
    layer, x = torch.nn.Linear(3, 3), torch.randn(2, 3)
    usual = layer(x)
    override(vm, "linear", "function(x, weight, bias) return x * weight[0] - bias end")
    with grad_mode(), dispatch(vm), ThreadPoolExecutor(1) as pool:
        y = layer(x)
        on_another_thread = pool.submit(layer, x).result()
    wanted = x * layer.weight[0] - layer.bias
    assert_close(y, wanted)
    assert_close((on_another_thread, layer(x)), (usual, usual))
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::linear", "AutogradCPU")
    if y.requires_grad:
        assert_close(*(torch.autograd.grad(z.sum(), layer.parameters()) for z in (y, wanted)))


@pytest.mark.parametrize("inplace", [False, True])
def test_the_gradient_follows_an_override(vm, inplace):
    x = torch.tensor([-2.0, 3.0], requires_grad=True)
    override(vm, "relu", "function(x) return x * x end")
    with dispatch(vm):
        y = F.relu(x + 0, inplace)
        untracked = F.relu(x.detach().clone(), inplace)
    y.sum().backward()
    assert (y.tolist(), untracked.tolist(), x.grad.tolist()) == ([4, 9], [4, 9], [-4, 6])
    assert torch.autograd.grad(F.relu(x + 0, inplace).sum(), x)[0].tolist() == [0, 1]


def test_an_overridden_batch_norm_updates_its_statistics_once(vm):
    vm.run("""local old
      old = tn.Library("aten", "IMPL"):impl("batch_norm", function(...) return old(...) end)""")

    def train():
        layer, x = torch.nn.BatchNorm1d(2), torch.arange(6.0).view(3, 2).requires_grad_()
        return torch.autograd.grad(layer(x).exp().sum(), x), layer.running_var

    with dispatch(vm):
        results = train()
    assert_close(results, train())


def writes_through_views(x):
    x.view(-1)[1:4].mul_(2)
    x.t()[0] += 1
    x.reshape(2, 2, 3).unbind()[1].copy_(x[:2])
    x[x > 1] = -1
    x[1:] = x[:-1].clone()
    x.flip(0).add_(1)
    return x.contiguous().is_set_to(x), x.unsqueeze_(0).squeeze_(0).t_()


def writes_to_out(x):
    grown, indices, wide = torch.zeros(1).resize_(0), torch.empty(0, dtype=torch.int64), x.double()
    assert torch.add(x, 1, out=grown) is grown
    torch.max(x, 1, out=(x[:, 0], indices))
    torch.sum(x, 0, out=wide[0])
    return grown, indices, wide, torch.arange(3, out=torch.empty(3)), torch.cat([x, x], out=torch.empty(0))


def uses_lazy_views(x):
    z = torch.complex(x, x + 1)
    z.conj()[0].copy_(z[1])
    return z.conj() @ z.t(), z.conj().imag * 2, z.conj().clone(), z.conj_physical(), z


def counts_on_strides(x):
    image = x.view(1, 2, 2, 3).contiguous(memory_format=torch.channels_last)
    results = [
        x.t() + 1,
        x.t().softmax(0),
        x.t().flip(1),
        torch.cat([image, image]),
        F.conv2d(image, image),
        x.t().cumsum(0),
    ]
    return results, [result.stride() for result in results]


def counts_versions(x):
    view, steps = x[0], []
    for write in (lambda: view.add_(1), lambda: torch.mul(x, 2, out=x), lambda: torch._foreach_add_([x], 1), x.sum):
        before = x._version
        write()
        steps.append(x._version > before)
    return steps


def differentiates_through_writes(x):
    y = x.requires_grad_() * 2
    y[1:].sin_()
    y.t()[0] = F.elu(x[:, 1]) * y[:, 2].clone()
    (gradient,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    gradient.sum().backward()
    return gradient, x.grad


def needs_tenons_derivatives(x):
    y = F.interpolate(F.pad(x.requires_grad_()[None, None], [1, 0, 0, 1], "replicate"), (4, 4), mode="bilinear")
    return torch.autograd.grad(torch.linalg.inv(y + 9 * torch.eye(4)).sum(), x)


def needs_derived_backward_ops(x):
    image = x.requires_grad_()[None, None]
    results = [
        F.interpolate(x[None], 5, mode="linear", align_corners=True),
        F.interpolate(image, scale_factor=1.7, mode="nearest-exact"),
        F.interpolate(image, (3, 4), mode="bicubic"),
        F.hardshrink(x, 0.7),
        F.multi_margin_loss(x, torch.tensor([0, 2, 1, 1]), p=2),
        F.adaptive_max_pool2d(image, (2, 1)),
        F.adaptive_max_pool3d(image, 1),
    ]
    gradients = [torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0] for y in results]
    with torch.inference_mode():
        gradients += torch.autograd.grad(results[1], x, torch.ones_like(results[1]))
    gradients.append(torch.func.jacrev(F.hardshrink)(x))
    return gradients, torch.autograd.grad(gradients[0].square().sum(), x)


def checkpoints_a_derived_backward_op(x):
    def slope(x):
        return torch.autograd.grad(F.hardshrink(x).sin().sum(), x, create_graph=True)[0]

    return torch.autograd.grad(checkpoint(slope, x.requires_grad_(), use_reentrant=False).sum(), x)


def uses_distributions(x):
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(x, -x.abs(), validate_args=True)  # torch.compile turns the default off
    return torch.distributions.Normal(x, x.exp()).log_prob(x * 2)


def normalises_weights(x):
    lengths = [x[:, :1].clone().requires_grad_(), x[:1].clone().requires_grad_()]
    y = sum(torch._weight_norm(x.requires_grad_(), length, dim).sin().sum() for dim, length in enumerate(lengths))
    return torch.autograd.grad(y, [x, *lengths])


def loads_data(x):
    return torch.cat(list(torch.utils.data.DataLoader(x, 2, shuffle=True))).sort(0).values


def draws_integers_in_range(x):
    torch.manual_seed(0)
    drawn = [torch.empty(9000, dtype=dtype).random_() for dtype in (torch.bool, torch.int8, torch.bfloat16)]
    return [(y.min(), y.max()) for y in (*drawn, torch.empty(200).random_(3), torch.empty(200).random_(-2, 1))]


def follows_the_default_dtype(x):
    torch.set_default_dtype(torch.float64)
    try:
        return torch.arange(3) / 7, torch.ones(2), x * 0.1
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "program",
    [
        writes_through_views,
        writes_to_out,
        uses_lazy_views,
        counts_on_strides,
        counts_versions,
        differentiates_through_writes,
        needs_tenons_derivatives,
        needs_derived_backward_ops,
        checkpoints_a_derived_backward_op,
        uses_distributions,
        normalises_weights,
        loads_data,
        draws_integers_in_range,
        follows_the_default_dtype,
    ],
)
def test_a_program_behaves_as_in_pytorch(vm, program):
    x = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
    other = x.clone()
    with dispatch(vm):
        results = program(x)
    assert_close((results, x), (program(other), other))
    assert vm.run("return tn.get_default_dtype()") == "float32"


def test_an_override_cannot_write_where_the_schema_does_not(vm):
    x = torch.ones(2)
    override(vm, "sin", "function(x) return x:mul_(2) end")
    with dispatch(vm), pytest.raises(tenon.LuaError, match="read-only"):
        x.sin()
    assert x.tolist() == [1, 1]


def test_a_saved_tensor_that_was_changed_is_noticed(vm):
    with dispatch(vm), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.ones(2, requires_grad=True).exp().add_(1).sum().backward()


@pytest.mark.parametrize("body", ["x:frozen()", 'x:flip(0)["::-1"]', "x:sum():expand(3) / 3"])
def test_any_result_of_an_override_can_be_viewed_and_written(vm, body):
    override(vm, "relu", f"function(x) return {body} end")
    x = torch.ones(3)
    with dispatch(vm):
        y = x.relu()
    assert (y.view(3, 1).add_(1).tolist(), x.tolist()) == ([[2]] * 3, [1] * 3)


def test_random_numbers_follow_pytorchs_seed(vm):
    def draw(seed):
        torch.manual_seed(seed)
        return torch.cat([torch.randn(4), F.dropout(torch.ones(40)), torch.rand(4, generator=torch.Generator())])

    with dispatch(vm):
        first, again, other = draw(1), draw(1), draw(2)
    assert first.equal(again)
    assert not first[:4].equal(other[:4])
    assert first[-4:].equal(other[-4:])


def test_a_missing_op_is_an_error_unless_it_may_fall_back(vm):
    rates = torch.zeros(3)
    with dispatch(vm), pytest.raises(MissingOpError, match=r"no op aten::poisson.default; .* fallback=True"):
        torch.poisson(rates)
    with dispatch(vm), pytest.raises(MissingOpError, match="layout torch.sparse_coo; do without that"):
        torch.zeros(2, layout=torch.sparse_coo)
    with dispatch(vm, fallback=True) as mode:
        total = torch.poisson(rates) + torch.poisson(rates)
    assert total.equal(rates)
    assert (mode.fallbacks, mode.calls) == ({"aten::poisson.default": 2}, {"aten::add.Tensor": 1})


def test_a_missing_op_can_be_defined_in_lua(vm):
    vm.run("""tn.Library("aten"):op("poisson(Tensor self, Generator? generator=None) -> Tensor",
      function(x) return x:full_like(7) end)""")
    with dispatch(vm):
        assert torch.poisson(torch.rand(2)).tolist() == [7, 7]


def test_an_error_leaves_the_mode_usable(vm):
    with dispatch(vm) as mode:
        with pytest.raises(tenon.LuaError, match="inner sizes"):
            torch.ones(2, 3) @ torch.ones(2, 3)
        assert torch.ones(2).sum() == 2
    assert mode.calls["aten::sum.default"] == 1
    assert not torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def test_meta_tensors_are_left_to_pytorch(vm):
    with dispatch(vm) as mode:
        assert (torch.ones(2, 3, device="meta") * 2).shape == (2, 3)
    assert not mode.calls


def test_a_fallback_sees_the_conjugates_that_it_takes(vm):
    a, b = torch.randn(2, 3, 3, dtype=torch.complex128)
    with dispatch(vm, fallback=True) as mode:
        solution, *_ = torch.ops.aten._linalg_solve_ex(a, b, left=False)
    assert list(mode.fallbacks) == ["aten::_linalg_solve_ex.default"]
    assert_close(solution @ a, b)


def test_a_lazy_module_makes_its_parameters(vm):
    x, layer = torch.rand(1, 3, 5), torch.nn.LazyConv1d(2, 3)
    with dispatch(vm):
        result = layer(x)
    assert_close(result, layer(x))


@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}])
@pytest.mark.parametrize("is_packed", [False, True])
def test_an_lstm_infers_and_trains(vm, options, is_packed):
    layer, x = torch.nn.LSTM(3, 2, **options), torch.randn(3, 3, 3, requires_grad=True)

    def run():
        given = pack_padded_sequence(x, [2, 3, 1], layer.batch_first, enforce_sorted=False) if is_packed else x
        y, (hidden, cell) = layer(given)
        loss = (pad_packed_sequence(y)[0] if is_packed else y).sin().sum() + cell.square().sum()
        return loss, hidden, torch.autograd.grad(loss, [x, *layer.parameters()])

    with dispatch(vm):
        results = run()
    assert_close(results, run())


def test_the_error_for_a_transformers_fused_path_gives_the_way_out(vm, monkeypatch):
    layer, x = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.no_grad(), dispatch(vm):
        with pytest.raises(MissingOpError, match=r"set_fastpath_enabled\(False\)"):
            layer(x)
        monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
        y = layer(x)
    assert_close(y, layer(x))


def build(name, attention):
    import transformers

    torch.manual_seed(0)
    if name == "resnet":
        config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2], num_labels=5)
        inputs = {"pixel_values": torch.randn(3, 3, 48, 48), "labels": torch.tensor([0, 4, 2])}
        return transformers.ResNetForImageClassification(config), inputs
    tokens, mask = torch.randint(3, 90, (2, 11)), torch.ones(2, 11, dtype=torch.int64)
    mask[0, :3] = 0
    sizes = {"vocab_size": 90, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    settings = {**sizes, "intermediate_size": 48, "initializer_range": 0.2, "attn_implementation": attention}
    if name == "bert":
        config = transformers.BertConfig(**settings, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        model = transformers.BertForMaskedLM(config)
    else:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings, num_key_value_heads=2))
    return model, {"input_ids": tokens, "attention_mask": mask, "labels": tokens}


MODELS = [("resnet", None), ("bert", "eager"), ("bert", "sdpa"), ("llama", "eager"), ("llama", "sdpa")]


@pytest.mark.parametrize(("name", "attention"), MODELS)
def test_a_model_infers_and_trains_without_fallbacks(vm, name, attention):
    model, inputs = build(name, attention)

    def run(model):
        with torch.no_grad():
            outcomes = [model.eval()(**inputs).logits]
        with torch.inference_mode():
            outcomes.append(model(**inputs).logits)
        loss = model.train()(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9).step()
        return outcomes, loss, [parameter.grad for parameter in model.parameters()], model.state_dict()

    wanted = run(copy.deepcopy(model))
    with dispatch(vm, fallback=True) as mode:
        results = run(model)
    assert not mode.fallbacks
    assert mode.calls["aten::convolution.default" if name == "resnet" else "aten::mm.default"] > 10
    assert_close(results, wanted, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("beams", [1, 2])
def test_llama_generates_the_same_tokens(vm, beams):
    model, inputs = build("llama", "sdpa")
    del inputs["labels"]
    settings = {"max_new_tokens": 5, "num_beams": beams, "pad_token_id": 0}
    with dispatch(vm):
        tokens = model.eval().generate(**inputs, **settings)
    assert tokens.equal(model.generate(**inputs, **settings))
