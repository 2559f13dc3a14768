import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.layers.aggregation import ConceptAttention
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.neck import CostNeck, cosine_maps
from oacbm_mm.layers.upsampling import EdgeAwareUpsampler, GuidedDecoder, blend


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    patches, guidance = torch.randn(2, 8, 3, 5), torch.randn(2, 6, 3, 5)
    return patches, guidance, torch.randn(7, 8), torch.ones(7) > 0, torch.randn(2, 3, 24, 40)


@pytest.mark.parametrize("depth", [0, 1])
def test_an_untrained_neck_gives_the_tower_s_own_maps(inputs, depth):
    maps = CostNeck(6, 8, learned_cost=False, depth=depth, edge_aware=False)(*inputs)
    expected = resize(40 * cosine_maps(inputs[0], inputs[2]), (12, 20))
    assert_close(maps - maps[:, :1], expected - expected[:, :1], atol=1e-4, rtol=0)


def test_keep_changes_that_many_maps(inputs):
    neck = CostNeck(6, 8, keep=3)
    before = neck(*inputs)
    neck.out.bias.data += 1
    assert ((neck(*inputs) - before).mean(dim=(2, 3)) > 0.5).sum(dim=1).tolist() == [3, 3]


def test_queries_that_training_never_saw_get_no_learned_cost(inputs):
    neck, known = CostNeck(6, 8, depth=0), inputs[3]
    known[4:] = False
    before = neck(*inputs)
    neck.text.weight.data.normal_()
    assert ((neck(*inputs) != before).sum(dim=(0, 2, 3)) > 0).tolist() == known.tolist()


def test_edge_aware_upsampling_averages_neighbours(inputs):
    weights, maps = EdgeAwareUpsampler(6)(inputs[1], inputs[4]), torch.zeros(2, 2, 3, 5)
    maps[:, 0], maps[:, 1, :, 0] = 3, 1
    fine = blend(maps, weights)
    assert_close(fine[:, 0], torch.full((2, 12, 20), 3.0))
    assert (fine[:, 1, :, :8] > 0).all() and not fine[:, 1, :, 8:].any()


def test_the_decoder_does_not_depend_on_its_chunks(inputs):
    decoder, volume = GuidedDecoder(8, 6, (8, 4)), torch.randn(2, 7, 3, 5, 8)
    whole = decoder(volume, inputs[1])
    assert whole.shape == (2, 7, 12, 20)
    assert_close(decoder(volume, inputs[1], chunk=3), whole)


def test_training_samples_queries_and_testing_aggregates_all(inputs):
    neck = CostNeck(6, 8, sampled=3)
    before = neck.eval()(*inputs)
    neck.out.bias.data += 1

    def moved():
        return (neck(*inputs) - before).mean(dim=(2, 3)) > 0.5

    assert moved().all()
    neck.train()
    draws = torch.stack([moved() for _ in range(8)])
    assert (draws.sum(dim=2) == 3).all() and len(draws.unique(dim=0)) > 1


def test_checkpointing_keeps_less_and_gives_the_same_gradients(inputs):
    def run(with_cp):
        torch.manual_seed(1)
        neck, kept = CostNeck(6, 8, width=8, decoder_widths=(8, 4), with_cp=with_cp), []
        neck.decoder.out.weight.data.normal_()
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            neck(*inputs).square().mean().backward()
        return sum(x.numel() for x in kept), [one.grad for one in neck.parameters()]

    (plain, expected), (lean, gradients) = run(False), run(True)
    assert lean < plain / 4
    assert_close(gradients, expected)


def test_concepts_of_one_part_differ_by_their_attribute_s_fit_alone(inputs):
    patches, guidance, text, known, _ = inputs
    neck = CostNeck(6, 8, depth=0, edge_aware=False, disentangled=True)
    patches = torch.eye(8)[0, :, None, None].expand_as(patches)
    maps = neck(patches, guidance, text[[0] * 7], known, attributes=torch.eye(8)[:7])
    assert_close(maps[:, 0] - maps[:, 1], torch.full((2, 12, 20), 40.0))
    assert_close(maps[:, 1], maps[:, 2])
    alone = neck(patches, guidance, text[:1], known[:1], attributes=torch.eye(8)[:1])
    assert_close(alone[:, 0], maps[:, 0])


def test_attention_over_many_queries_stays_within_float16():
    projected = torch.full((1, 1000, 1, 1, 3 * 32), 4.0)
    mixed = ConceptAttention(32, 1, 2).mix(projected.half())
    assert_close(mixed.float(), projected[..., :32], atol=0.05, rtol=0)
